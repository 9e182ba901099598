"""A `Redact` rule that is added after a result was kept hides its fields whenever that result is read."""

import asyncio
import time

import pytest

from shared.auth import Caller
from shared.rules.redaction import WITHHELD

from ..calls.test_questions import FORM, asked
from ..functions.test_mcp import rpc
from ..support import scripted as do
from ..support.harness import ADMIN, MANAGER, SELLER, eventually, user
from ..support.model_calls import run_turn, tool_call
from ..support.scripted import IDEMPOTENT, READ, WRITE
from .test_redaction import ANSWERS, MARK, PERSON, answering, text

REDACT = {"Redact": {"Fields": "ssn"}}
RULES = {READ: REDACT, WRITE: REDACT}
HR = user(roles="Sales,HR")


async def page(gateway, call, who=SELLER):
    return (await gateway.call("gateway__read_result", {"handle": call["id"]}, who))["result"]


@pytest.mark.parametrize(
    "since",
    [{}, {"Enabled": False}, {"Prefix": "new"}, {"Tools": {"*": REDACT | {"Enabled": False}}}, {"MaxAttempts": "x"}],
    ids=["as it was", "disabled", "renamed", "tools disabled", "invalid"],
)
@pytest.mark.parametrize("answer", ["both forms", "a JSON-RPC error"])
async def test_it_is_hidden_by_every_route(launch, server, since, answer):
    async def by_route():
        seen = {
            "call": await gateway.get(f"calls/{call['id']}"),
            "calls": await gateway.get("calls"),
            "resend": await gateway.call(f"things__{WRITE}", who=user(key="k"), text=True),
            "turn": await gateway.get(f"turns/{turn['id']}"),
            "turns": await gateway.get("turns"),
            "handle": await page(gateway, call),
            "task": await rpc(gateway, "tasks/get", tasks=True, taskId=call["id"]),
            "admin": await gateway.get(f"admin/calls/{call['id']}", ADMIN, content=True),
        }
        if inline["result"]:
            seen["inline handle"] = await page(gateway, inline)
        else:
            seen["admin's list"] = await gateway.get("admin/calls", ADMIN, quotes=True)
        return {route: MARK in str(each) for route, each in seen.items()}

    gateway, server.on["tools/call"] = await launch(server.entry()), ANSWERS[answer]
    call = await gateway.call(f"things__{WRITE}", who=user(key="k"), text=True)
    inline = await gateway.call(READ, text=True, max_result_chars=10)
    paging = tool_call("gateway__read_result", {"handle": call["id"]}, "c")
    turn = await run_turn(gateway, tool_call(READ, call_id="a"), tool_call(WRITE, {"n": 1}, "b"), paging)
    assert all((await by_route()).values())
    await gateway.register(server.entry(Tools=RULES) | since)
    assert [route for route, is_shown in (await by_route()).items() if is_shown] == []


async def test_the_rest_of_the_result_and_other_tools_results_are_kept_while_the_server_is_down(launch, server):
    gateway, server.on["tools/call"] = await launch(server.entry()), ANSWERS["both forms"]
    turn = await run_turn(gateway, tool_call(READ, call_id="a"), tool_call(WRITE, call_id="b"))
    for hidden, kept in ((0, 1), (1, 0)):
        server.on["tools/list"] = do.status(503)
        await gateway.register(server.entry(Prefix="new", Tools={(READ, WRITE)[hidden]: REDACT}))
        seen = [each["result"]["structuredContent"] for each in (await gateway.get(f"turns/{turn['id']}"))["calls"]]
        assert (seen[hidden]["SSN"], seen[hidden]["name"], seen[kept]) == ("[hidden]", PERSON["name"], PERSON)


@pytest.mark.parametrize("unless", ["'hr' in user.roles", "args.n == 1"])
async def test_unless_spares_the_user_and_an_admin_but_no_approver(launch, server, unless):
    entry = server.entry(Approval="Manager")
    gateway, server.on["tools/call"] = await launch(entry), ANSWERS["both forms"]
    call = await gateway.call(WRITE, {"n": 1}, HR)
    await gateway.send("POST", f"calls/{call['id']}/approval", MANAGER, json={"approved": True})
    await gateway.ended(call, HR)
    await gateway.register(entry | {"Tools": {WRITE: {"Redact": {"Fields": "ssn", "Unless": unless}}}})
    assert [MARK in str(await gateway.ended(call, who)) for who in (HR, ADMIN, MANAGER)] == [True, True, False]


