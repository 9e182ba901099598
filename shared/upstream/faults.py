"""The ways in which a request to a server fails. What to do about each is the call policy's business."""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any

GATEWAY_SILENCE_SECONDS = 220
"""App Service cuts a silent request at 230 s, with a 5xx or a reset. After this long, one is really a timeout."""


class Kind(StrEnum):
    SESSION_LOST = auto()
    TOKEN_REJECTED = auto()
    SCHEMA_CHANGED = auto()
    UNREACHABLE = auto()
    NO_TOKEN = auto()
    RATE_LIMITED = auto()
    SERVER_ERROR = auto()
    CUT = auto()
    TIMEOUT = auto()
    UNREADABLE = auto()
    OVERSIZED = auto()
    FORBIDDEN = auto()
    REFUSED = auto()
    BLOCKED = auto()
    CIRCUIT_OPEN = auto()
    OUTLASTED = auto()
    """An inline attempt was stopped because the caller's wait ran out."""
    LOST = auto()
    """The worker that had claimed the attempt stopped renewing its claim."""


RENEWABLE = frozenset({Kind.SESSION_LOST, Kind.TOKEN_REJECTED, Kind.SCHEMA_CHANGED})
"""The server turned the request away for want of something that the gateway can get afresh."""


@dataclass(eq=False)
class Fault(Exception):
    kind: Kind
    message: str
    may_have_run: bool = False
    sent: bool = True
    """False when it came before `tools/call` went out: in the token request or the handshake."""
    status: int | None = None
    rpc_code: int | None = None
    retry_after: float | None = None
    required_capabilities: dict[str, Any] | None = None
    silence: float = 0
    token: str | None = field(default=None, repr=False)
    """The token that the server rejected."""

    def __str__(self) -> str:
        return self.message

    @property
    def is_interruption(self) -> bool:
        return self.kind in (Kind.SERVER_ERROR, Kind.CUT)

    @property
    def is_timeout(self) -> bool:
        return self.kind is Kind.TIMEOUT or (self.is_interruption and self.silence >= GATEWAY_SILENCE_SECONDS)
