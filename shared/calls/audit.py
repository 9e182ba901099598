"""The audit records of a call: one for each attempt, and one for its end."""

from ..telemetry import audit
from ..upstream import Cause, Completed, Failed, Outcome
from . import policy
from .record import Record


def audit_attempt(call: Record, outcome: Outcome, seconds: float) -> None:
    """`call` is as it was before the send. A send after which the attempt goes on leaves no record."""
    if isinstance(outcome, Completed):
        result = "completed"
    elif isinstance(policy.decide(call, outcome), policy.Wait | policy.NextRound):
        return
    else:
        result = outcome.cause if isinstance(outcome, Failed) else Cause.INPUT_REQUIRED
    audit("attempt", **call.facts(), attempt=call.attempt, outcome=result, duration_ms=round(seconds * 1000))


def audit_end(call: Record, *, durable: bool) -> None:
    outcome = call.error.code if call.error else "tool_error" if call.is_error else "completed"
    audit(
        "call",
        **call.facts(),
        effect=call.effect,
        outcome=outcome,
        may_have_run=call.may_have_run,
        attempts=len(call.attempts),
        durable=durable,
        duration_ms=round(((call.finished_at or call.created_at) - call.created_at) * 1000),
    )