async def test_an_unless_about_arguments_still_holds_for_a_read_that_has_no_record(launch, server):
    gateway = await launch(server.entry(Tools={READ: {"Redact": {"Fields": "ssn", "Unless": "args.n == 1"}}}))
    server.on["tools/call"] = ANSWERS["both forms"]
    turn = await run_turn(gateway, tool_call(READ, {"n": 1}, "a"), tool_call(WRITE, call_id="b"))
    assert MARK in str((await gateway.get(f"turns/{turn['id']}"))["calls"][0])
    assert MARK in str(await page(gateway, await gateway.call(READ, {"n": 1}, text=True, max_result_chars=10)))


@pytest.mark.parametrize("tool", [READ, WRITE])
@pytest.mark.parametrize("answer", ["both forms", "prose"])
async def test_it_is_hidden_in_a_held_calls_preview(launch, server, tool, answer):
    rules = {WRITE: {"Approval": "Manager", "Preview": {"Tool": READ}}}
    gateway, server.on["tools/call"] = await launch(server.entry(Tools=rules)), ANSWERS[answer]
    assert MARK in str(await gateway.call(WRITE))
    await gateway.register(server.entry(Tools=rules | {f"{tool}*": REDACT}))
    (held,) = (await gateway.get("approvals", MANAGER))["calls"]
    assert MARK not in str(held)


async def test_it_is_hidden_in_progress_and_in_a_result_that_was_under_way(launch, server):
    async def slow(seen):
        stream, token = await seen.stream(), seen.params["_meta"]["progressToken"]
        said = {"progressToken": token, "progress": 1, "message": f"Reading {MARK}"}
        await stream.write(do.event({"jsonrpc": "2.0", "method": "notifications/progress", "params": said}))
        await gate.wait()
        await stream.write(do.event(seen.envelope({"content": [text(PERSON)]})))
        return stream

    async def progress():
        return (await gateway.get(f"calls/{call['id']}")).get("progress")

    gateway, gate, server.on["tools/call"] = await launch(server.entry()), asyncio.Event(), slow
    call = await gateway.call(WRITE, wait_seconds=0)
    assert MARK in str(await eventually(progress))
    await gateway.register(server.entry(Tools=RULES))
    assert MARK not in str(await progress())
    gate.set()
    assert '"SSN":"[hidden]"' in (await gateway.ended(call))["result"]["content"][0]["text"]


async def test_it_is_hidden_in_a_late_result(launch, server):
    async def late(seen):
        await gate.wait()
        return await answering({"structuredContent": PERSON})(seen)

    async def late_result():
        return (await gateway.get(f"calls/{call['id']}")).get("late_result")

    gateway, gate, server.on["tools/call"] = await launch(server.entry()), asyncio.Event(), late
    call = await gateway.call(WRITE, wait_seconds=0)
    await eventually(server.requests)
    await gateway.send("DELETE", f"calls/{call['id']}")
    gate.set()
    assert MARK in str(await eventually(late_result))
    await gateway.register(server.entry(Tools=RULES))
    assert (await late_result())["structuredContent"]["SSN"] == "[hidden]"


async def test_the_words_of_a_question_that_was_asked_before_are_withheld(gateway, server):
    call = await asked(gateway, server, q=FORM | {"message": f"Is it {MARK}?"})
    await gateway.register(server.entry(Tools=RULES))
    (question,) = (await gateway.get(f"calls/{call['id']}"))["questions"]
    assert "withheld" in question["message"]


async def test_an_unless_about_arguments_that_are_gone_spares_nothing(launch, server):
    gateway, server.on["tools/call"] = await launch(server.entry()), ANSWERS["both forms"]
    call = await gateway.call(READ, {"n": 1}, text=True, max_result_chars=10)
    await gateway.register(server.entry(Tools={READ: {"Redact": {"Fields": "ssn", "Unless": "!has(args.n)"}}}))
    assert MARK not in str(await page(gateway, call))


async def with_a_recorded_page(gateway, server, call):
    """A turn that is resent while its reads are under way, so that its built-in gets a record of its own."""
    gate, who = asyncio.Event(), user(key="resent")
    server.on["tools/call"] = do.after(gate)
    paging = tool_call("gateway__read_result", {"handle": call["id"]}, "a")
    written, before = (paging, tool_call(READ, call_id="b"), tool_call(IDEMPOTENT, call_id="c")), len(server.runs)
    first = asyncio.create_task(run_turn(gateway, *written, who=who))
    await eventually(lambda: len(server.runs) == before + 2)
    await run_turn(gateway, *written, who=who, wait_seconds=0)
    gate.set()
    turn = await first
    assert turn["calls"][0]["durable"]
    return turn


