"""`tools/list` and `tools/call`."""

from dataclasses import replace
from functools import partial

import mcp_types as types
from mcp import MCPError
from mcp.shared.inbound import validate_mcp_param_headers
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from ...api.calls import CallRequest
from ...api.limits import MAX_WAIT_SECONDS
from ...api.requests import validated
from ...auth.caller import traceparent_of
from ...calls import Origin, Prepared
from ...calls.builtins import BUILTINS, CALL_TOOL, READ_RESOURCE, offered
from ...calls.lanes import MIN_INLINE_WAIT_SECONDS
from ...calls.wording import READ_RESULT
from ...catalog import Tool
from ...errors import Problem
from ...jsontext import Object
from ...pacing import paced
from ...store import Stored
from ..http import Request
from . import tasks
from .definitions import published
from .invocation import Context, Invocation
from .results import result_of

PAGE_SIZE = 500
TASK_AFTER_SECONDS = 1
"""A durable call that takes longer becomes a task, for a client that can follow one."""


async def list_page(invocation: Invocation, context: Context, params: types.PaginatedRequestParams) -> Object:
    request, options = invocation.request, invocation.options
    addresses = await request.gateway.catalog.addresses()
    has_resources = bool(addresses.with_resources(request.caller))
    if options.mode == "search":
        return {"tools": offered(has_resources=has_resources)}
    tools = (await request.gateway.catalog.view(request.caller)).tools()
    # A cursor is the name of the page's first tool, so a change in between repeats and skips nothing.
    start = (
        next((index for index, tool in enumerate(tools) if tool.name == params.cursor), None) if params.cursor else 0
    )
    if start is None:
        raise Problem("invalid_request", "The cursor is not valid, or the tools have changed. List them again.")
    modern, end = context.protocol_version in MODERN_PROTOCOL_VERSIONS, start + PAGE_SIZE
    page = [
        addresses.public_definition(tool.entry.id, tool.derived(published, modern, options.rewords))
        async for tool in paced(tools[start:end], "definitions")
    ]
    if end < len(tools):
        return {"tools": page, "nextCursor": tools[end].name}
    return {"tools": [*page, BUILTINS[READ_RESULT], *([BUILTINS[READ_RESOURCE]] if has_resources else [])]}


async def call(invocation: Invocation, context: Context, params: types.CallToolRequestParams) -> Object:
    request, options = invocation.request, invocation.options
    gateway, caller = request.gateway, request.caller
    if traceparent := traceparent_of({"traceparent": str((context.meta or {}).get("traceparent"))}):
        caller = replace(caller, traceparent=traceparent)  # MCP clients send it there, and not as a header.
    modern, takes_tasks = context.protocol_version in MODERN_PROTOCOL_VERSIONS, tasks.is_declared(context)
    wait: float = MIN_INLINE_WAIT_SECONDS if takes_tasks else MAX_WAIT_SECONDS
    wait = wait if options.wait_seconds is None else min(wait, options.wait_seconds)
    limits = {"wait_seconds": wait, "max_result_chars": options.max_result_chars}
    asked = validated(CallRequest, {"tool": params.name, "arguments": params.arguments, **limits})
    check = partial(_check_modern_call, request, context) if modern and asked.tool != CALL_TOOL else None
    origin = Origin("mcp", request.headers.get("idempotency-key"), adapt=check)
    admitted = await gateway.calls.admit(caller, asked, wait, origin)
    prepared = admitted if isinstance(admitted, Prepared) else None
    made = await gateway.calls.run(
        admitted, min(wait, TASK_AFTER_SECONDS) if takes_tasks and not (prepared and prepared.inline) else wait
    )
    if made.is_open and takes_tasks:
        created_at = gateway.ledger.clock() - made.duration_ms / 1000
        return {"resultType": "task", **await tasks.describe(invocation, made, created_at)}
    # That error invites the client to try again, which only a read can bear: a handler may raise it after writing.
    needed = made.error.required_capabilities if made.error and prepared and prepared.tool.effect == "read" else None
    if made.error and needed and modern and not all(tasks.declares(context, name) for name in needed):
        raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, made.error.message, {"requiredCapabilities": needed})
    is_twin = isinstance(admitted, Stored) and not origin.key and not admitted.value.is_open
    return await result_of(
        invocation, made, context.protocol_version, is_twin=is_twin, is_checked=asked.tool != CALL_TOOL
    )


def _check_modern_call(request: Request, context: Context, tool: Tool, arguments: Object) -> Object:
    """What a tool's definition asks of the request itself."""
    if tool.definition.get("execution") == {"taskSupport": "required"}:
        tasks.require_declared(context)
    schema = tool.mirrored_schema
    if schema and (rejection := validate_mcp_param_headers(schema, arguments, request.headers)):
        raise MCPError(rejection.code, rejection.message)
    return arguments
