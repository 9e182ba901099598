"""The tasks extension, which the SDK lacks. A task is a durable call's record, seen by its owner."""

from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from ...api.calls import Call
from ...api.statuses import CANCELLED
from ...calls.record import Record, timestamp
from ...calls.wording import explain_failure
from ...errors import Problem
from ...jsontext import Object
from ...store import Stored
from ..http import Request
from .invocation import Context, Invocation
from .results import result_of

EXTENSION = "io.modelcontextprotocol/tasks"
POLL_MILLISECONDS = 1000


class TaskParams(types.RequestParams):
    task_id: str


def is_declared(context: Context) -> bool:
    return declares(context, "extensions", EXTENSION)


def declares(context: Context, *capability: str) -> bool:
    """A modern client declares its capabilities on each request."""
    declared: Any = context.params
    for key in ("_meta", types.CLIENT_CAPABILITIES_META_KEY, *capability):
        declared = declared.get(key) if isinstance(declared, dict) else None
    return declared is not None and context.protocol_version in MODERN_PROTOCOL_VERSIONS


async def describe(invocation: Invocation, call: Call, created_at: float) -> Object:
    gateway = invocation.request.gateway
    task: Object = {
        "taskId": call.id,
        "status": "working",
        "createdAt": timestamp(created_at),
        "lastUpdatedAt": timestamp(created_at + call.duration_ms / 1000),
        "ttlMs": round(gateway.settings.retention_hours * 3_600_000),
        "pollIntervalMs": POLL_MILLISECONDS,
    }
    if call.is_open:
        note = (
            f"Waiting for approval by {call.approval.approver}."
            if call.approval
            else call.progress and call.progress.message
        )
        return task | ({"statusMessage": note} if note else {})
    if call.error and call.status == CANCELLED:
        return task | {"status": "cancelled", "statusMessage": explain_failure(call.error)}
    # The extension keeps `failed` for a protocol's errors.
    if call.error and call.error.code == "upstream_error" and not invocation.options.errors:
        return task | {
            "status": "failed",
            "error": {"code": types.INTERNAL_ERROR, "message": explain_failure(call.error)},
        }
    result = await result_of(invocation, call, MODERN_PROTOCOL_VERSIONS[-1])
    return task | {"status": "completed", "result": {"resultType": "complete", **result}}


async def _get(invocation: Invocation, context: Context, params: TaskParams) -> Object:
    require_declared(context)
    gateway, caller = invocation.request.gateway, invocation.request.caller
    (record,) = await gateway.calls.current(caller.owner, [await _find(invocation.request, params.task_id)])
    return await describe(invocation, await gateway.ledger.show(record, caller), record.created_at)


async def _cancel(invocation: Invocation, context: Context, params: TaskParams) -> Object:
    require_declared(context)
    await invocation.request.gateway.ledger.cancel(await _find(invocation.request, params.task_id))
    return {}


async def _update(invocation: Invocation, context: Context, params: TaskParams) -> Object:
    """No task of ours asks for input, so there is nothing to answer: least of all an approval."""
    require_declared(context)
    await _find(invocation.request, params.task_id)
    return {}


METHODS = {"tasks/get": _get, "tasks/cancel": _cancel, "tasks/update": _update}


def require_declared(context: Context) -> None:
    if not is_declared(context):
        needed: Object = {"requiredCapabilities": {"extensions": {EXTENSION: {}}}}
        raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, f"This needs the {EXTENSION} extension.", needed)


async def _find(request: Request, task_id: str) -> Stored[Record]:
    if stored := await request.gateway.ledger.read_own(request.caller, task_id):
        return stored
    raise Problem("unknown_call", "There is no such task.")
