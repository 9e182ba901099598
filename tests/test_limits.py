"""Each limit, just under and just over, against a gateway whose memory is capped."""

import gzip
import json
import resource
import zlib

import psutil
import pytest
from aiohttp import web

from shared.api import limits
from shared.registry import check_entries

from .functions.test_bad_input import nested, of_size
from .support import scripted as do
from .support.harness import ADMIN, Api
from .support.processes import gateway_process, in_thread
from .support.scripted import READ, tool
from .turns.test_turns import post

SPARE_BYTES = 400 * 2**20

pytestmark = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="Only Linux can cap another process's memory.")


@pytest.fixture
async def gateway(server, stack):
    process = await in_thread(
        stack, gateway_process(env={"MCP_SERVERS": json.dumps([server.entry()]), "MALLOC_ARENA_MAX": "1"})
    )
    api = await stack.enter_async_context(Api(process.url))
    await api.call(do.WRITE)  # So that its threads have been made.
    cap = psutil.Process(process.popen.pid).memory_info().data + SPARE_BYTES
    resource.prlimit(process.popen.pid, resource.RLIMIT_DATA, (cap, cap))
    return api


def answer_of(size):
    """One whose result has exactly that many bytes."""
    return b'{"jsonrpc":"2.0","id":$ID,"result":{"text":"' + b"x" * (size - 11) + b'"}}'


def gzipped(data, content_type):
    async def answer(seen):
        filled = data.replace(b"$ID", str(seen.message["id"]).encode())
        return web.Response(
            body=gzip.compress(filled, 1), headers={"Content-Type": content_type, "Content-Encoding": "gzip"}
        )

    return answer


async def test_requests(gateway):
    sizes = (of_size(limits.MAX_REQUEST_BYTES), of_size(limits.MAX_REQUEST_BYTES + 1), nested(64), nested(65))
    assert [(await gateway.send("POST", "calls", content=body)).status_code for body in sizes] == [200, 413, 200, 400]
    assert [(await post(gateway, *[READ] * count)).status_code for count in (64, 65)] == [200, 413]


async def test_results_plain_streamed_and_compressed(gateway, server):
    for size, code in ((limits.MAX_RESULT_BYTES, None), (limits.MAX_RESULT_BYTES + 300, "result_too_large")):
        for data, kind in (
            (answer_of(size), "application/json"),
            (b"data: " + answer_of(size) + b"\n\n", "text/event-stream"),
        ):
            for answer in (do.body(data, kind), gzipped(data, kind)):
                server.script.append(answer)
                assert ((await gateway.call(READ))["error"] or {}).get("code") == code
    server.script.append(do.body(answer_of(limits.MAX_RESULT_BYTES)))
    assert (await gateway.call(do.WRITE))["status"] == "completed"


async def test_a_gigabyte_that_is_a_megabyte_when_compressed(gateway, server):
    packer = zlib.compressobj(wbits=31)
    head = packer.compress(b" " * 2**20) + packer.flush(zlib.Z_FULL_FLUSH)
    megabyte = packer.compress(b" " * 2**20) + packer.flush(zlib.Z_FULL_FLUSH)
    for kind in ("application/json", "text/event-stream"):
        server.script.append(do.body(head + megabyte * 1024, kind, **{"Content-Encoding": "gzip"}))
        assert (await gateway.call(READ))["error"]["code"] == "result_too_large"


async def test_tools_and_pages(gateway, server):
    async def page(seen):
        number = int(seen.params.get("cursor", 0))
        tools = [tool(f"t{n}") for n in range(number, count, pages)]
        return seen.reply({"tools": tools, "nextCursor": str(number + 1) if number + 1 < pages else None})

    server.on["tools/list"] = page
    for count, pages, limit in ((2000, 100, None), (2001, 100, "2000 tools"), (2000, 101, "100 pages")):  # noqa: B007
        state = (await gateway.send("POST", "admin/refresh", ADMIN)).json()
        assert limit in state["problems"][0] if limit else (state["tools"], state["problems"]) == (2000, [])


def test_servers():
    registry = check_entries([{"Name": f"s{n}", "Url": "https://example.com"} for n in range(501)], "dev")
    assert (len(registry.entries), [(each.name, "500 servers" in each.reason) for each in registry.rejected]) == (
        500,
        [("s500", True)],
    )
