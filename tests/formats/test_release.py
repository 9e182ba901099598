"""A store that an earlier release really wrote opens whole in today's gateway, which finishes what was open.

Every gateway is seen only through HTTP, its webhook and what its servers were sent, so that nothing here depends on how
a store is laid out. `releases.py` has what each release is made to do.
"""

import asyncio
import json
import re
import shutil
import time
from contextlib import AsyncExitStack, suppress
from types import SimpleNamespace

import pytest
import pytest_asyncio

from ..support.harness import ADMIN, COLLEAGUE, Api, Running, eventually, user
from ..support.processes import gateway_process, in_thread
from ..support.questions import answer
from ..support.scripted import TOOLS, WRITE
from .releases import (
    BOSS,
    CALLS,
    COMMITS,
    CONNECTED,
    ELEVEN,
    FIRST,
    GUARDED,
    HELD,
    LARGE,
    LEAVER,
    LONG_TEXT,
    MEMBER,
    NEW,
    NEWCOMER,
    PROTECTED,
    READER,
    REPORT,
    SECOND,
    TEN,
    TURNS,
    Filling,
    World,
    as_task,
    decide,
    post_turn,
    refresh,
    release_process,
    send_call,
    send_turn,
    tool_calls,
    unpack,
)

pytestmark = [pytest.mark.xdist_group("release"), pytest.mark.timeout(500), pytest.mark.asyncio(loop_scope="module")]

REPEATABLE = ("idempotent-in-flight", "open-turn read")


def in_releases(*versions):
    return pytest.mark.parametrize("upgrade", versions, indirect=True)


in_both, in_second = in_releases(FIRST, SECOND), in_releases(SECOND)


def each_call(*names):
    """Run a test on these calls, or on all, in each release that has them."""
    cases = [(version, name) for version in COMMITS for name in names or CALLS if CALLS[name].since in (FIRST, version)]
    return pytest.mark.parametrize(("upgrade", "name"), cases, indirect=["upgrade"])


async def start_gateway(stack, process):
    """Its output is printed at the end, where pytest shows it if a fixture has failed."""
    await in_thread(stack, process)
    stack.callback(lambda: print(process.output))
    return await stack.enter_async_context(Api(process.url))


async def read_copy(filling, state, folder, env, moment):
    """What today's gateway says of a copy of the store. Its clock stands still, so that no call is overdue or lost."""
    shutil.copytree(state, folder)
    env = env | {"GATEWAY_STATE_DIR": folder, "MCP_SERVERS_FILE": ""}
    reader = Running(folder, env, ["http"], clock=lambda: moment)
    try:
        return await filling.read(await reader.start())
    finally:
        await reader.stop()


