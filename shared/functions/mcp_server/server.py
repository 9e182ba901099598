"""The SDK's server, built once. It checks each request and frames each answer; the gateway supplies what is inside."""

from itertools import accumulate
from typing import Any

import mcp_types as types
from mcp import MCPError, Method
from mcp.server.context import CallNext
from mcp.server.lowlevel import Server
from mcp_types.methods import validate_client_request

from ... import __version__
from ...api.limits import MAX_INSTRUCTION_CHARS
from ...jsontext import Object
from ...relay import PROMPTS, RESOURCES, TEMPLATES
from ..http import Request, audit_refusal
from . import relay, tasks, tools
from .invocation import Context, Handler, invocation_of
from .results import refusal_result

_MAX_CHARS = 4 * MAX_INSTRUCTION_CHARS
_UNCACHED: Object = {"cache_scope": "private", "ttl_ms": 0}


def _whole(handler: Handler, empty: Any) -> Any:
    """The SDK's result types drop the fields that they do not know. So it is given an empty result to frame, and
    `_fill_in` puts the real one inside that frame."""

    async def handle(context: Context, params: Any) -> Any:
        invocation = invocation_of(context)
        if invocation.arguments is not None:
            params = params.model_copy(update={"arguments": invocation.arguments})
        try:
            invocation.result = await handler(invocation, context, params)
        except MCPError:
            raise
        except Exception as error:  # noqa: BLE001
            problem = audit_refusal(invocation.request.caller, "serve_mcp", error)
            # A retry's call has started already, so "the tool did not run" would be false.
            is_new_call = context.method == "tools/call" and not tools.is_retry(invocation, params)
            if not is_new_call or (problem.code == "unknown_tool" and not invocation.options.errors):
                code = types.INTERNAL_ERROR if problem.status >= 500 else types.INVALID_PARAMS
                raise MCPError(code, problem.detail) from None
            invocation.result = refusal_result(problem, invocation.options)
        return empty

    return handle


_call_tool = _whole(tools.call, types.CallToolResult(content=[]))


async def _frame_of_call(ctx: Context) -> Object:
    """The SDK's checks of the request, without its costly checks of an empty result."""
    validate_client_request(ctx.method, ctx.protocol_version, ctx.params)
    await _call_tool(ctx, types.CallToolRequestParams.model_validate(ctx.params, by_name=False))
    if not invocation_of(ctx).is_modern:
        return {}
    return {"resultType": "complete", "_meta": {types.SERVER_INFO_META_KEY: _SERVER_INFO}}


async def _fill_in(ctx: Context, call_next: CallNext) -> Any:
    await relay.refuse_if_lacking(ctx, invocation_of(ctx).request)
    frame: Any = await (_frame_of_call(ctx) if ctx.method == "tools/call" else call_next(ctx))
    result = invocation_of(ctx).result
    if ctx.method in ("initialize", "server/discover"):
        lacking = await relay.capabilities_lacking(request := invocation_of(ctx).request)
        capabilities = {name: value for name, value in frame["capabilities"].items() if name not in lacking}
        return frame | {"capabilities": capabilities} | await _instructions(request)
    if result is None:
        return frame
    stamps = {key: value for key, value in frame.items() if key in ("resultType", "ttlMs", "cacheScope")}
    theirs = result.get("_meta")
    meta = (theirs if isinstance(theirs, dict) else {}) | frame.get("_meta", {})
    return stamps | result | ({"_meta": meta} if meta else {})


async def _instructions(request: Request) -> Object:
    """Those of the caller's servers, in the registry's order, for as many as there is room for."""
    servers = [server for server in (await request.gateway.catalog.view(request.caller)).servers if server.instructions]
    parts = [f"# {server.entry.name}\n\n{server.instructions}" for server in servers]
    text = "\n\n".join(part for part, end in zip(parts, accumulate(map(len, parts)), strict=True) if end <= _MAX_CHARS)
    return {"instructions": text} if text else {}


SERVER: Server[Any] = Server(
    "salescoach-tool-gateway",
    version=__version__,
    on_list_tools=_whole(tools.list_page, types.ListToolsResult(tools=[], cache_scope="private", ttl_ms=5000)),
    on_call_tool=_call_tool,
    on_list_resources=_whole(relay.list_of(RESOURCES), types.ListResourcesResult(resources=[], **_UNCACHED)),
    on_list_resource_templates=_whole(
        relay.list_of(TEMPLATES), types.ListResourceTemplatesResult(resource_templates=[], **_UNCACHED)
    ),
    on_read_resource=_whole(relay.read, types.ReadResourceResult(contents=[], **_UNCACHED)),
    on_list_prompts=_whole(relay.list_of(PROMPTS), types.ListPromptsResult(prompts=[], **_UNCACHED)),
    on_get_prompt=_whole(relay.get_prompt, types.GetPromptResult(messages=[])),
    on_completion=_whole(relay.complete, types.CompleteResult(completion=types.Completion(values=[]))),
)
_SERVER_INFO = SERVER.server_info_stamp
SERVER.middleware[:] = [_fill_in]  # In place of the SDK's tracing: the gateway has its own.
SERVER.extensions[tasks.EXTENSION] = {}
for _name, (_params, _handler) in tasks.METHODS.items():
    SERVER.add_method(Method(_name, _params, types.Result, name_param="taskId"), _whole(_handler, types.Result()))
