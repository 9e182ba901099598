"""What the gateway says about its work. Nothing here takes an argument's value, a result or a secret."""

import json
import logging
import traceback
from typing import Any

from opentelemetry import metrics

log = logging.getLogger("tool_gateway")
audit_log = logging.getLogger("tool_gateway.audit")
audit_log.setLevel(logging.INFO)

_meter = metrics.get_meter("tool_gateway")
_calls = _meter.create_counter("gateway.calls", "{call}", "Calls that have ended.")
_call_seconds = _meter.create_histogram("gateway.call.duration", "s", "From a call's acceptance to its end.")
_attempt_seconds = _meter.create_histogram("mcp.client.operation.duration", "s", "One attempt at a call.")
_retries = _meter.create_counter("gateway.retries", "{attempt}", "Attempts after a call's first.")
_breakers = _meter.create_counter("gateway.breaker.openings", "{opening}", "Times that a server's breaker opened.")

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def audit(event: str, **facts: Any) -> None:
    """One record, as one line of ASCII JSON, so that no one's text can forge another."""
    # `handle` skips the search for the caller's source line, which is most of what a log record costs.
    line = _encode({"event": event, **facts})
    audit_log.handle(audit_log.makeRecord(audit_log.name, logging.INFO, "", 0, line, (), None))
    _measure(event, facts)


def _measure(event: str, facts: dict[str, Any]) -> None:
    """Metrics are drawn from the audit records, so the two cannot disagree."""
    if event == "breaker_open":
        _breakers.add(1, {"gateway.server": facts["server"]})
    elif event in ("call", "attempt"):
        labels = {"mcp.method.name": "tools/call", "gen_ai.tool.name": facts["tool"], "gateway.server": facts["server"]}
        if facts["outcome"] != "completed":
            labels["error.type"] = str(facts["outcome"])
        (_call_seconds if event == "call" else _attempt_seconds).record(facts.get("duration_ms", 0) / 1000, labels)
        if event == "call":
            _calls.add(1, labels)
        elif facts["attempt"] > 1:
            _retries.add(1, labels)


def log_unexpected(error: Exception) -> None:
    """Its type and where it arose. Its own text is left out, since that may quote an argument."""
    log.error("Unexpected %s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