async def upgrade_from(version, folder, stack):
    """The release fills a store and is killed. The durable backend lives on, as Azure Storage does.

    Today's gateway first starts with no registry and no timers, and nobody asks it about a call. So it can have its
    tools only from the release's snapshot, and can make the retry only through the release's orchestration. Then it
    starts whole, and its sweep must find the other calls and the events in the release's indexes.
    """
    source, state, world = unpack(version, folder), folder / "state", await World(version).start(stack)
    env = {"GATEWAY_STATE_DIR": str(state), "GATEWAY_SECRET_KEY": "k" * 32, "GATEWAY_LEASE_SECONDS": "3"}
    env |= world.settings | {"GATEWAY_USER_CALLS_PER_MINUTE": "0"}
    backend = await in_thread(stack, release_process(source, "--roles", "backend"))
    on_backend = ["--durable-port", re.search(r"durable port (\d+)", backend.output)[1]]
    whole = ["--roles", "http,durable,timer", *on_backend]

    async with AsyncExitStack() as until_killed:
        api = await start_gateway(until_killed, release_process(source, *whole, env=env | world.registry))
        assert (await api.http.get("/api/health")).json()["version"] == version
        filling = await Filling(api, world).fill()
        released, killed_at = await filling.read(api), time.time()
    await asyncio.gather(filling.unanswered, return_exceptions=True)
    assert not world.runs("retry"), "the release made the retry before it was killed"
    for name in REPEATABLE:
        assert len(world.runs(name)) == 1, f"the release gave up on {name} before it was killed"
    undelivered, delivered = dict(world.receiver.refused), set(world.receiver.taken)
    runs_before = {name: len(world.runs(name)) for name in CALLS}
    reopened = await read_copy(filling, state, folder / "copy", env | world.registry, killed_at)

    async with AsyncExitStack() as until_killed:
        api = await start_gateway(until_killed, gateway_process("--roles", "http,durable", *on_backend, env=env))
        snapshot_tools = await api.tools()
        with suppress(TimeoutError):
            await eventually(lambda: world.runs("retry"))
        unprompted_retries = len(world.runs("retry"))
        await api.ended(filling.calls["retry"])

    looks_before = {name: len(world.looks(name)) for name in CALLS}
    world.silent_checks.clear()
    world.receiver.is_down = False
    api = await start_gateway(stack, gateway_process(*whole, env=env | world.registry))
    with suppress(TimeoutError):
        await eventually(lambda: all(len(world.runs(name)) > 1 for name in REPEATABLE))
    return SimpleNamespace(
        api=api,
        world=world,
        runs=world.runs,
        calls=filling.calls,
        turns=filling.turns,
        released=released,
        reopened=reopened,
        snapshot_tools=snapshot_tools,
        unprompted_retries=unprompted_retries,
        runs_after_sweep={name: len(world.runs(name)) for name in REPEATABLE},
        runs_before=runs_before,
        looks_before=looks_before,
        undelivered=undelivered,
        delivered=delivered,
    )


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def upgrades(tmp_path_factory):
    """The outcome of each release's upgrade. They run side by side, since most of their time is spent waiting."""
    async with AsyncExitStack() as stack:
        started = [upgrade_from(version, tmp_path_factory.mktemp("release"), stack) for version in COMMITS]
        yield dict(zip(COMMITS, await asyncio.gather(*started, return_exceptions=True), strict=True))


@pytest.fixture
def upgrade(upgrades, request):
    if isinstance(outcome := upgrades[request.param], BaseException):
        raise outcome
    return outcome


def without_additions(today, released):
    """Today's answer, less the fields that the release's did not have, and with its spaces in a text of JSON."""
    if isinstance(today, str) and isinstance(released, str) and today.startswith("{"):
        return released if today == released.replace('": ', '":').replace(', "', ',"') else today
    if isinstance(today, dict) and isinstance(released, dict):
        return {key: without_additions(value, released[key]) for key, value in today.items() if key in released}
    if isinstance(today, list) and isinstance(released, list) and len(today) == len(released):
        return list(map(without_additions, today, released))
    return today


def comparable(said):
    """An answer without the age of an open call, or a summary's `timeline`, whose facts are among its `events`."""
    if isinstance(said, list):
        return list(map(comparable, said))
    if not isinstance(said, dict):
        return said
    is_open = said.get("status") in ("running", "awaiting_approval", "awaiting_input")
    left_out = ("timeline", "duration_ms") if is_open else ("timeline",)
    return {key: comparable(value) for key, value in said.items() if key not in left_out}


def assert_reads_as_it_did(upgrade, request):
    released = comparable(upgrade.released[request])
    assert without_additions(upgrade.reopened[request], released) == released, request


async def ended(upgrade, name):
    return await upgrade.api.ended(upgrade.calls[name], CALLS[name].who)


async def summary_of(upgrade, name):
    return await upgrade.api.get(f"admin/calls/{upgrade.calls[name]['id']}", ADMIN)


# Everything reads as it did.


@each_call()
async def test_a_call_reads_as_it_did(upgrade, name):
    assert upgrade.released[f"call {name}"]["status"] == CALLS[name].status
    assert_reads_as_it_did(upgrade, f"call {name}")