async def test_it_is_hidden_in_a_page_that_a_resent_turn_has_read(launch, server):
    async def by_route():
        seen = {
            "turn": await gateway.get(f"turns/{turn['id']}"),
            "call": await gateway.get(f"calls/{paged['id']}"),
            "handle": await page(gateway, paged),
            "admin": await gateway.get(f"admin/calls/{paged['id']}", ADMIN, content=True),
        }
        return {route: MARK in str(each) for route, each in seen.items()}

    gateway, server.on["tools/call"] = await launch(server.entry()), ANSWERS["both forms"]
    turn = await with_a_recorded_page(gateway, server, await gateway.call(WRITE))
    paged = turn["calls"][0]
    assert all((await by_route()).values())
    await gateway.register(server.entry(Tools=RULES))
    assert [route for route, is_shown in (await by_route()).items() if is_shown] == []


async def test_showing_a_page_that_a_resent_turn_has_read_renews_the_untrusted_mark(launch, server):
    ahead = 0
    gateway = await launch(
        server.entry(Tools={WRITE: {"Untrusted": True}}), parts={"clock": lambda: time.time() + ahead}
    )
    turn = await with_a_recorded_page(gateway, server, await gateway.call(WRITE))
    ahead = 23 * 3600
    await gateway.get(f"turns/{turn['id']}")
    marks, owner = gateway.gateway.calls.admission.screen.marks, Caller(email="seller@example.com").owner
    assert await marks.is_marked(owner, None, time.time() + 30 * 3600)


@pytest.mark.parametrize(
    "answer",
    [
        do.rpc_error(-32000, f"{MARK}; a rule withholds its words"),
        do.status(422, f"the server gave no result (HTTP 422); a rule withholds its words {MARK}"),
        do.status(422, f"the server gave no result ({MARK}); a rule withholds its words"),
        do.status(422, f"the server gave no result (refused); it seems that {MARK}, but a rule withholds its words"),
        do.result({"content": [], "_meta": {"tool-gateway/account": MARK}}),
    ],
)
async def test_a_server_that_borrows_the_gateways_words_is_not_trusted(launch, server, answer):
    gateway, server.on["tools/call"] = await launch(server.entry()), answer
    turn = await run_turn(gateway, tool_call(READ, call_id="a"), tool_call(WRITE, call_id="b"))
    await gateway.register(server.entry(Tools=RULES))
    assert MARK not in str(await gateway.get(f"turns/{turn['id']}"))


@pytest.mark.parametrize("note", ["The preview is over 24 KiB, and is not shown.", WITHHELD["text"]])
async def test_a_preview_that_begins_as_the_gateways_note_is_not_trusted(launch, server, note):
    rules = {WRITE: {"Approval": "Manager", "Preview": {"Tool": READ}}}
    gateway = await launch(server.entry(Tools=rules))
    for said in (note, f"{note} {MARK}"):
        server.on["tools/call"] = do.result({"content": [{"type": "text", "text": said}]})
        assert (await gateway.call(WRITE))["approval"]["preview"] == said
    await gateway.register(server.entry(Tools=rules | {READ: REDACT}))
    held = (await gateway.get("approvals", MANAGER))["calls"]
    assert {call["approval"]["preview"] for call in held} == {note, "[hidden]"}


async def test_it_withholds_the_words_of_a_check_that_failed(launch, server, monkeypatch):
    async def cut_and_then_refuse(seen):
        if seen.params["name"] == WRITE:
            return await do.run_and_drop(seen)
        return await (do.rpc_error(-32000, MARK) if server.runs else do.result({"content": []}))(seen)

    monkeypatch.setattr("shared.calls.model.policy.MAX_FAILED_LOOKS", 1)
    verify = {"Verify": {"Tool": READ, "Found": "false", "AfterSeconds": 0}}
    gateway, server.on["tools/call"] = await launch(server.entry(Tools={WRITE: verify})), cut_and_then_refuse
    call = await gateway.call(WRITE)
    assert MARK in call["error"]["message"]
    await gateway.register(server.entry(Tools={READ: REDACT, WRITE: verify | REDACT}))
    message = (await gateway.ended(call))["error"]["message"]
    assert message.endswith("the check for it failed: a rule withholds its words")
