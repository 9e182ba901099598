"""Streamable HTTP on a host that buffers: from one HTTP request to the JSON-RPC message in it, and back."""

from typing import Any

from mcp.shared.inbound import unsupported_protocol_version_rejection
from mcp_types import INVALID_REQUEST, PARSE_ERROR, JSONRPCRequest, jsonrpc_message_adapter
from pydantic import ValidationError

from ... import jsontext
from ...api.calls import McpQuery
from ...api.limits import SMALL_VALUE_BYTES
from ...errors import Problem
from ...jsontext import Object
from ..http import Reply, Request, read_body
from . import sessions, stream
from .dispatch import dispatch, error_reply
from .invocation import Invocation

_JSON = "application/json"


async def serve(request: Request, options: McpQuery) -> Reply:
    invocation = Invocation(request, options)
    reply = await (stream.resume if request.http.method == "GET" else _post)(invocation)
    if not isinstance(reply.body, bytes):
        reply.body = jsontext.whole_characters(await jsontext.adumps(reply.body))
    invocation.arguments = invocation.result = invocation.reply = None  # The SDK's cycles outlive the request.
    return reply


async def _post(invocation: Invocation) -> Reply:
    try:
        message = await _read(invocation)
    except Problem as problem:
        code = INVALID_REQUEST if problem.code == "too_large" else PARSE_ERROR
        return error_reply(None, code, problem.detail, status=problem.status)
    if not invocation.request.headers.get("content-type", "").lower().startswith(_JSON):
        return error_reply(None, INVALID_REQUEST, f"Content-Type must be {_JSON}.")
    if not invocation.accepts(_JSON):
        return error_reply(None, INVALID_REQUEST, f"Accept must allow {_JSON}.", status=406)
    kind = _kind_of(message)
    if kind == "request":
        reply = await dispatch(invocation, message)
        if message["method"] == "initialize" and "result" in reply.body:
            reply.headers["Mcp-Session-Id"] = sessions.issue(invocation.request, message["params"]["capabilities"])
        return invocation.reply or reply
    if kind is None or (kind == "response" and invocation.is_modern):
        id = message.get("id") if isinstance(message, dict) and "method" in message else None
        return error_reply(id if type(id) in (int, str) else None, INVALID_REQUEST, "Send one JSON-RPC message.")
    if invocation.is_modern:
        if refused := unsupported_protocol_version_rejection(invocation.version):
            return error_reply(None, refused.code, refused.message, refused.data)
    elif kind == "response":
        await stream.take_response(invocation, message)
    elif message["method"] == "notifications/cancelled":
        await sessions.cancel(invocation, (message.get("params") or {}).get("requestId"))
    return Reply(status=202)


def _kind_of(message: Any) -> str | None:
    match message:
        case {"jsonrpc": "2.0", "method": "tools/call", "params": dict(), "id": id} if type(id) in (int, str):
            return "request"
    try:
        parsed = jsonrpc_message_adapter.validate_python(message, by_name=False)
    except ValidationError:
        return None
    if isinstance(parsed, JSONRPCRequest):
        return "request"
    if not hasattr(parsed, "method"):
        return "response"
    return None if "id" in message else "notification"  # A request whose id is wrong passes for a notification.


async def _read(invocation: Invocation) -> Object:
    """The message, within the gateway's own limits; less large arguments, which the SDK checks in one go."""
    message: Object = await read_body(invocation.request)
    if len(invocation.request.http.get_body()) > SMALL_VALUE_BYTES:
        match message:
            case {"method": "tools/call", "params": {"arguments": dict(arguments)} as params}:
                invocation.arguments, params["arguments"] = arguments, {}
        if len(await jsontext.adumps(message)) > SMALL_VALUE_BYTES:
            limit = f"{SMALL_VALUE_BYTES // 2**10} KiB"
            raise Problem("too_large", f"The body, apart from a tool's arguments, is over the limit of {limit}.")
    return message