@each_call()
async def test_an_admin_is_told_the_same_of_a_call(upgrade, name):
    assert_reads_as_it_did(upgrade, f"summary {name}")
    if f"content {name}" in upgrade.released:
        assert_reads_as_it_did(upgrade, f"content {name}")


@each_call()
async def test_each_attempt_keeps_its_times(upgrade, name):
    attempts, events = upgrade.released[f"summary {name}"]["timeline"], upgrade.reopened[f"summary {name}"]["events"]
    times = [at for each in attempts for at in (each["started_at"], each["ended_at"]) if at]
    assert [event["at"] for event in events if event["kind"] == "attempt"] == times


@in_both
async def test_each_turn_reads_as_it_did(upgrade):
    for name in upgrade.turns.keys() & TURNS.keys():
        assert_reads_as_it_did(upgrade, f"turn {name}")


@in_both
async def test_each_list_reads_as_it_did(upgrade):
    for request, said in upgrade.released.items():
        if not request.startswith(("call ", "summary ", "content ", "turn ")):
            assert any(said.values()), f"{request} is empty, and so proves nothing"
            assert_reads_as_it_did(upgrade, request)


@in_both
async def test_the_tools_are_served_from_the_snapshot(upgrade):
    released = {each["name"]: each for each in upgrade.released["tools"]["tools"]}
    assert upgrade.snapshot_tools.keys() == released.keys() >= {f"things__{each['name']}" for each in TOOLS}
    assert without_additions(upgrade.snapshot_tools, released) == released


@each_call("completed", "large", "unknown", "cancelled", "denied", "resolved", "erased")
async def test_an_ended_call_is_not_changed_by_a_running_gateway(upgrade, name):
    released = upgrade.released[f"call {name}"]
    assert without_additions(await ended(upgrade, name), released) == released


@in_both
async def test_a_call_still_belongs_to_its_owner(upgrade):
    response = await upgrade.api.send("GET", f"calls/{upgrade.calls['completed']['id']}", COLLEAGUE)
    assert response.status_code == 404


@in_both
async def test_an_admin_still_finds_a_call_by_its_user_tool_and_status(upgrade):
    query = {"user": "seller@example.com", "tool": f"things__{HELD}", "status": "failed", "code": "denied"}
    found = {row["id"]: row for row in (await upgrade.api.get("admin/calls", ADMIN, **query))["calls"]}
    found.pop(upgrade.calls["held-to-deny"]["id"], None)
    assert list(found) == [upgrade.calls["denied"]["id"]]
    assert found[upgrade.calls["denied"]["id"]]["decided_by"] == "seller@example.com"


# What was running goes on.


@in_both
async def test_a_running_orchestration_makes_its_retry(upgrade):
    assert upgrade.unprompted_retries == 1
    call = await ended(upgrade, "retry")
    assert call["status"] == "completed"
    assert call["attempts"] == 2
    assert len(upgrade.runs("retry")) == 1


@in_both
async def test_the_sweep_retries_an_idempotent_call_that_was_in_flight(upgrade):
    assert upgrade.runs_after_sweep["idempotent-in-flight"] == 2
    call = await ended(upgrade, "idempotent-in-flight")
    assert call["status"] == "completed"
    assert call["attempts"] == 2
    assert len(upgrade.runs("idempotent-in-flight")) == 2


@each_call("write-in-flight", "unknown", "asked-on-stream")
async def test_a_write_that_may_have_run_says_so_and_is_not_repeated(upgrade, name):
    call = await ended(upgrade, name)
    assert call["status"] == "failed"
    assert call["error"]["code"] == "outcome_unknown"
    assert call["error"]["may_have_run"]
    assert len(upgrade.runs(name)) == 1


@each_call("keyed-in-flight", "keyed-resent")
async def test_a_keyed_write_is_sent_again_with_the_same_key(upgrade, name):
    call = await ended(upgrade, name)
    assert (call["status"], call["settled_by"]) == ("completed", "key")
    assert [seen.headers["X-Key"] for seen in upgrade.runs(name)] == [call["id"]] * (len(CALLS[name].steps) + 1)


