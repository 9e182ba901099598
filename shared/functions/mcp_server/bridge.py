"""From one buffered HTTP request to the SDK's ASGI handler, and back."""

import asyncio
from collections.abc import MutableMapping
from typing import Any

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from mcp_types import INVALID_REQUEST, PARSE_ERROR

from ... import jsontext
from ...api.calls import McpQuery
from ...api.limits import MAX_REQUEST_BYTES, SMALL_VALUE_BYTES
from ...errors import Problem
from ..http import Reply, Request, read_body
from .invocation import Invocation
from .server import SERVER

# The route has checked Host and Origin, by the rule that the rest of the gateway uses.
_SECURITY = TransportSecuritySettings(enable_dns_rebinding_protection=False)


async def serve(request: Request, options: McpQuery) -> Reply:
    invocation = Invocation(request, options)
    try:
        shown = await _for_sdk(invocation)
    except Problem as problem:
        error = {"code": INVALID_REQUEST if problem.code == "too_large" else PARSE_ERROR, "message": problem.detail}
        return Reply({"jsonrpc": "2.0", "id": None, "error": error}, problem.status)
    reply, body = Reply(), bytearray()
    incoming: asyncio.Queue[Any] = asyncio.Queue()  # After the body, nothing: the host does not report a disconnect.
    incoming.put_nowait({"type": "http.request", "body": shown})

    async def send(message: MutableMapping[str, Any]) -> None:
        if message["type"] == "http.response.start":
            reply.status = message["status"]
        body.extend(message.get("body", b""))

    headers = [(name.encode(), value.encode(errors="replace")) for name, value in request.headers.items()]
    scope = {
        "type": "http",
        "method": "POST",
        "path": "/mcp",
        "query_string": b"",
        "headers": headers,
        "gateway": invocation,
    }
    # A manager for each request, since its task group may not outlive the invocation that made it.
    manager = StreamableHTTPSessionManager(
        SERVER, json_response=True, stateless=True, security_settings=_SECURITY, max_request_body_size=MAX_REQUEST_BYTES
    )
    async with manager.run():
        await manager.handle_request(scope, incoming.get, send)
    reply.body = bytes(body)
    if invocation.result is not None and "result" in (envelope := jsontext.loads(body)):
        reply.body = jsontext.whole_characters(await jsontext.adumps(envelope | {"result": invocation.result}))
    invocation.arguments = invocation.result = None  # The SDK's cycles outlive the request.
    return reply


async def _for_sdk(invocation: Invocation) -> bytes:
    """The body, once it has passed the gateway's own limits; less large arguments, which the SDK parses in one go."""
    message, body = await read_body(invocation.request), invocation.request.http.get_body()
    if len(body) <= SMALL_VALUE_BYTES:
        return body
    match message:
        case {"method": "tools/call", "params": {"arguments": dict(arguments)} as params}:
            invocation.arguments, params["arguments"] = arguments, {}
    if len(body := await jsontext.adumps(message)) > SMALL_VALUE_BYTES:
        limit = f"{SMALL_VALUE_BYTES // 2**10} KiB"
        raise Problem("too_large", f"The body, apart from a tool's arguments, is over the limit of {limit}.")
    return body
