"""What a server's answer means. No I/O."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from .. import jsontext
from ..api.limits import MAX_RESULT_BYTES
from ..jsontext import Object
from . import protocol
from .faults import Fault, Kind

MAX_DEPTH = 128

# Not "invalid params" and its kin: a tool's own code can raise those, after it has written.
_REFUSED_BEFORE_RUNNING = {
    protocol.METHOD_NOT_FOUND,
    protocol.UNSUPPORTED_PROTOCOL_VERSION,
}


def unreadable(why: str) -> Fault:
    return Fault(Kind.UNREADABLE, why, may_have_run=True)


def oversized() -> Fault:
    return Fault(Kind.OVERSIZED, f"the answer is over the limit of {MAX_RESULT_BYTES // 2**20} MiB", may_have_run=True)


def parse_message(data: bytes) -> Object:
    try:
        message = jsontext.loads(data, max_depth=MAX_DEPTH)
    except ValueError as error:
        if data.lstrip().startswith(b"<"):
            raise unreadable("the answer is an HTML page, perhaps a sign-in page, and not MCP") from None
        raise unreadable(f"the answer is not JSON: {error}") from None
    if not isinstance(message, dict):
        raise unreadable("the answer is not a JSON-RPC message")
    return message


def answers(message: Object, request_id: int) -> bool:
    """A server that could not read a request answers with an error and a null id."""
    given = message.get("id")
    return "method" not in message and (given == request_id or (given is None and "error" in message))


def result_of(message: Object, *, streamed: bool) -> Object:
    """A server that has begun a stream has taken the request, whatever error it ends with."""
    if message.get("error") is not None:
        code, text = _error_in(message)
        if code == protocol.HEADER_MISMATCH and not streamed:
            raise Fault(Kind.SCHEMA_CHANGED, text, rpc_code=code)
        if code == protocol.MISSING_REQUIRED_CLIENT_CAPABILITY:
            raise _lacking(message, may_have_run=streamed)
        said = f"the server answered with error {code}: {text}"
        raise Fault(Kind.REFUSED, said, may_have_run=streamed or code not in _REFUSED_BEFORE_RUNNING, rpc_code=code)
    result = message.get("result")
    if not isinstance(result, dict):
        raise unreadable("the answer has neither a result object nor an error")
    return result


def refusal(status: int, headers: Mapping[str, str], body: bytes, *, in_session: bool) -> Fault:
    """The meaning of any status but 200."""
    code, text = _words_in(body)
    said = f"the server answered HTTP {status}" + (f": {text}" if text else "")
    if status < 400:
        why = ", a redirect, perhaps to a sign-in page" if status >= 300 else " with no result"
        return unreadable(f"the server answered HTTP {status}{why}")
    if status == 400 and code == protocol.MISSING_REQUIRED_CLIENT_CAPABILITY:
        return _lacking(jsontext.loads(body.decode(errors="replace")), may_have_run=False)
    if status >= 500 or status == 408:
        kind = Kind.SERVER_ERROR
    elif in_session and (status == 404 or (status == 400 and re.search("session", text, re.IGNORECASE))):
        kind = Kind.SESSION_LOST
    elif code == protocol.HEADER_MISMATCH:
        kind = Kind.SCHEMA_CHANGED
    else:
        kind = {401: Kind.TOKEN_REJECTED, 403: Kind.FORBIDDEN, 429: Kind.RATE_LIMITED}.get(status, Kind.REFUSED)
    wait = retry_after(headers.get("Retry-After"), time.time())
    return Fault(kind, said, may_have_run=kind is Kind.SERVER_ERROR, status=status, rpc_code=code, retry_after=wait)


def retry_after(header: str | None, now: float) -> float | None:
    """Seconds, from either form of the header."""
    if header:
        with suppress(ValueError):
            return max(0, float(header)) if math.isfinite(float(header)) else None
        with suppress(ValueError, OverflowError):
            return max(0, round(parsedate_to_datetime(header).timestamp() - now, 3))
    return None


def _lacking(message: Object, *, may_have_run: bool) -> Fault:
    needed: Object = {}
    match message["error"]:
        case {"data": {"requiredCapabilities": dict(given)}}:
            needed = {name: {} for name in ("elicitation", "roots", "sampling") if name in given}
    said = f"the tool needs {' and '.join(needed) or 'something'} of its client, which the gateway does not relay"
    return Fault(Kind.REFUSED, said, may_have_run, required_capabilities=needed or None)


def _words_in(body: bytes) -> tuple[int | None, str]:
    text = body.decode(errors="replace").strip()
    with suppress(ValueError):
        if isinstance(message := jsontext.loads(text), dict) and isinstance(message.get("error"), dict):
            return _error_in(message)
    return None, "" if text.startswith("<") else text


def _error_in(message: Object) -> tuple[int | None, str]:
    error: Any = message["error"]
    if not isinstance(error, dict):
        return None, str(error)
    return error["code"] if isinstance(error.get("code"), int) else None, str(error.get("message", ""))