@each_call("checked-in-flight", "being-checked", "cancelled-being-checked")
async def test_a_checked_write_is_looked_for_and_is_not_repeated(upgrade, name):
    """The release made no read before the write, so what the check finds may be older, and the doubt remains."""

    async def once_checked():
        summary = await summary_of(upgrade, name)
        return summary["outcome"] not in ("running", "checking") and summary

    summary = await eventually(once_checked)
    assert summary["outcome"] == "in_doubt"
    assert summary["status"] == ("cancelled" if name.startswith("cancelled") else "failed")
    assert [event["kind"] for event in summary["events"]].count("check") == 2
    assert len(upgrade.world.looks(name)) > upgrade.looks_before[name]
    assert len(upgrade.runs(name)) == 1


@in_second
async def test_a_task_is_polled_to_its_end(upgrade):
    upgrade.world.is_task_done = True
    call = await ended(upgrade, "task")
    assert (call["result"]["content"][0]["text"], call["attempts"]) == ("Counted.", 1)
    assert {seen.params["taskId"] for seen in upgrade.world.things.requests("tasks/get")} == {"t1"}
    assert len(upgrade.runs("task")) == 1


# What waited for a person can have their answer.


@in_both
async def test_a_held_call_runs_with_its_sealed_headers_once_approved(upgrade):
    api, released = upgrade.api, upgrade.calls["held"]
    waiting = {call["id"]: call for call in (await api.get("approvals"))["calls"]}
    assert without_additions(waiting[released["id"]]["approval"], released["approval"]) == released["approval"]
    assert not upgrade.runs("held")
    await decide(api, released)
    assert (await api.ended(released))["status"] == "completed"
    assert released["id"] not in [call["id"] for call in (await api.get("approvals"))["calls"]]
    (seen,) = upgrade.runs("held")
    assert seen.headers["X-Call"] == "a sealed header"
    assert seen.headers["X-User-Email"] == "seller@example.com"


@in_both
async def test_a_held_call_runs_with_its_large_arguments(upgrade):
    await decide(upgrade.api, upgrade.calls["held-large"])
    call = await ended(upgrade, "held-large")
    (seen,) = upgrade.runs("held-large")
    assert (
        seen.params["arguments"] == call["result"]["structuredContent"]["arguments"] == {"name": "held-large"} | LARGE
    )


@in_both
async def test_a_held_call_can_be_denied_or_cancelled(upgrade):
    await decide(upgrade.api, upgrade.calls["held-to-deny"], approved=False)
    await upgrade.api.send("DELETE", f"calls/{upgrade.calls['held-to-cancel']['id']}")
    for name, code in (("held-to-deny", "denied"), ("held-to-cancel", "cancelled")):
        error = (await ended(upgrade, name))["error"]
        assert (error["code"], error["may_have_run"]) == (code, False)
        assert not upgrade.runs(name)


@each_call("approved", "denied")
async def test_a_decision_can_be_repeated_and_cannot_be_changed(upgrade, name):
    call, was_approved = upgrade.calls[name], name == "approved"
    await decide(upgrade.api, call, approved=was_approved)
    changed = await upgrade.api.send("POST", f"calls/{call['id']}/approval", json={"approved": not was_approved})
    assert changed.status_code == 409
    assert len(upgrade.runs(name)) == was_approved


@each_call("previewed", "approved-once")
async def test_a_call_with_two_approvers_still_needs_both(upgrade, name):
    """For the call that its user has approved already, their approval here is a repeat."""
    waiting = (await decide(upgrade.api, upgrade.calls[name], REPORT))["approval"]
    assert (waiting["approver"], waiting["reason"]) == ("user.manager", "The discount is large.")
    assert waiting["preview"] == {"amount": 100}
    assert not upgrade.runs(name)
    await decide(upgrade.api, upgrade.calls[name], BOSS)
    assert (await ended(upgrade, name))["status"] == "completed"
    assert "report@example.com and boss@example.com" in (await summary_of(upgrade, name))["story"]
    assert len(upgrade.runs(name)) == 1


