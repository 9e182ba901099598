"""A write is sent again, or said not to have run, only on proof. A server's words are never proof."""

import secrets

import pytest
from aiohttp import web

from ..support import scripted as do
from ..support.model_calls import call_on_mcp, run_turn, tool_call
from ..support.scripted import READ, WRITE
from ..support.sdk_process import SdkServer

SAVED = "Saved, but the coaching session invite could not be sent"
ERROR = b'{"jsonrpc":"2.0","id":%s,"error":{"code":%d,"message":"Session not found"}}'
SSE = "text/event-stream"


async def run_and_cut_a_400(seen):
    seen.run()
    response = web.StreamResponse(status=400, headers={"Content-Type": "application/json", "Content-Length": "500"})
    await response.prepare(seen.request)
    await response.write(b'{"jsonrpc":"2.0",')
    seen.request.transport.close()
    return response


NOT_PROOF = {
    "400 about a session": do.run_and_error(-32000, SAVED, 400),
    "404 about a session": do.run_and_error(-32001, "Session not found", 404),
    "400 about the version": do.run_and_error(-32000, "Unsupported protocol version; not initialized", 400),
    "-32601 as 404": do.run_and_error(-32601, status=404),
    "-32601 in a 200": do.run_and_error(-32601),
    "-32021 as 400": do.run_and_error(-32021, status=400),
    "-32021 in a 200": do.run_and_error(-32021),
    "-32602 as 400": do.run_and_error(-32602, status=400),
    "-32602 in a 200": do.run_and_error(-32602),
    "-32603 as 422": do.run_and_error(-32603, status=422),
    "400 with the id as text": do.body(ERROR % (b'"$ID"', -32000), status=400),
    "400 as a stream": do.body(b"data: %s\n\n" % ERROR % (b"$ID", -32000), SSE, status=400),
    "-32020 on a stream": do.body(b"data: %s\n\n" % ERROR % (b"$ID", -32020), SSE),
    "-32022 on a stream": do.body(b"data: %s\n\n" % ERROR % (b"$ID", -32022), SSE),
    "400 that is cut off": run_and_cut_a_400,
    "400 too long to read": do.body(b" " * 17 * 2**20 + ERROR % (b"$ID", -32000), status=400),
    "408": do.status(408, ran=True),
}
REFUSALS = {
    "401": do.status(401),
    "403": do.status(403),
    "403 with the id": do.rpc_error(-32000, status=403),
    "429": do.status(429, Retry_After="0"),
    "404 in plain text": do.status(404, "No such route."),
    "400 with a null id": do.status(400, (ERROR % (b"null", -32700)).decode()),
    "-32020": do.rpc_error(-32020, status=400),
    "-32022": do.rpc_error(-32022, status=400),
}
LOST_SESSIONS = {
    "404 in plain text": do.status(404),
    "404 with the id": do.rpc_error(-32600, "Session not found", 404),
    "400 with a null id": do.status(400, (ERROR % (b"null", -32000)).decode()),
    "400 that names no session": do.status(400, "Bad Request"),
}
PINGS_THAT_SHOW_NOTHING = {
    "-32601 in a 200": do.rpc_error(-32601),
    "-32601 as 404": do.rpc_error(-32601, status=404),
    "-32601 as 400": do.rpc_error(-32601, status=400),
    "500": do.status(500),
}


def each(name, answers):
    return pytest.mark.parametrize(name, answers.values(), ids=answers)


@each("answer", NOT_PROOF)
@each("legacy", {"no session": False, "in a session": True})
async def test_a_write_whose_answer_is_not_proof_runs_once_and_may_have_run(scripted, launch, legacy, answer):
    server = await scripted(legacy=legacy)
    gateway = await launch(server.entry())
    server.on["tools/call"] = answer
    call = await gateway.call(WRITE)
    assert len(server.runs) == 1
    assert call["status"] == "failed"
    assert call["error"]["may_have_run"] is True


async def test_a_model_is_told_that_such_a_write_may_have_run(scripted, launch):
    server = await scripted(legacy=True)
    gateway = await launch(server.entry())
    server.on["tools/call"] = NOT_PROOF["400 about a session"]
    turn = await run_turn(gateway, tool_call(WRITE, {"n": 1}))
    result = await call_on_mcp(gateway, WRITE, {"n": 2})
    assert len(server.runs) == 2
    assert "may have run" in turn["messages"][0]["content"]
    assert "may have run" in result["content"][0]["text"]
    assert SAVED in result["content"][0]["text"]


@pytest.fixture(scope="module", params=["2.x", "2.x legacy json", "1.x json"])
def sdk(request):
    with SdkServer(*request.param.split()) as server:
        yield server


@pytest.mark.parametrize("code", [-32601, -32021, -32602])
async def test_a_handler_of_the_sdk_that_writes_and_then_raises_may_have_run(launch, sdk, code):
    gateway, note = await launch(sdk.entry()), secrets.token_hex(4)
    call = await gateway.call("add_then_raise", {"note": note, "code": code})
    assert sdk.count(f"ran {note}") == 1
    assert call["error"]["may_have_run"] is True


