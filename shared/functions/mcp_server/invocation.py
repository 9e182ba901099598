"""What the SDK carries, unseen, from the route to the gateway's handlers."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from mcp.server.context import ServerRequestContext
from mcp_types import CLIENT_CAPABILITIES_META_KEY, DEFAULT_NEGOTIATED_VERSION
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS

from ...api.calls import McpQuery
from ...api.limits import MAX_WAIT_SECONDS
from ...jsontext import Object
from ..http import Reply, Request

type Context = ServerRequestContext[Any, Any]
type Handler = Callable[[Invocation, Context, Any], Awaitable[Object]]


@dataclass(slots=True)
class Invocation:
    """One HTTP request to `/mcp`, and the result that the gateway has for it."""

    request: Request
    options: McpQuery
    arguments: Object | None = None
    """Large ones, which the SDK was not shown."""
    result: Object | None = None
    """To be sent in place of the empty one that the SDK checks."""
    reply: Reply | None = None
    """An event stream, to be sent in place of any result."""

    @property
    def version(self) -> str:
        return self.request.headers.get("mcp-protocol-version", DEFAULT_NEGOTIATED_VERSION)

    @property
    def is_modern(self) -> bool:
        """Whether its version has no handshake. An unknown version counts, and is refused in the modern way."""
        return self.version not in HANDSHAKE_PROTOCOL_VERSIONS

    @property
    def wait_seconds(self) -> float:
        """How long a call may take before the model is given its handle."""
        return MAX_WAIT_SECONDS if self.options.wait_seconds is None else self.options.wait_seconds

    def accepts(self, media_type: str) -> bool:
        accepted = {
            each.partition(";")[0].strip() for each in self.request.headers.get("accept", "").lower().split(",")
        }
        return not accepted.isdisjoint((media_type, f"{media_type.partition('/')[0]}/*", "*/*"))


def invocation_of(context: Context) -> Invocation:
    assert isinstance(context.request, Invocation)
    return context.request


def capabilities_of(context: Context) -> Object:
    """The capabilities that a modern client declares on each request. An older one's are in its session."""
    if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
        return {}
    declared: Object = (context.params or {})["_meta"][CLIENT_CAPABILITIES_META_KEY]
    return declared if isinstance(declared, dict) else {}
