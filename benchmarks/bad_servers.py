"""MCP servers that are slow, silent or huge, on one port. Large bodies are built once, so that they cost little CPU.

The argument is the port. A server's path is `/<kind of listing>/<its name>`, and a tool's name says how it answers.
`GET /` gives the number of listings that have been asked for.
"""

import asyncio
import itertools
import json
import struct
import sys
import zlib
from contextlib import suppress
from functools import cache

from aiohttp import web

from . import fleet

LARGE_BYTES = 15 * 2**20
_CACHEABLE = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
_DONE = {"resultType": "complete", "content": [{"type": "text", "text": "done"}]}
_MARK = "@@"  # Stands for what makes each server's, page's or refresh's definitions its own.


def encoded(value):
    return json.dumps(value, separators=(",", ":")).encode()


def realistic(number):
    """About 1.3 KB, and no two have the same schema."""
    name = fleet.tool_name(number)
    subject = f"{name.split('_')[1]} of kind {number} in {_MARK}"

    def field(kind, description, **more):
        return {"type": kind, "description": description, **more}

    period = {edge: field("string", f"The period's {edge}.", format="date") for edge in ("start", "end")}
    properties = {
        "id": field("string", f"The id of the {subject}.", maxLength=64),
        "owner": field("string", "The address of the person who owns it.", format="email"),
        "stage": field("string", "Only records at this stage.", enum=["new", "qualified", "proposed", "won", "lost"]),
        "fields": field("array", "The fields to return; all by default.", items={"type": "string"}, maxItems=50),
        "period": field("object", "When it was last changed.", properties=period, required=["start"]),
        "limit": field("integer", "The most records to return.", minimum=1, maximum=200, default=25),
        "archived": field("boolean", "Whether to include archived records.", default=False),
    }
    return {
        "name": name,
        "description": f"Look up a {subject} by its id, owner or stage, with its history and the records linked to it. "
        "Results come newest first. Use it before changing a record, to see its current values and who may edit it.",
        "inputSchema": {"type": "object", "properties": properties, "additionalProperties": False},
        "annotations": {"readOnlyHint": True},
    }


def tool(name, *, reads=True, **schema):
    return {"name": name, "inputSchema": {"type": "object", **schema}, "annotations": {"readOnlyHint": reads}}


def recursive_filter():
    def branch(key, value):
        return {"type": "object", "properties": {key: value}, "required": [key], "additionalProperties": False}

    def group(operator):
        properties = {"op": {"const": operator}, "of": {"type": "array", "items": node}}
        return {"type": "object", "properties": properties, "required": ["op", "of"]}

    node = {"$ref": "#/$defs/filter"}
    choices = [*map(group, ("and", "or", "not")), branch("equals", {"type": "string"})]
    return tool("filter", properties={"filter": node}, **{"$defs": {"filter": {"oneOf": choices}}})


def doubled_references():
    chain = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(26)} | {"d26": {"type": "string"}}
    return tool("chain", properties={"value": {"$ref": "#/$defs/d0"}}, **{"$defs": chain})


@cache
def definitions(kind):
    match kind:
        case "plain":
            reads = map(tool, ("hang", "slow", "large", "progress", "blank"))
            tools = [*reads, tool("hang_write", reads=False), tool("write", reads=False)]
        case "filter":
            tools = [recursive_filter()]
        case "chain":
            tools = [doubled_references()]
        case "late":
            tools = list(map(realistic, range(20)))
        case "renaming":
            tools = [fleet.definition(n) | {"name": f"{fleet.tool_name(n)}_v{_MARK}"} for n in range(1000)]
        case "pages":
            tools = [tool(f"t{n}_{_MARK}") | {"description": "word " * (LARGE_BYTES // 1000)} for n in range(200)]
        case _:
            tools = list(map(realistic, range(int(kind))))
    return encoded(tools)


@cache
def large_result():
    row = "2026-01-15,Contoso,Renewal of the support contract,qualified,125000\n"
    return encoded(_DONE | {"content": [{"type": "text", "text": row * (LARGE_BYTES // (len(row) + 1))}]})


def gzipped_progress(token, last):
    """1 MiB on the wire. One block is compressed and then repeated, since compressing it all would take seconds."""
    params = {"progressToken": token, "progress": 1}
    event = b"data: %s\n\n" % encoded({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})
    events, packer, checksum = event * 10_000, zlib.compressobj(wbits=-15), 0
    block = packer.compress(events) + packer.flush(zlib.Z_FULL_FLUSH)
    times = 2**20 // len(block)
    for _ in range(times):
        checksum = zlib.crc32(events, checksum)
    trailer = struct.pack("<II", zlib.crc32(last, checksum), (len(events) * times + len(last)) % 2**32)
    return b"\x1f\x8b\x08\0\0\0\0\0\0\xff" + block * times + packer.compress(last) + packer.flush() + trailer


async def send(request, parts, headers):
    response = web.StreamResponse(headers=headers)
    with suppress(ConnectionError):
        await response.prepare(request)
        for part in parts:
            await response.write(part)
            await asyncio.sleep(0)
    return response


class Servers:
    def __init__(self):
        self.listings = 0

    async def handle(self, request):
        if request.path == "/":
            return web.json_response(self.listings)
        message = json.loads(await request.content.read() or "{}")
        if "id" not in message:
            return web.Response(status=202 if message else 405)
        head, params = b'{"jsonrpc":"2.0","id":%s,"result":' % encoded(message["id"]), message.get("params", {})
        result, stream = [encoded(_DONE)], {"Content-Type": "text/event-stream"}
        match message["method"], params.get("name"):
            case "server/discover", _:
                result = [encoded({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}} | _CACHEABLE)]
            case "tools/list", _:
                result = await self.listing(*request.path.split("/")[1:], int(params.get("cursor", 0)))
            case _, "hang" | "hang_write":
                await asyncio.Event().wait()
            case _, "slow":
                await asyncio.sleep(0.2)
            case _, "large":
                result = [large_result()]
            case _, "blank":
                return await send(request, itertools.repeat(b"\n" * 2**16), stream)
            case _, "progress":
                token = params.get("_meta", {}).get("progressToken", message["id"])
                body = gzipped_progress(token, b"data: %s%s}\n\n" % (head, result[0]))
                return await send(request, [body], stream | {"Content-Encoding": "gzip"})
        parts = [head, *result, b"}"]
        return await send(
            request, parts, {"Content-Type": "application/json", "Content-Length": str(sum(map(len, parts)))}
        )

    async def listing(self, kind, name, page):
        self.listings += 1
        mark = {"renaming": self.listings, "pages": page}.get(kind, name)
        more = {"nextCursor": str(page + 1)} if kind == "pages" and page < 9 else {}
        if kind == "late":
            await asyncio.sleep(3.5)
        tools = definitions(kind).replace(_MARK.encode(), str(mark).encode())
        return [encoded(_CACHEABLE | more)[:-1] + b',"tools":', tools, b"}"]


async def serve(port):
    runner = web.ServerRunner(web.Server(Servers().handle, access_log=None, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=1024).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
