"""Cases at the edges of proof, twins, nulls and the guess from names."""

import asyncio

import pytest

from shared.store.folder import FolderStore

from ..support import scripted as do
from ..support.faulty_store import FaultyStore
from ..support.harness import SELLER, eventually, user
from ..support.model_calls import call_on_mcp, run_turn, tool_call
from ..support.scripted import READ, WRITE, tool

TEXT = {"type": "string"}
NULLABLE = TEXT | {"nullable": True}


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


@pytest.mark.parametrize("who", [SELLER, user(key="k")], ids=["no key", "a key"])
async def test_a_retry_on_mcp_while_the_store_is_down_is_not_told_that_the_tool_did_not_run(
    launch, server, tmp_path, who
):
    store, gate = FaultyStore(FolderStore(tmp_path / "state/store")), asyncio.Event()
    gateway = await launch(server.entry(), parts={"store": store})
    server.script.append(do.after(gate))
    first = asyncio.create_task(call_on_mcp(gateway, WRITE, who=who))
    await eventually(lambda: server.runs)
    store.is_down = True
    retry = await call_on_mcp(gateway, WRITE, who=who)
    store.is_down = False
    gate.set()
    await first
    assert "The tool did not run" not in retry["content"][0]["text"]


async def test_a_twin_of_a_write_in_doubt_that_meets_the_rate_limit_is_not_told_to_try_again(launch, server):
    gateway = await launch(server.entry(), GATEWAY_USER_CALLS_PER_MINUTE=1)
    server.script.append(do.run_and_drop)
    await call_on_mcp(gateway, WRITE)
    twin = await call_on_mcp(gateway, WRITE)
    assert len(server.runs) == 1
    assert "The tool did not run" not in twin["content"][0]["text"]


async def test_a_write_that_a_turn_holds_twice_with_one_id_has_one_outcome_at_the_rate_limit(launch, server):
    gateway = await launch(server.entry(), GATEWAY_USER_CALLS_PER_MINUTE=1)
    turn = await run_turn(gateway, tool_call(WRITE), tool_call(WRITE))
    assert len(server.runs) == 1
    assert [call["status"] for call in turn["calls"]] == ["completed", "completed"]


@pytest.mark.parametrize(
    "name", ["list_change_status", "list_place_order", "list_unarchive", "view_unpublish", "list_duplicate"]
)
async def test_a_write_that_is_named_after_a_list_or_a_view_runs_once(scripted, launch, name):
    server = await scripted([tool(name)])
    gateway = await launch(server.entry(), MCP_UNKNOWN_EFFECT="write")
    server.script.append(do.status(500, ran=True))
    await gateway.call(name)
    assert len(server.runs) == 1


async def test_a_null_that_is_allowed_under_components_is_sent(scripted, launch):
    schema = {
        "type": "object",
        "properties": {"phone": {"$ref": "#/components/schemas/Phone"}},
        "components": {"schemas": {"Phone": NULLABLE}},
    }
    server = await scripted([tool(WRITE, schema)])
    await run_turn(await launch(server.entry()), tool_call(WRITE, {"phone": None}), strict=True)
    assert [run.params["arguments"] for run in server.runs] == [{"phone": None}]


@pytest.mark.parametrize(
    "other", [{"type": "null"}, {"type": "integer", "nullable": True}], ids=["null", "also nullable"]
)
async def test_a_null_that_two_branches_of_one_of_take_is_sent(scripted, launch, other):
    schema = {"type": "object", "properties": {"phone": {"oneOf": [NULLABLE, other]}}}
    server = await scripted([tool(WRITE, schema)])
    await (await launch(server.entry())).post_call(WRITE, {"phone": None})
    assert [run.params["arguments"] for run in server.runs] == [{"phone": None}]


@pytest.mark.parametrize("combiner", ["anyOf", "oneOf"])
async def test_a_reference_into_a_nullable_union_keeps_its_meaning(scripted, launch, combiner):
    properties = {
        "home": {combiner: [TEXT, {"type": "integer"}], "nullable": True},
        "work": {"$ref": f"#/properties/home/{combiner}/1"},
    }
    server = await scripted([tool(WRITE, {"type": "object", "properties": properties})])
    response = await (await launch(server.entry())).post_call(WRITE, {"work": 5})
    assert response.is_success, response.text
    assert len(server.runs) == 1


async def test_a_model_that_reads_a_held_writes_result_is_told_of_its_dropped_null(scripted, launch):
    server = await scripted([tool(WRITE, {"type": "object", "properties": {"id": TEXT, "phone": TEXT}})])
    gateway = await launch(server.entry(Approval="user"))
    (call,) = (await run_turn(gateway, tool_call(WRITE, {"id": "7", "phone": None})))["calls"]
    await gateway.send("POST", f"calls/{call['id']}/approval", json={"approved": True})
    await gateway.ended(call)
    read = await run_turn(gateway, tool_call("gateway__read_result", {"handle": call["id"]}))
    assert "phone" in read["messages"][0]["content"]


async def test_a_damaged_list_of_twins_does_not_stop_its_write_for_good(launch, server, tmp_path):
    store = FolderStore(tmp_path / "state/store")
    gateway = await launch(server.entry(), parts={"store": store}, GATEWAY_RETENTION_HOURS=0.5 / 3600)
    await call_on_mcp(gateway, WRITE)
    (item,) = [item async for item in store.scan("twins/")]
    await store.put(item.key, b"{", item.etag)
    await asyncio.sleep(0.6)
    await gateway.gateway.remove_old_records()
    await call_on_mcp(gateway, WRITE)
    assert len(server.runs) == 2
