"""Making a call, and following it."""

from ...api import Call, CallRequest, WaitQuery
from ..http import Reply, Request, route

_CALL = {200: Call, 202: Call}


def progress_reply(body: object, is_open: bool, location: str) -> Reply:
    """200 for what has ended, even in failure, so that no HTTP retry layer repeats a write."""
    return Reply(body, 202, {"Location": location, "Retry-After": "1"}) if is_open else Reply(body)


def _reply(call: Call) -> Reply:
    return progress_reply(call, call.is_open, f"/api/v1/calls/{call.id}")


@route("POST", "api/v1/calls", _CALL, starts_calls=True)
async def create_call(request: Request, body: CallRequest) -> Reply:
    """Call a tool. With an `Idempotency-Key`, the request is safe to send again."""
    return _reply(await request.gateway.calls.submit(request.caller, body, request.headers.get("idempotency-key")))


@route("GET", "api/v1/calls/{id}", _CALL, starts_calls=True)
async def get_call(request: Request, query: WaitQuery) -> Reply:
    """A durable call, as soon as it has ended or the wait has run out."""
    return _reply(await request.gateway.calls.get(request.caller, request.param("id"), query.wait_seconds))
