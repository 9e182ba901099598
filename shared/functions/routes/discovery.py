"""Which tools and servers the caller has."""

import hashlib

from ... import jsontext
from ...api.discovery import Me, ServerList, ToolList, ToolsQuery
from ...catalog.names import RUN_SCRIPT
from ...catalog.search import DEFAULT_RESULTS
from ...pacing import paced
from ...turns.definitions import encode_script_tool, encode_tools
from ..http import Reply, Request, route


@route("GET", "api/v1/tools", {200: ToolList, 304: None}, headers=("if-none-match",))
async def list_tools(request: Request, query: ToolsQuery) -> Reply:
    """The tools that the caller may use."""
    gateway = request.gateway
    view = await gateway.catalog.view(request.caller, query.server.split(",") if query.server else None)
    view = view if query.format == "mcp" else view.for_model()
    tools = await gateway.search.rank(view, query.q, query.limit or DEFAULT_RESULTS) if query.q else view.tools()
    has_resources = any("resources" in server.entry.mcp_relay for server in view.servers)
    definitions, left_out = encode_tools(tools, query, has_resources=has_resources, can_undo=view.can_undo())
    encoded = {name: each async for name, each in paced(definitions, "definitions")}
    if query.scripts:
        encoded[RUN_SCRIPT] = await encode_script_tool(tools[: len(tools) - len(left_out)], query)
    body = b'{"tools":[%b],"unavailable":%b,"omitted":%b,"instructions":%b,"chars":%b}' % (
        b",".join(encoded.values()),
        jsontext.dumps(view.unavailable(await gateway.health.recent_outages())),
        jsontext.dumps(view.omitted() + left_out),
        await jsontext.adumps(view.instructions()),
        jsontext.dumps({name: jsontext.chars_of(each) for name, each in encoded.items()}),
    )
    etag = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
    headers = {"ETag": etag, "Cache-Control": "private, no-cache"}
    return Reply(b"", 304, headers) if etag in request.headers.get("if-none-match", "") else Reply(body, 200, headers)


@route("GET", "api/v1/servers", {200: ServerList})
async def list_servers(request: Request) -> ServerList:
    """The servers that the caller may see, and how each is doing."""
    await request.gateway.lookout.look(request.caller)
    view = await request.gateway.catalog.view(request.caller)
    return ServerList(view.statuses(await request.gateway.health.outages()))


@route("GET", "api/v1/me", {200: Me})
async def get_caller(request: Request) -> Me:
    """Who the gateway takes the caller to be."""
    caller = request.caller
    return Me(caller.email, sorted(caller.roles), caller.workspace, caller.is_admin, caller.region, caller.manager)
