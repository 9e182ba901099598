"""Idempotency keys. A key's only trace is its call's id, so taking the key and creating the record are one write."""

from collections.abc import Mapping

from .. import jsontext
from ..api.calls import CallRequest
from ..auth import Caller
from ..errors import Problem
from ..jsontext import Object
from ..registry import slug
from ..store import Sealer, SealError
from .extra_headers import open_headers
from .record import Record


def keyed_id(kind: str, caller: Caller, key: str) -> str:
    if not (len(key) <= 255 and key.isprintable()):
        raise Problem("invalid_request", "Idempotency-Key must be 1 to 255 printable characters.")
    return jsontext.digest(kind, caller.owner, key)


def key_conflict() -> Problem:
    return Problem("idempotency_conflict", "This Idempotency-Key was used for another request.")


def is_same_call(stored: Record, offered: Record, sealer: Sealer) -> bool:
    same_tool = (stored.server, stored.own_name) == (offered.server, offered.own_name)
    return same_tool and _carries(stored, offered.arguments, open_headers(offered, sealer), sealer)


def is_resend(stored: Record, request: CallRequest, sealer: Sealer) -> bool:
    """For a request whose tool cannot be looked up any more, so that its names are all there is to go by."""
    same_server = not request.server or slug(request.server) == stored.server
    same_tool = same_server and request.tool in (stored.tool, stored.own_name)
    return same_tool and _carries(stored, request.arguments or {}, request.headers or {}, sealer)


def _carries(stored: Record, arguments: Object, headers: Mapping[str, str], sealer: Sealer) -> bool:
    try:
        return jsontext.digest(stored.arguments, open_headers(stored, sealer)) == jsontext.digest(arguments, headers)
    except SealError:
        return False
