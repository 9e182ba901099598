"""An instance of the last release goes on working beside today's for a while, and today's misses none of its calls."""

import json

import pytest

from ..support import scripted as do
from ..support.harness import ADMIN, COLLEAGUE, Api, eventually
from ..support.model_calls import run_turn, tool_call
from ..support.processes import in_thread
from ..support.scripted import IDEMPOTENT, WRITE
from .releases import SECOND, release_process, unpack

pytestmark = pytest.mark.xdist_group("release")


@pytest.fixture
def settings(server):
    registry = {"MCP_SERVER_SOURCE": "env", "MCP_SERVERS": json.dumps([server.entry()])}
    return {"GATEWAY_SECRET_KEY": "k" * 32, **registry}


@pytest.fixture
async def old(settings, stack, tmp_path):
    (tmp_path / "release").mkdir()
    env = settings | {"GATEWAY_STATE_DIR": str(tmp_path / "state")}
    process = release_process(unpack(SECOND, tmp_path / "release"), env=env)
    return await stack.enter_async_context(Api((await in_thread(stack, process)).url))


async def test_calls_that_an_old_instance_makes_are_listed_counted_and_erased(launch, settings, old):
    async def has_all(calls):
        await today.gateway.sweep()
        listed = (await today.get("calls", conversation="chat"))["calls"]
        return [each["id"] for each in listed] == calls

    before = await old.call(WRITE, {"n": 0}, conversation="chat")
    today = await launch(**settings)
    assert await has_all([before["id"]])

    turn = await run_turn(old, tool_call(WRITE, {"n": 1}), conversation="chat")
    await eventually(lambda: has_all([turn["calls"][0]["id"], before["id"]]))
    assert sum(each["completed"] for each in (await today.get("admin/overview", ADMIN))["history"]) == 2

    last = await old.call(WRITE, {"text": "x" * 50_000}, COLLEAGUE)
    assert (await today.send("DELETE", "admin/users/colleague@example.com", ADMIN)).json()["calls"] == 1
    assert "xxx" not in json.dumps(await today.get(f"calls/{last['id']}", COLLEAGUE))
    assert [item async for item in today.gateway.store.scan("values/")] == []


async def test_an_old_instance_whose_first_call_follows_the_first_survey_is_erased(launch, settings, old):
    assert await old.tools()
    today = await launch(**settings)
    assert (await today.get("calls"))["calls"] == []
    call = await old.call(WRITE, {"text": "private" * 10_000})
    erased = (await today.send("DELETE", "admin/users/seller@example.com", ADMIN)).json()["calls"]
    is_readable = "private" in json.dumps(await today.get(f"calls/{call['id']}"))
    values = len([item async for item in today.gateway.store.scan("values/")])
    assert (erased, is_readable, values) == (1, False, 0)


async def test_an_idempotent_call_that_an_old_instance_cancelled_in_mid_send_needs_nobody(
    launch, server, settings, old
):
    async def cancel_in_mid_send(tool):
        runs, call = len(server.runs), await old.call(tool, wait_seconds=0)
        await eventually(lambda: len(server.runs) > runs)
        (await old.send("DELETE", f"calls/{call['id']}")).raise_for_status()
        assert (await old.get(f"admin/calls/{call['id']}", ADMIN))["in_doubt"]
        return call["id"]

    async def found(**query):
        return [each["id"] for each in (await today.get("admin/calls", ADMIN, **query))["calls"]]

    async def has_counted_all():
        overview = await today.get("admin/overview", ADMIN)
        return sum(each["cancelled"] + each["in_doubt"] for each in overview["history"]) == 3 and overview

    server.on["tools/call"] = do.run_and_hang
    before, write = await cancel_in_mid_send(IDEMPOTENT), await cancel_in_mid_send(WRITE)
    today = await launch(**settings)
    assert await found(in_doubt=True) == [write]
    beside = await cancel_in_mid_send(IDEMPOTENT)
    await today.gateway.surveys.keep_up(at_once=True)
    in_doubt = (await eventually(has_counted_all))["in_doubt"]
    assert (in_doubt["count"], await found(in_doubt=True)) == (1, [write])
    assert await found(outcome="cancelled") == [beside, before]
    page = await today.get(f"admin/calls/{before}", ADMIN)
    assert (page["outcome"], page["in_doubt"]) == ("cancelled", False)
    assert "doubt" not in json.dumps(page["events"])
