"""What the gateway says about its work. Nothing here takes an argument's value, a result or a secret."""

import json
import logging
import time
import traceback
from functools import lru_cache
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
_BLANK = vars(audit_log.makeRecord(audit_log.name, logging.INFO, "", 0, "", (), None))


def audit(event: str, **facts: Any) -> None:
    """One record, as one line of ASCII JSON, so that no one's text can forge another."""
    # Finding the caller's source line and making a record from nothing are most of what logging costs.
    record = object.__new__(logging.LogRecord)
    record.__dict__ = _BLANK.copy()
    record.msg, record.created = _encode({"event": event, **facts}), time.time()
    record.msecs = record.created % 1 * 1000 // 1
    audit_log.handle(record)
    if is_metering(int(record.created)):
        _measure(event, facts)


@lru_cache(maxsize=1)
def is_metering(second: int) -> bool:
    """Asked once a second. Without an SDK, the API's stand-in is the provider, and measuring would be wasted."""
    return not type(metrics.get_meter_provider()).__module__.startswith("opentelemetry.metrics.")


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
