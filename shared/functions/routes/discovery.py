"""Which tools and servers the caller has."""

import hashlib

from ... import jsontext
from ...api import Omitted, ServerList, ToolList, ToolsQuery
from ...catalog import Tool
from ..http import Reply, Request, route


@route("GET", "api/v1/tools", {200: ToolList, 304: None})
async def list_tools(request: Request, query: ToolsQuery) -> Reply:
    """The tools that the caller may use."""
    view = await request.gateway.catalog.view(request.caller, query.server.split(",") if query.server else None)
    tools = view.tools()
    omitted = view.omitted() + [Omitted(tool.name, "past the limit") for tool in tools[query.limit or len(tools) :]]
    body = b'{"tools":[%b],"unavailable":%b,"omitted":%b}' % (
        b",".join(tool.derived(_encoded) for tool in tools[: query.limit]),
        jsontext.dumps(view.unavailable()),
        jsontext.dumps(omitted),
    )
    etag = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
    headers = {"ETag": etag, "Cache-Control": "private, no-cache"}
    return Reply(b"", 304, headers) if etag in request.headers.get("if-none-match", "") else Reply(body, 200, headers)


def _encoded(tool: Tool) -> bytes:
    added = {"name": tool.name, "server": tool.entry.id, "effect": tool.effect, "effect_source": tool.effect_source}
    return jsontext.dumps(tool.definition | added)


@route("GET", "api/v1/servers", {200: ServerList})
async def list_servers(request: Request) -> ServerList:
    """The servers that the caller may see, and how each is doing."""
    return ServerList((await request.gateway.catalog.view(request.caller)).statuses())
