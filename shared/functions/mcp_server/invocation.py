"""What the SDK carries, unseen, from the route to the gateway's handlers."""

from dataclasses import dataclass
from typing import Any

from mcp.server.context import ServerRequestContext

from ...api.calls import McpQuery
from ...jsontext import Object
from ..http import Request

type Context = ServerRequestContext[Any, Any]


@dataclass(slots=True)
class Invocation:
    """One HTTP request to `/mcp`, and the result that the gateway has for it."""

    request: Request
    options: McpQuery
    arguments: Object | None = None
    """Large ones, which the SDK was not shown."""
    result: Object | None = None
    """To be sent in place of the empty one that the SDK writes."""


def invocation_of(context: Context) -> Invocation:
    invocation: Invocation = getattr(context.request, "scope", {})["gateway"]
    return invocation