@in_second
async def test_an_approval_is_stale_if_what_the_release_previewed_has_changed(upgrade):
    upgrade.world.amounts["stale"] += 1
    await decide(upgrade.api, upgrade.calls["stale"], BOSS)
    assert (await ended(upgrade, "stale"))["error"]["code"] == "stale_approval"
    assert not upgrade.runs("stale")


def rounds_of(upgrade, name):
    return [(seen.params.get("requestState"), seen.params.get("inputResponses")) for seen in upgrade.runs(name)]


@in_second
async def test_an_answer_goes_to_the_server_with_its_state(upgrade):
    assert await answer(upgrade.api, upgrade.calls["asked"], day=TEN) == 200
    call = await ended(upgrade, "asked")
    assert (call["status"], call["attempts"]) == ("completed", 1)
    assert rounds_of(upgrade, "asked") == [(None, None), ("first", {"day": TEN})]


@in_second
async def test_a_second_question_is_answered_and_the_first_answer_is_remembered(upgrade):
    api, call = upgrade.api, upgrade.calls["asked-again"]
    assert await answer(api, call, day=TEN) == 200
    assert await answer(api, call, day=ELEVEN) == 409
    (question,) = call["questions"]
    assert await answer(api, call, **{question["id"]: ELEVEN}) == 200
    assert (await api.ended(call))["status"] == "completed"
    assert rounds_of(upgrade, "asked-again") == [(None, None), ("first", {"day": TEN}), ("second", {"hour": ELEVEN})]


@in_second
async def test_a_partly_answered_call_needs_only_the_rest(upgrade):
    api, call = upgrade.api, upgrade.calls["partly-answered"]
    assert list((await as_task(api, "tasks/get", call))["inputRequests"]) == ["hour"]
    await as_task(api, "tasks/update", call, inputResponses={"hour": ELEVEN})
    assert (await api.ended(call))["status"] == "completed"
    assert rounds_of(upgrade, "partly-answered") == [(None, None), ("first", {"day": TEN, "hour": ELEVEN})]


async def sign_in(upgrade, name):
    """Sign the call's user in by the link that the release gave them, and see the call run once as that user."""
    who, (question,) = CALLS[name].who, upgrade.calls[name]["questions"]
    assert not upgrade.runs(name)
    await upgrade.world.authorization.finish(upgrade.api, who, question["url"])
    call = await ended(upgrade, name)
    assert (call["status"], call["attempts"]) == ("completed", 1)
    assert [seen.grant.user for seen in upgrade.runs(name)] == [who["X-User-Email"]]


@in_second
async def test_a_call_and_a_turn_go_on_after_their_users_first_sign_in(upgrade):
    await sign_in(upgrade, "signing-in")
    turn = await upgrade.api.get(f"turns/{upgrade.turns['signing-in-turn']['id']}", NEWCOMER, wait_seconds=30)
    assert [call["status"] for call in turn["calls"]] == ["completed", "completed", "failed"]
    assert len(upgrade.runs("signing-in-turn")) == 1


@in_second
async def test_a_call_whose_grant_was_revoked_goes_on_after_a_new_sign_in(upgrade):
    await sign_in(upgrade, "signing-in-again")


@each_call("cancelled-in-flight")
async def test_a_call_in_doubt_can_be_resolved(upgrade, name):
    path, finding = f"admin/calls/{upgrade.calls[name]['id']}/resolution", {"ran": False, "note": "It is not there."}
    assert (await summary_of(upgrade, name))["outcome"] == "in_doubt"
    assert (await upgrade.api.send("POST", path, ADMIN, json=finding)).json()["outcome"] == "did_not_run"
    assert (await ended(upgrade, name))["resolution"]["note"] == finding["note"]


# Turns.


