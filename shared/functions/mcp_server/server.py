"""The SDK's server, built once. It checks each request and frames each answer; the gateway supplies what is inside."""

from collections.abc import Awaitable, Callable
from typing import Any

import mcp_types as types
from mcp import MCPError, Method
from mcp.server.context import CallNext
from mcp.server.lowlevel import Server

from ... import __version__, jsontext
from ...jsontext import Object
from ..http import audit_refusal
from . import tasks, tools
from .invocation import Context, Invocation, invocation_of
from .results import refusal_result


def _whole(handler: Callable[[Invocation, Context, Any], Awaitable[Object]], empty: Any) -> Any:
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
            if context.method != "tools/call" or (problem.code == "unknown_tool" and not invocation.options.errors):
                code = types.INTERNAL_ERROR if problem.status >= 500 else types.INVALID_PARAMS
                raise MCPError(code, problem.detail) from None
            invocation.result = refusal_result(problem, invocation.options)
        return empty

    return handle


async def _fill_in(ctx: Context, call_next: CallNext) -> Any:
    frame: Any = await call_next(ctx)
    result = invocation_of(ctx).result
    if result is None:
        return frame
    stamps = {key: value for key, value in frame.items() if key in ("resultType", "ttlMs", "cacheScope")}
    theirs = result.get("_meta")
    meta = (theirs if isinstance(theirs, dict) else {}) | frame.get("_meta", {})
    framed = stamps | result | ({"_meta": meta} if meta else {})
    if jsontext.is_small(framed):
        return framed
    invocation_of(ctx).large_result = framed
    return frame


SERVER: Server[Any] = Server(
    "salescoach-tool-gateway",
    version=__version__,
    get_tool_input_schema=lambda name: None,  # It cannot say who is asking, so `tools.call` checks the headers itself.
    on_list_tools=_whole(tools.list_page, types.ListToolsResult(tools=[], cache_scope="private", ttl_ms=5000)),
    on_call_tool=_whole(tools.call, types.CallToolResult(content=[])),
)
SERVER.middleware[:] = [_fill_in]  # In place of the SDK's tracing: the gateway has its own.
SERVER.extensions[tasks.EXTENSION] = {}
for _name, _handler in tasks.METHODS.items():
    SERVER.add_method(
        Method(_name, tasks.TaskParams, types.Result, name_param="taskId"), _whole(_handler, types.Result())
    )
