"""The `requestState` by which a 2026 client's retry finds the call that asked.

The SDK's `RequestStateBoundary` has one key for a whole process, and does not see large arguments.
"""

import mcp_types as types
from mcp import MCPError

from ... import jsontext
from ..http import Request
from . import tokens


async def issue(request: Request, params: types.CallToolRequestParams, call_id: str) -> str:
    """Seal a `requestState` for this call.

    It lasts as long as a finished call is kept. The question has an expiry of its own.
    """
    expires_at = request.gateway.ledger.clock() + request.gateway.settings.retention_hours * 3600
    return tokens.seal(request, "request-state", [call_id, await _digest(params), expires_at])


async def call_id_in(request: Request, params: types.CallToolRequestParams) -> str:
    if state := tokens.unseal(request, "request-state", params.request_state or ""):
        call_id, digest, expires_at = state
        if request.gateway.ledger.clock() < expires_at and digest == await _digest(params):
            return str(call_id)
    message = "The requestState has expired, or is not of this user and this request."
    raise MCPError(types.INVALID_PARAMS, message, {"reason": "invalid_request_state"})


async def _digest(params: types.CallToolRequestParams) -> str:
    return await jsontext.avalue_digest(params.name, params.arguments or {})