@in_both
async def test_a_key_still_finds_its_ended_turn(upgrade):
    released = upgrade.turns["ended-turn"]
    turn = await send_turn(upgrade.api, "ended-turn")
    assert turn["id"] == released["id"]
    assert without_additions(turn["messages"], released["messages"]) == released["messages"]
    assert [call["status"] for call in turn["calls"]] == ["completed", "completed", "completed", "failed"]
    assert without_additions(turn["calls"][1], released["calls"][1]) == released["calls"][1]
    assert len(upgrade.runs("ended-turn write")) == 1


@in_both
async def test_the_sweep_finishes_a_turn_whose_read_was_in_flight(upgrade):
    assert upgrade.runs_after_sweep["open-turn read"] == 2
    read, write, found, refused = (await send_turn(upgrade.api, "open-turn"))["messages"]
    assert "open-turn read" in read["content"]
    assert "open-turn write" in write["content"]
    assert f"things__{WRITE}" in found["content"]
    assert "no_such_tool" in refused["content"]
    assert len(upgrade.runs("open-turn write")) == 1


@in_both
async def test_a_held_turn_ends_once_its_call_is_approved(upgrade):
    api, released = upgrade.api, upgrade.turns["held-turn"]
    resent = await send_turn(api, "held-turn")
    assert resent["id"] == released["id"]
    assert resent["status"] == "awaiting_approval"
    held = released["calls"][1]
    await decide(api, held)
    await api.ended(held)
    messages = (await api.get(f"turns/{released['id']}", wait_seconds=30))["messages"]
    assert [message["tool_call_id"] for message in messages] == ["c0", "c1", "c2", "c3"]
    assert "held-turn write" in messages[0]["content"]
    assert "held-turn held" in messages[1]["content"]
    assert messages[2:] == upgrade.turns["ended-turn"]["messages"][2:]
    assert len(upgrade.runs("held-turn write")) == 1
    assert len(upgrade.runs("held-turn held")) == 1


@in_both
async def test_a_held_turn_can_be_cancelled(upgrade):
    turn = (await upgrade.api.send("DELETE", f"turns/{upgrade.turns['turn-to-cancel']['id']}")).json()
    assert [call["status"] for call in turn["calls"]] == ["cancelled", "completed", "failed"]
    assert not upgrade.runs("turn-to-cancel")


@in_both
@pytest.mark.parametrize("name", ["long read", "long write"])
async def test_a_handle_still_gives_the_rest_of_its_result(upgrade, name):
    (preview,) = upgrade.turns[name]["messages"]
    handle, offset = re.search(r'handle "(\w+)" and offset (\d+)', preview["content"]).groups()
    read = tool_calls(("gateway__read_result", {"handle": handle, "offset": int(offset)}))
    (rest,) = (await post_turn(upgrade.api, read))["messages"]
    assert LONG_TEXT[int(offset) :] in rest["content"]
    assert len(upgrade.runs(name)) == 1


# What keeps a write from running twice.


@each_call()
async def test_a_key_still_finds_its_call(upgrade, name):
    call = await send_call(upgrade.api, name, wait_seconds=0)
    assert call["id"] == upgrade.calls[name]["id"]
    if CALLS[name].status in ("completed", "failed", "cancelled"):
        assert (call["status"], call["attempts"]) == (CALLS[name].status, upgrade.calls[name]["attempts"])
        assert len(upgrade.runs(name)) == upgrade.runs_before[name]


@in_both
async def test_a_key_still_refuses_another_request(upgrade):
    response = await upgrade.api.post_call(WRITE, {"name": "another"}, user(key="completed"))
    assert response.json()["code"] == "idempotency_conflict"
    assert not upgrade.runs("another")


@in_second
@pytest.mark.parametrize("name", ["twin", "unknown"], ids=["from a turn", "from a program"])
async def test_the_twin_of_a_write_in_doubt_is_still_stopped(upgrade, name):
    (call,) = (await post_turn(upgrade.api, tool_calls((WRITE, {"name": name}))))["calls"]
    assert call["error"]["code"] == "possible_repeat"
    assert len(upgrade.runs(name)) == 1


# The webhook.


