"""A call that needs a sign-in waits for it, if its caller can ask."""

import asyncio
import time

import pytest
from yarl import URL

from ..support import scripted as do
from ..support.authorization import REDIRECT
from ..support.harness import ADMIN, COLLEAGUE, MANAGER, SELLER, eventually, user
from ..support.model_calls import call_on_mcp, run_turn, tool_call
from ..support.scripted import READ, WRITE, tool

NOTE = {"type": "object", "properties": {"note": {"type": "string"}}}
TOOLS = [tool(READ, NOTE), tool(WRITE, NOTE), tool("create_secret"), tool("create_other")]


@pytest.fixture
async def server(scripted, authorization):
    return authorization.protect(await scripted(TOOLS), {"create_secret": "forbidden", "create_other": "write"})


@pytest.fixture
async def gateway(launch, server):
    return await launch(server.entry(UserAuth="oauth"), **REDIRECT)


async def waiting(gateway, name=WRITE, arguments=None, who=SELLER):
    call = await gateway.call(f"things__{name}", arguments, who, can_ask_user=True)
    assert call["status"] == "awaiting_input", call
    assert call["questions"][0]["mode"] == "sign_in"
    return call


def link_of(call):
    return call["questions"][0]["url"]


@pytest.mark.parametrize("name", [READ, WRITE])
@pytest.mark.parametrize("was_connected", [False, True])
async def test_it_goes_on_by_itself_once_and_spends_no_attempt(gateway, authorization, server, name, was_connected):
    if was_connected:
        await authorization.connect(gateway, SELLER)
        await gateway.tools()
        authorization.issued.revoke_all()
    who = user(key="k")
    call, theirs = await waiting(gateway, name, {"note": "a"}, who), await waiting(gateway, who=COLLEAGUE)
    assert [each["id"] for each in (await gateway.get("calls", open=True))["calls"]] == [call["id"]]
    await authorization.finish(gateway, SELLER, link_of(call))
    done = await gateway.ended(call)
    assert (done["status"], done["attempts"], done.get("questions")) == ("completed", 1, None)
    if name == WRITE:
        assert (await gateway.call(f"things__{name}", {"note": "a"}, who, can_ask_user=True))["id"] == call["id"]
    assert [run.grant.user for run in server.runs] == ["seller@example.com"]
    assert (await gateway.get(f"calls/{theirs['id']}", COLLEAGUE))["status"] == "awaiting_input"


@pytest.mark.parametrize("was_connected", [False, True])
async def test_its_timeline_keeps_the_wait_for_the_sign_in(gateway, authorization, was_connected):
    """The call of a user who was never connected is admitted only after the sign-in."""
    if was_connected:
        await authorization.connect(gateway, SELLER)
        await gateway.tools()
        authorization.issued.revoke_all()
    call = await waiting(gateway)
    before = (await gateway.get(f"admin/calls/{call['id']}", ADMIN))["events"]
    await authorization.finish(gateway, SELLER, link_of(call))
    await gateway.ended(call)
    after = (await gateway.get(f"admin/calls/{call['id']}", ADMIN))["events"]
    assert [event["kind"] for event in after] == ["made", "question", "question", "attempt", "attempt", "ended"]
    assert after[:2] == before
    assert all("sign" in event["text"] and event["at"] for event in after[1:3])


async def test_a_held_call_waits_for_the_sign_in_that_its_guards_read_needs(gateway, authorization, server):
    rule = {"Preview": {"Tool": READ}, "Guards": {"When": "record != null", "Approval": "user"}}
    await gateway.register(server.entry(UserAuth="oauth", Tools={WRITE: rule}))
    await authorization.connect(gateway, SELLER)
    held = await gateway.call(f"things__{WRITE}", can_ask_user=True)
    authorization.issued.revoke_all()
    await gateway.send("POST", f"calls/{held['id']}/approval", json={"approved": True})
    await authorization.finish(gateway, SELLER, link_of(await gateway.ended(held)))
    assert (await gateway.ended(held))["status"] == "completed"


async def test_a_resend_hears_of_the_call_that_waits_and_another_request_conflicts(gateway):
    who = user(key="k")
    call = await waiting(gateway, who=who)
    assert (
        (await gateway.call(f"things__{WRITE}", who=who))["id"] == (await waiting(gateway, who=who))["id"] == call["id"]
    )
    assert (await gateway.post_call(f"things__{WRITE}", {"note": "b"}, who, can_ask_user=True)).status_code == 422


