"""State that a client holds for the gateway. It is sealed to one user and one purpose, and opens on any instance."""

import base64
from typing import Any, Literal

from ... import jsontext
from ...store import SealError
from ..http import Request

type Purpose = Literal["request-state", "session", "event"]


def seal(request: Request, purpose: Purpose, value: Any) -> str:
    data = jsontext.dumps([request.caller.oid, value])
    return _as_text(request.gateway.ledger.contents.sealer.seal_bytes(data, _place(request, purpose)))


def unseal(request: Request, purpose: Purpose, token: str) -> Any:
    """Open a token that `seal` made.

    None for a token that has been changed, is another user's, or is under a key that is no longer in use.
    """
    try:
        sealed = base64.urlsafe_b64decode(f"{token}==")
        data = request.gateway.ledger.contents.sealer.open_bytes(sealed, _place(request, purpose))
    except (ValueError, SealError):
        return None
    oid, value = jsontext.loads(data)
    is_unchanged = _as_text(sealed) == token  # The decoder passes over what is not base64.
    return value if is_unchanged and not request.caller.is_other_than(oid) else None


def _as_text(sealed: bytes) -> str:
    return base64.urlsafe_b64encode(sealed).decode().rstrip("=")


def _place(request: Request, purpose: Purpose) -> str:
    """A change to what a token holds needs a new number here."""
    return f"mcp/1/{purpose}/{jsontext.digest(request.caller.owner)}"
