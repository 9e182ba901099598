"""What the gateway says about its work. Nothing here takes an argument's value, a result or a secret."""

import json
import logging
import traceback
from typing import Any

log = logging.getLogger("tool_gateway")
audit_log = logging.getLogger("tool_gateway.audit")
audit_log.setLevel(logging.INFO)

_encode = json.JSONEncoder(separators=(",", ":")).encode


def audit(event: str, **facts: Any) -> None:
    """One record, as one line of ASCII JSON, so that no one's text can forge another."""
    # `handle` skips the search for the caller's source line, which is most of what a log record costs.
    line = _encode({"event": event, **facts})
    audit_log.handle(audit_log.makeRecord(audit_log.name, logging.INFO, "", 0, line, (), None))


def log_unexpected(error: Exception) -> None:
    """Its type and where it arose. Its own text is left out, since that may quote an argument."""
    log.error("Unexpected %s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))


def one_line(text: str, limit: int = 500) -> str:
    """Another party's text, made fit for a message or a log: printable, and bounded."""
    shown = "".join(char if char.isprintable() else " " for char in " ".join(text[: limit * 4].split()))
    return shown if len(shown) <= limit else shown[: limit - 1] + "…"