async def test_a_write_that_was_never_sent_did_not_run(launch, server):
    gateway = await launch(server.entry(MaxAttempts=1))
    await gateway.tools()
    await server.stop()
    call = await gateway.call(WRITE)
    assert call["error"]["code"] == "unreachable"
    assert call["error"]["may_have_run"] is False


@each("refusal", REFUSALS)
async def test_a_write_that_was_refused_did_not_run(gateway, server, refusal):
    server.on["tools/call"] = refusal
    call = await gateway.call(WRITE)
    assert call["error"]["may_have_run"] is False


@pytest.mark.parametrize("status", [400, 404])
async def test_a_refusal_in_a_session_that_still_answers_a_ping_is_not_resent(scripted, launch, status):
    server = await scripted(legacy=True)
    gateway = await launch(server.entry())
    server.on["tools/call"] = do.status(status, "No such coaching session.")
    call = await gateway.call(WRITE)
    assert len(server.requests()) == 1
    assert call["error"]["may_have_run"] is False


@each("refusal", LOST_SESSIONS)
async def test_a_write_is_resent_once_when_a_ping_shows_that_its_session_is_lost(scripted, launch, refusal):
    async def refuse_the_lost_session(seen):
        return await refusal(seen) if seen.headers.get("Mcp-Session-Id") == lost else None

    server = await scripted(legacy=True)
    gateway = await launch(server.entry())
    await gateway.call(READ)
    lost = server.runs.pop().headers["Mcp-Session-Id"]
    server.seen.clear()
    server.on["*"] = refuse_the_lost_session
    call = await gateway.call(WRITE)
    assert call["status"] == "completed"
    assert call["attempts"] == 1
    assert len(server.requests()) == 2
    assert len(server.runs) == 1
    assert server.requests("ping")[0].headers["Mcp-Session-Id"] == lost


@each("ping", PINGS_THAT_SHOW_NOTHING)
async def test_a_ping_that_fails_in_another_way_does_not_show_a_lost_session(scripted, launch, ping):
    server = await scripted(legacy=True)
    gateway = await launch(server.entry())
    server.on |= {"tools/call": NOT_PROOF["404 about a session"], "ping": ping}
    call = await gateway.call(WRITE)
    assert len(server.runs) == 1
    assert call["error"]["may_have_run"] is True


async def test_a_server_that_refuses_every_ping_has_not_lost_its_session(scripted, launch):
    server = await scripted(legacy=True)
    gateway = await launch(server.entry())
    server.on |= {"tools/call": do.run_and_error(-32000, status=400), "ping": do.rpc_error(-32000, status=400)}
    assert (await gateway.call(WRITE))["error"]["may_have_run"] is True
    assert len(server.runs) == 1


async def test_a_handlers_error_is_not_resent_even_if_the_session_is_lost_just_after(scripted, launch):
    async def fail_and_restart(seen):
        server.sessions.clear()
        return await do.run_and_error(-32603, status=400)(seen)

    server = await scripted(legacy=True)
    gateway = await launch(server.entry())
    server.script.append(fail_and_restart)
    assert (await gateway.call(WRITE))["error"]["may_have_run"] is True
    assert len(server.runs) == 1


@pytest.mark.parametrize("failing", ["initialize", "ping"])
async def test_a_refused_ping_is_no_proof_when_a_new_session_cannot_be_compared(scripted, launch, failing):
    """The server refuses every ping and keeps its sessions. It has one 503, just as the gateway checks."""

    async def fail_once(seen):
        is_check = seen.message["method"] == failing and seen.headers.get("Mcp-Session-Id") != session
        return await faults.pop()(seen) if is_check and faults else None

    server = await scripted(legacy=True)
    gateway = await launch(server.entry())
    await gateway.call(READ)
    session, faults = server.runs.pop().headers["Mcp-Session-Id"], [do.status(503)]
    server.on |= {
        "*": fail_once,
        "tools/call": do.run_and_error(-32000, status=400),
        "ping": do.rpc_error(-32000, status=400),
    }
    call = await gateway.call(WRITE)
    assert len(server.runs) == 1
    assert call["error"]["may_have_run"] is True


async def test_a_write_is_not_said_not_to_have_run_when_no_new_session_can_be_had(scripted, launch):
    server = await scripted(legacy=True)
    gateway = await launch(server.entry())
    await gateway.call(READ)
    server.runs.clear()
    server.on |= {
        "initialize": do.rpc_error(-32600, "Server already initialized", 400),
        "tools/call": do.run_and_error(-32000, status=400),
        "ping": do.rpc_error(-32000, status=400),
    }
    call = await gateway.call(WRITE)
    assert len(server.runs) == 1
    assert call["error"]["may_have_run"] is True


async def test_a_handlers_error_in_utf_16_may_have_run(gateway, server):
    async def answer(seen):
        text = seen.error(-32603, "Saved, but the invite could not be sent").text
        return await do.body(text.encode("utf-16"), status=400)(seen)

    server.script.append(answer)
    call = await gateway.call(WRITE)
    assert len(server.runs) == 1
    assert call["error"]["may_have_run"] is True
