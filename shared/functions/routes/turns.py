"""A model's whole turn."""

from ...api.calls import Turn, TurnQuery, TurnRequest
from ..http import Reply, Request, route
from .calls import progress_reply

_TURN = {200: Turn, 202: Turn}


def _reply(turn: Turn) -> Reply:
    return progress_reply(turn, turn.is_open, f"/api/v1/turns/{turn.id}")


@route("POST", "api/v1/turns", _TURN, starts_calls=True, headers=("idempotency-key",))
async def create_turn(request: Request, body: TurnRequest) -> Reply:
    """Run the calls that a model made, side by side, and answer each with a message in the provider's format."""
    return _reply(await request.gateway.turns.submit(request.caller, body, request.headers.get("idempotency-key")))


@route("GET", "api/v1/turns/{id}", _TURN, starts_calls=True)
async def get_turn(request: Request, query: TurnQuery) -> Reply:
    """A turn that has a durable call."""
    return _reply(await request.gateway.turns.get(request.caller, request.param("id"), query.wait_seconds, query.after))


@route("DELETE", "api/v1/turns/{id}", {200: Turn}, starts_calls=True)
async def cancel_turn(request: Request) -> Turn:
    """Cancel the calls that are open, and return the finished turn."""
    return await request.gateway.turns.cancel(request.caller, request.param("id"))