async def test_a_caller_that_cannot_ask_gets_a_failure_and_a_model_plain_words(gateway, launch):
    call = await gateway.call(f"things__{WRITE}")
    assert (call["status"], call["error"]["code"], call["error"]["may_have_run"]) == (
        "failed",
        "sign_in_required",
        False,
    )
    assert "must sign in" in (await call_on_mcp(gateway, f"things__{WRITE}"))["content"][0]["text"]
    assert "sign in to Things" in (await gateway.post_call(WRITE)).json()["detail"]
    with_no_page = await launch()
    assert (await with_no_page.call(f"things__{WRITE}", can_ask_user=True))["error"]["code"] == "sign_in_required"


async def test_a_turn_waits_and_its_calls_then_meet_every_check(gateway, authorization, server):
    await gateway.register(server.entry(UserAuth="oauth", Tools={"create_secret": {"roles": "HR"}}))
    written = [(WRITE, {"note": None}), (READ, {"note": 5}), ("create_secret", {}), ("nothing", {})]
    calls = [tool_call(f"things__{name}", arguments, name) for name, arguments in written]
    turn = await run_turn(gateway, *calls, can_ask_user=True, strict=True)
    assert turn["status"] == "awaiting_input"
    assert "waiting for the user to sign in" in turn["messages_so_far"][0]["content"]
    assert "http" not in str(turn["messages_so_far"])
    await authorization.finish(gateway, SELLER, link_of(turn["calls"][0]))
    turn = await gateway.get(f"turns/{turn['id']}", wait_seconds=20)
    codes = [call["error"] and call["error"]["code"] for call in turn["calls"]]
    assert codes == [None, "invalid_arguments", "unknown_tool", "unknown_tool"]
    assert [run.params["arguments"] for run in server.runs] == [{}]


async def test_signing_in_gets_no_call_past_its_approval(gateway, authorization, server):
    await gateway.register(server.entry(UserAuth="oauth", Approval="Manager"))
    call = await waiting(gateway)
    await authorization.finish(gateway, SELLER, link_of(call))
    assert (await gateway.get(f"calls/{call['id']}", wait_seconds=1))["status"] in ("running", "awaiting_approval")
    await eventually(lambda: approvals(gateway))
    await gateway.send("DELETE", "connections/things")
    await gateway.send("POST", f"calls/{call['id']}/approval", MANAGER, json={"approved": True})
    call = await eventually(lambda: if_asking(gateway, call))
    assert "questions" not in await gateway.get(f"calls/{call['id']}", MANAGER)
    assert server.runs == []
    await authorization.finish(gateway, SELLER, link_of(call))
    assert (await gateway.ended(call))["status"] == "completed"


async def approvals(gateway):
    return (await gateway.get("approvals", MANAGER))["calls"]


async def if_asking(gateway, call):
    call = await gateway.get(f"calls/{call['id']}")
    return call if call.get("questions") else None


async def test_nor_past_a_twin_in_doubt(gateway, authorization, server):
    await authorization.connect(gateway, SELLER)
    server.script.append(do.run_and_drop)
    await run_turn(gateway, tool_call(f"things__{WRITE}"))
    await gateway.send("DELETE", "connections/things")
    (call,) = (await run_turn(gateway, tool_call(f"things__{WRITE}"), can_ask_user=True))["calls"]
    await authorization.finish(gateway, SELLER, link_of(call))
    assert (await gateway.ended(call))["error"]["code"] == "possible_repeat"


async def test_more_scopes_are_asked_for_on_demand_and_only_once(gateway, authorization, server):
    await authorization.connect(gateway, SELLER)
    assert (await gateway.call("things__create_other"))["error"]["scope"] == "write"
    calls = [await waiting(gateway, name) for name in ("create_other", "create_secret")]
    assert (await gateway.call(f"things__{READ}"))["status"] == "completed"
    await authorization.finish(gateway, SELLER, link_of(calls[1]))
    other, secret = [await gateway.ended(call) for call in calls]
    assert other["status"] == "completed"
    assert set(server.runs[-1].grant.scope.split()) == {"read", "write"}
    assert secret["error"]["code"] == "upstream_unauthorized"


