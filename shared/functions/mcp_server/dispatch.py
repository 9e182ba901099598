"""One JSON-RPC request, already parsed, through the SDK's checks and its dispatch.

The SDK's own HTTP handler would parse the body again, and write the result in one go. Its runner is the hook under it.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server.connection import Connection
from mcp.server.runner import ServerRunner
from mcp.shared.exceptions import NoBackChannelError
from mcp.shared.inbound import ERROR_CODE_HTTP_STATUS, InboundLadderRejection, classify_inbound_request
from mcp.shared.message import ServerMessageMetadata
from mcp.shared.transport_context import TransportContext
from mcp_types.methods import validate_client_request
from pydantic import ValidationError

from ...jsontext import Object
from ...telemetry import log_unexpected
from ..http import Reply
from .invocation import Invocation
from .server import SERVER

_TRANSPORT = TransportContext(kind="streamable-http", can_send_request=False)


@dataclass(slots=True)
class _BufferedContext:
    """The SDK's `DispatchContext`, for a host that sends nothing until the function has returned."""

    request_id: types.RequestId
    message_metadata: ServerMessageMetadata
    cancel_requested: anyio.Event = field(default_factory=anyio.Event)
    transport: TransportContext = field(default_factory=lambda: _TRANSPORT)
    can_send_request: bool = False

    async def send_raw_request(self, method: str, params: Any, opts: Any = None) -> Object:
        raise NoBackChannelError(method)

    async def notify(self, method: str, params: Any, opts: Any = None) -> None:
        raise NoBackChannelError(method)

    async def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        raise NoBackChannelError("notifications/progress")


async def dispatch(invocation: Invocation, message: Object) -> Reply:
    """The JSON-RPC response, and the HTTP status that goes with it. Before 2026 that is always 200."""
    id, method, params = message["id"], message["method"], message.get("params")
    if invocation.is_modern:
        name_param = declared.name_param if (declared := SERVER.get_method(method)) else None
        checked = classify_inbound_request(message, headers=invocation.request.headers, name_param=name_param)
        if isinstance(checked, InboundLadderRejection):
            return error_reply(id, checked.code, checked.message, checked.data)
    # Only `initialize` leaves anything in its connection.
    runner = _new_runner(invocation.version) if method == "initialize" else _shared_runner(invocation.version)
    context = _BufferedContext(id, ServerMessageMetadata(request_context=invocation))
    try:
        result = await runner.on_request(context, method, params)
        return Reply({"jsonrpc": "2.0", "id": id, "result": result})
    except MCPError as error:
        reply = error_reply(id, error.code, error.message, error.data)
    except ValidationError:
        reply = error_reply(id, types.INVALID_PARAMS, "Invalid request parameters")
    except Exception as error:  # noqa: BLE001
        log_unexpected(error)
        reply = error_reply(id, types.INTERNAL_ERROR, "The gateway failed.")
    is_about_params = reply.body["error"]["code"] == types.INVALID_PARAMS
    if not invocation.is_modern or (is_about_params and _has_valid_meta(invocation.version, params)):
        reply.status = 200
    return reply


def _new_runner(version: str) -> ServerRunner[None]:
    return ServerRunner(SERVER, Connection.from_envelope(version, None, None), None)


_shared_runner = lru_cache(maxsize=8)(_new_runner)


def error_reply(id: types.RequestId | None, code: int, message: str, data: Any = None, status: int = 0) -> Reply:
    error = {"code": code, "message": message} | ({} if data is None else {"data": data})
    return Reply({"jsonrpc": "2.0", "id": id, "error": error}, status or ERROR_CODE_HTTP_STATUS.get(code, 200))


def _has_valid_meta(version: str, params: Object | None) -> bool:
    """If it has, the request is well formed, and a wrong parameter is no 400. Discovery takes `_meta` alone."""
    try:
        validate_client_request("server/discover", version, params)
    except ValidationError:
        return False
    return True
