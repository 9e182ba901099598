"""A turn's answer carries only so much, and loses nothing by it."""

import asyncio
import re

import pytest

from shared.turns import view

from ..support import scripted as do
from ..support.model_calls import run_turn, tool_call
from ..support.scripted import IDEMPOTENT, READ, WRITE

TEXT = "".join(f"{n:09} " for n in range(100_000))
RESULT = {"content": [{"type": "text", "text": TEXT}]}


@pytest.mark.parametrize("name", [READ, WRITE])
async def test_results_past_a_turns_limit_are_shortened_and_can_still_be_read(gateway, server, monkeypatch, name):
    monkeypatch.setattr(view, "MAX_TURN_RESULT_BYTES", 2.5 * len(TEXT))
    server.on["tools/call"] = do.result(RESULT)
    turn = await run_turn(gateway, *(tool_call(name, call_id=str(n)) for n in range(5)))
    assert [call["result"] == RESULT for call in turn["calls"]] == [True, True, False, False, False]
    assert turn["calls"][4]["result"]["_meta"] == {"tool-gateway/shortened": True}
    handle = re.search(r'handle "(\w+)"', turn["messages"][4]["content"])[1]
    read = await run_turn(gateway, tool_call("gateway__read_result", {"handle": handle}), max_result_chars=len(TEXT))
    assert read["messages"][0]["content"] == TEXT


@pytest.mark.parametrize("name", [READ, WRITE])
async def test_many_pages_of_one_result_share_their_reading_of_it(launch, server, store, name):
    gateway = await launch(server.entry(), parts={"store": store})
    server.on["tools/call"] = do.result({"content": [{"type": "text", "text": TEXT * 8}]})
    (call,) = (await run_turn(gateway, tool_call(name)))["calls"]
    store.reads.clear()
    pages = (tool_call("gateway__read_result", {"handle": call["id"], "offset": 10 * n}, str(n)) for n in range(64))
    turn = await run_turn(gateway, *pages)
    assert [message["content"][:9] for message in turn["messages"]] == [f"{n:09}" for n in range(64)]
    assert sum(count for key, count in store.reads.items() if key.startswith("values/")) < 16


async def test_a_turn_that_reads_a_held_call_and_a_large_result_does_not_wait_for_its_own_memory(launch, server):
    gateway = await launch(server.entry(Tools={IDEMPOTENT: {"Approval": "user"}}))
    held = await gateway.call(IDEMPOTENT, {"rows": [{"a": 1}] * 250_000})
    server.script.append(do.result({"content": [], "structuredContent": {"rows": [{"a": 1}] * 250_000}}))
    ended = await gateway.call(WRITE)
    reads = [tool_call("gateway__read_result", {"handle": each["id"]}, each["id"]) for each in (held, ended)]
    for read in reads:
        assert (await run_turn(gateway, read))["status"] == "completed"
    assert (await asyncio.wait_for(run_turn(gateway, *reads), 10))["status"] == "completed"