async def test_it_goes_on_after_a_restart_even_if_nobody_woke_it(gateway, authorization, server, monkeypatch):
    async def crash(*_):
        pass

    call = await waiting(await gateway.restart(GATEWAY_LEASE_SECONDS="1"))
    monkeypatch.setattr("shared.calls.asks.sign_ins.SignInWaits.after_callback", crash)
    await authorization.finish(gateway, SELLER, link_of(call))
    await gateway.restart()
    await eventually(lambda: server.runs)


async def test_it_can_be_cancelled_and_it_expires(launch, authorization, server):
    ahead = 0
    gateway = await launch(server.entry(UserAuth="oauth"), parts={"clock": lambda: time.time() + ahead}, **REDIRECT)
    cancelled, left = await waiting(gateway), await waiting(gateway)
    assert (await gateway.send("DELETE", f"calls/{cancelled['id']}")).json()["error"]["may_have_run"] is False
    ahead = 1801
    await authorization.finish(gateway, SELLER, link_of(left))
    assert (await gateway.ended(left))["error"]["code"] == "expired"
    assert server.runs == []


async def test_a_long_poll_ends_when_the_call_starts_to_wait(gateway):
    call = await gateway.call(f"things__{WRITE}", can_ask_user=True, wait_seconds=0)
    async with asyncio.timeout(30):
        assert (await gateway.get(f"calls/{call['id']}", wait_seconds=200))["status"] == "awaiting_input"


async def test_it_fails_if_no_sign_in_can_begin(gateway, authorization):
    authorization.metadata = {"registration_endpoint": None}
    assert "registered" in (await gateway.call(f"things__{WRITE}", can_ask_user=True))["error"]["message"]


@pytest.mark.parametrize("error", ["access_denied", "server_error"])
async def test_a_link_that_has_failed_is_not_left_on_the_call(gateway, authorization, error):
    async def moved_on():
        now = await gateway.get(f"calls/{call['id']}")
        return now if now["status"] != "running" and now.get("questions") != call["questions"] else None

    call = await waiting(gateway)
    back = URL(await authorization.visit(link_of(call), "seller"))
    failed = {"callback_url": str(back.with_query(state=back.query["state"], error=error))}
    assert (await gateway.send("POST", "sign-ins/finish", json=failed)).status_code == 400
    call = await eventually(moved_on, 5)
    if error == "access_denied":
        assert call["error"]["code"] == "sign_in_required"
    else:
        await authorization.finish(gateway, SELLER, link_of(call))
        assert (await gateway.ended(call))["status"] == "completed"


async def test_a_resend_that_has_a_hidden_argument_is_still_a_resend(gateway, authorization, server):
    await gateway.register(server.entry(UserAuth="oauth", Tools={WRITE: {"IdempotencyKey": {"Argument": "note"}}}))
    await authorization.connect(gateway, SELLER)
    calls = [await gateway.call(f"things__{WRITE}", {"note": "a"}, user(key="k"), can_ask_user=True) for _ in range(2)]
    assert calls[0] == calls[1]


@pytest.mark.parametrize(
    "rule", [{"IdempotencyKey": {"Header": "X-Key"}}, {"Verify": {"Tool": READ, "Found": "false", "AfterSeconds": 0}}]
)
async def test_another_account_cannot_settle_a_write(gateway, authorization, server, rule):
    async def change_accounts(seen):
        await authorization.connect(gateway, SELLER, user="second")
        return await do.run_and_drop(seen)

    await gateway.register(server.entry(UserAuth="oauth", Tools={WRITE: rule}))
    await authorization.connect(gateway, SELLER, user="first")
    server.on["tools/call"] = do.empty_reads
    server.script.append(change_accounts)
    assert (await gateway.call(f"things__{WRITE}"))["error"]["code"] == "outcome_unknown"
    assert len(server.runs) == 1


async def test_a_token_that_comes_back_in_a_challenge_is_hidden(gateway, authorization, server):
    async def quote_it(seen):
        challenge = f'Bearer error="insufficient_scope", scope="{seen.headers["Authorization"].split()[1]}"'
        return await do.status(403, WWW_Authenticate=challenge)(seen)

    await authorization.connect(gateway, SELLER)
    server.script.append(quote_it)
    assert (await gateway.call(f"things__{WRITE}"))["error"]["scope"] == "[hidden]"
