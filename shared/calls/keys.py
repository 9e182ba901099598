"""Idempotency keys. A key's only trace is its call's id, so taking the key and creating the record are one write."""

from dataclasses import replace

from .. import jsontext
from ..api.calls import CallRequest
from ..auth import Caller
from ..errors import Problem
from ..registry import slug
from ..store import Sealer, SealError
from .extra_headers import open_headers, seal_headers
from .record import Record


def keyed_id(kind: str, caller: Caller, key: str) -> str:
    if not (len(key) <= 255 and key.isprintable()):
        raise Problem("invalid_request", "Idempotency-Key must be 1 to 255 printable characters.")
    return jsontext.digest(kind, caller.owner, key)


def key_conflict() -> Problem:
    return Problem("idempotency_conflict", "This Idempotency-Key was used for another request.")


async def fingerprint(call: Record, sealer: Sealer) -> str:
    """A digest that is the same for calls with the same owner, tool, arguments and headers."""
    return call.fingerprint or await jsontext.avalue_digest(*what_was_asked(call, sealer))


def what_was_asked(call: Record, sealer: Sealer) -> tuple[object, ...]:
    try:
        headers: object = open_headers(call, sealer)
    except SealError:
        headers = call.headers
    return call.caller.owner, call.server, call.own_name, call.arguments, headers


async def is_resend(stored: Record, request: CallRequest, sealer: Sealer) -> bool:
    """Whether the request repeats the stored call. It goes by names, since the tool can no longer be looked up."""
    same_server = not request.server or slug(request.server) == stored.server
    same_tool = same_server and request.tool in (stored.tool, stored.own_name)
    headers = seal_headers(stored.id, request.headers or {}, sealer)
    offered = replace(stored, arguments=request.arguments or {}, headers=headers, fingerprint=None)
    return same_tool and await fingerprint(offered, sealer) == await fingerprint(stored, sealer)
