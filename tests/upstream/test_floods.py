"""Servers and callers that send a great deal: how much is read, and how much of it in one pass of the loop."""

import asyncio
import gzip
import json

import pydantic_core
import pytest
from aiohttp import web

from shared import memory
from shared.upstream.sse import EventParser

from ..functions.test_mcp import rpc
from ..support import scripted as do
from ..support.harness import ADMIN, eventually
from ..support.passes import Passes
from ..support.scripted import READ, WRITE, tool

STREAM = "text/event-stream"
MIB = 2**20
PROGRESS = do.event({"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progress": 1}})
ROWS = {"rows": [{"id": n, "note": None} for n in range(30_000)]}


@pytest.mark.parametrize("noise", [PROGRESS, b"\n", b":\r\n"], ids=["progress", "blank lines", "comments"])
async def test_a_busy_stream_takes_a_small_part_of_each_pass(gateway, server, monkeypatch, noise):
    async def answer(seen):
        data = noise * (MIB // 2 // len(noise)) + do.event(seen.envelope(seen.run()))
        return web.Response(body=gzip.compress(data), headers={"Content-Type": STREAM, "Content-Encoding": "gzip"})

    def counted(parser, chunk):
        passes.add(len(chunk))
        return feed(parser, chunk)

    feed = EventParser.feed
    monkeypatch.setattr(EventParser, "feed", counted)
    server.script.append(answer)
    with Passes() as passes:
        assert (await gateway.call(READ))["status"] == "completed"
    assert passes.most <= (2**17 if noise == b"\n" else 2**12)


async def test_a_long_line_in_tiny_chunks_is_read_whole(gateway, server):
    async def answer(seen):
        stream, data = await seen.stream(), do.event(seen.envelope({"text": "x" * 300_000}))
        seen.request.transport.write(b"".join(b"1\r\n%c\r\n" % byte for byte in data))
        return stream

    server.script.append(answer)
    assert (await gateway.call(READ))["result"] == {"text": "x" * 300_000}


async def test_a_write_whose_stream_passes_the_limit_across_resumes_may_have_run(scripted, launch):
    async def flood(seen):
        stream = await seen.stream()
        await stream.write(f"id: {len(server.seen)}\n\n".encode())
        for _ in range(25 * 16):
            await stream.write(b":" + b"x" * 2**16 + b"\n")
        return stream

    server = await scripted(legacy=True)
    server.script.append(flood)
    server.on["GET"] = flood
    call = await (await launch(server.entry(TimeoutSeconds=8))).call(WRITE)
    assert "limit of 64 MiB" in call["error"]["message"]
    assert call["error"]["may_have_run"]
    assert len(server.requests("GET")) == 2
    assert len(server.requests()) == 1


async def test_endless_pings_are_not_answered_for_ever(gateway, server, monkeypatch):
    monkeypatch.setattr("shared.upstream.exchange._REPLY_BYTES", MIB)
    server.script.append(do.body(do.event({"jsonrpc": "2.0", "id": "p", "method": "ping"}) * 1000, STREAM))
    assert (await gateway.call(READ))["error"]["code"] == "result_too_large"
    assert len(server.requests(None)) < 128


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_listing_is_read_only_up_to_its_limit_over_all_pages(gateway, server, streamed):
    async def page(seen):
        number = int(seen.params.get("cursor", 0))
        result = {"tools": [tool(f"t{number}")], "padding": "x" * 3 * MIB, "nextCursor": str(min(number + 1, 9))}
        if streamed:
            return web.Response(body=do.event(seen.envelope(result)), content_type=STREAM)
        return seen.reply(result)

    await gateway.tools()
    server.on["tools/list"] = page
    server.seen.clear()
    problems = (await gateway.send("POST", "admin/refresh", ADMIN)).json()["problems"]
    assert "limit of 8 MiB" in str(problems)
    assert len(server.requests("tools/list")) == 3


async def test_a_secret_is_not_shown_in_part_where_a_long_error_is_cut(launch, server):
    secret = "Zq" * 1500
    gateway = await launch(server.entry(Headers={"X-Key": secret}))
    server.script.append(do.rpc_error(-32603, secret * 100))
    message = (await gateway.call(WRITE))["error"]["message"]
    assert "error -32603" in message
    assert "Zq" not in message


@pytest.mark.parametrize("kind", ["application/json", STREAM])
async def test_a_large_answer_waits_for_memory_and_a_small_one_does_not(gateway, server, kind):
    budget = memory._budget().bytes
    budget.take("others", memory.MEMORY_BUDGET_BYTES)
    data = b'{"jsonrpc":"2.0","id":$ID,"result":{"text":"%s"}}' % (b"x" * MIB)
    server.script.append(do.body(b"data: %s\n\n" % data if kind == STREAM else data, kind))
    large = asyncio.create_task(gateway.call(READ))
    await eventually(lambda: budget._waiting or large.done())
    assert (await gateway.call(READ, {"small": True}))["status"] == "completed"
    assert not large.done()
    budget.release("others", memory.MEMORY_BUDGET_BYTES)
    assert (await large)["status"] == "completed"
    assert not budget._held


async def test_large_arguments_and_results_cross_the_wire_in_slices(gateway, server, monkeypatch):
    await gateway.tools()
    server.script.append(do.result(ROWS))
    with Passes() as passes:
        passes.watch_json(monkeypatch)
        assert (await gateway.call(READ, ROWS))["result"] == ROWS
    assert server.runs[0].params["arguments"] == ROWS
    assert passes.most < 150_000


@pytest.mark.parametrize("modern", [False, True])
async def test_the_sdk_is_shown_neither_large_arguments_nor_a_large_result(gateway, server, monkeypatch, modern):
    def parsing(body, **options):
        parsed.append(len(body))
        return from_json(body, **options)

    parsed, from_json = [], pydantic_core.from_json
    monkeypatch.setattr(pydantic_core, "from_json", parsing)
    server.script.append(do.result({"content": [], "structuredContent": ROWS}))
    with Passes() as passes:
        passes.watch_json(monkeypatch)
        result = await rpc(gateway, "tools/call", modern=modern, name=f"things__{READ}", arguments=ROWS)
    assert result["structuredContent"] == ROWS
    assert server.runs[0].params["arguments"] == ROWS
    assert parsed == []
    assert passes.work.total() > 3 * len(json.dumps(ROWS))  # All four crossings were the gateway's own.
    assert passes.most < 150_000


async def test_an_mcp_request_that_is_large_apart_from_its_arguments_is_refused(gateway):
    assert "limit of 256 KiB" in (await rpc(gateway, "tools/list", padding=ROWS))["message"]


async def test_thousands_of_wrong_fields_are_counted_and_not_listed(gateway):
    fields = {f"x{n}": 1 for n in range(2000)}
    assert "2002 fields" in (await gateway.post_call(READ, **fields)).json()["detail"]
    assert "2000 wrong or unknown fields" in (await gateway.post_call(READ, headers=fields)).json()["detail"]