@in_second
async def test_undelivered_events_arrive_with_the_ids_and_payloads_that_they_had(upgrade):
    receiver, undelivered = upgrade.world.receiver, upgrade.undelivered
    kinds = {"call.awaiting_approval", "call.awaiting_input", "call.in_doubt", "call.ended"}
    assert {payload["type"] for payload in undelivered.values()} == kinds
    with suppress(TimeoutError):
        await eventually(lambda: undelivered.keys() <= receiver.taken.keys(), 90)
    assert {event_id: receiver.taken.get(event_id) for event_id in undelivered} == undelivered
    payloads = [json.dumps(payload) for payload in receiver.taken.values()]
    assert len(set(payloads)) == len(payloads), "an event has come under a second id"
    assert not upgrade.delivered & set(receiver.repeats)


@in_second
async def test_the_end_of_a_call_that_the_release_announced_is_announced(upgrade):
    def has_ended():
        told = upgrade.world.receiver.taken.values()
        return ("call.ended", call["id"]) in [(payload["type"], payload["data"]["call"]) for payload in told]

    call = upgrade.calls["asked-on-stream"]
    await upgrade.api.ended(call)
    await eventually(has_ended)


# What is kept beside the calls.


@in_second
@pytest.mark.parametrize(
    ("conversation", "status"), [("mail", "awaiting_approval"), (None, "awaiting_approval"), ("other", "completed")]
)
async def test_an_untrusted_tools_mark_still_holds_a_guarded_write(upgrade, conversation, status):
    call = await upgrade.api.call(GUARDED, {"name": "guarded"}, READER, conversation=conversation)
    assert call["status"] == status


@in_second
async def test_a_grant_still_reaches_its_server_and_is_refreshed_and_revoked(upgrade):
    async def tokens_after_a_call():
        assert (await api.call(PROTECTED, {"name": "grant"}, CONNECTED))["status"] == "completed"
        return [token for token, (grant, _) in issued.access.items() if grant.user == "connected@example.com"]

    api, issued = upgrade.api, upgrade.world.authorization.issued
    (released,) = await tokens_after_a_call()
    grant, _ = issued.access.pop(released)
    (refreshed,) = await tokens_after_a_call()
    sent = [(seen.grant, seen.headers["Authorization"]) for seen in upgrade.runs("grant")]
    assert sent == [(grant, f"Bearer {released}"), (grant, f"Bearer {refreshed}")]
    assert not grant.is_revoked
    (await api.send("DELETE", "connections/locked", CONNECTED)).raise_for_status()
    assert grant.is_revoked
    assert (await api.call(PROTECTED, {"name": "grant"}, CONNECTED))["error"]["code"] == "sign_in_required"


@in_second
async def test_a_grant_is_revoked_just_as_the_release_left_it(upgrade):
    issued = upgrade.world.authorization.issued
    (grant,) = (each for each in issued.refreshable.values() if each.user == LEAVER["X-User-Email"])
    assert not grant.is_revoked
    (await upgrade.api.send("DELETE", "connections/locked", LEAVER)).raise_for_status()
    assert grant.is_revoked


@in_both
async def test_the_variables_still_reach_their_server(upgrade):
    assert (await upgrade.api.call("get_secret", {"name": "variables"}, MEMBER))["status"] == "completed"
    (seen,) = upgrade.runs("variables")
    assert seen.headers["X-Own"] == "a user's"
    assert seen.headers["X-Shared"] == "a workspace's"


@in_both
async def test_a_held_tool_stays_held_until_its_digest_is_accepted(upgrade):
    api, released = upgrade.api, upgrade.released["pins"]
    await refresh(api)
    assert without_additions(await api.get("admin/pins", ADMIN), released) == released
    assert list(await api.tools()) == [each["name"] for each in upgrade.released["tools"]["tools"]]
    (held,) = released["tools"]
    accepted = await api.send("POST", "admin/pins/things", ADMIN, json={"tool": NEW, "digest": held["digest"]})
    assert accepted.is_success, accepted.text
    await refresh(api)
    assert f"things__{NEW}" in await api.tools()
