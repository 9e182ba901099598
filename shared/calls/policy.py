"""What to do after a fault. One pure function; docs/guarantees.md has it as a table."""

from dataclasses import dataclass

from ..api.calls import FailureCode
from ..upstream.faults import RENEWABLE, Fault, Kind

RESEND_AFTER_SECONDS = 0.1
FIRST_RETRY_SECONDS = 0.5
MAX_RETRY_SECONDS = 30


@dataclass(frozen=True, slots=True)
class Resend:
    """Once more within this attempt, with a new session, token or schema."""

    after: float


@dataclass(frozen=True, slots=True)
class Retry:
    after: float


@dataclass(frozen=True, slots=True)
class Fail:
    code: FailureCode


_CODES: dict[Kind, FailureCode] = {
    Kind.TOKEN_REJECTED: "upstream_unauthorized",
    Kind.NO_TOKEN: "upstream_unauthorized",
    Kind.FORBIDDEN: "upstream_unauthorized",
    Kind.UNREACHABLE: "unreachable",
    Kind.BLOCKED: "unreachable",
    Kind.RATE_LIMITED: "upstream_rate_limited",
    Kind.CIRCUIT_OPEN: "circuit_open",
    Kind.TIMEOUT: "timeout",
    Kind.OUTLASTED: "timeout",
    Kind.LOST: "outcome_unknown",
    Kind.UNREADABLE: "invalid_response",
    Kind.OVERSIZED: "result_too_large",
}


def decide(
    fault: Fault, *, repeatable: bool, attempts_left: int, attempt: int, may_resend: bool
) -> Resend | Retry | Fail:
    """`attempt` is the number of the one that just failed; `may_resend`, whether it has not yet met such a fault."""
    kind = fault.kind
    backoff = min(FIRST_RETRY_SECONDS * 2 ** (attempt - 1), MAX_RETRY_SECONDS)
    failure = Fail(_CODES.get(kind, "upstream_error"))

    def retry(after: float, spare: int = 0) -> Retry | Fail:
        return Retry(after) if attempts_left + spare > 0 and after <= MAX_RETRY_SECONDS else failure

    if not fault.may_have_run:
        if kind in RENEWABLE and may_resend:
            return Resend(RESEND_AFTER_SECONDS if kind is Kind.SESSION_LOST else 0)
        if kind in (Kind.TOKEN_REJECTED, Kind.BLOCKED, Kind.CIRCUIT_OPEN):
            return failure
        if kind is Kind.RATE_LIMITED and fault.retry_after is not None:
            return retry(fault.retry_after)
        if not fault.sent or kind in (Kind.UNREACHABLE, Kind.SESSION_LOST, Kind.RATE_LIMITED):
            return retry(backoff)
        return failure
    if fault.is_timeout:
        return Fail("timeout")
    if not (fault.is_interruption or kind in (Kind.OUTLASTED, Kind.LOST)):
        return failure
    if not repeatable:
        return Fail("outcome_unknown")
    if kind is Kind.LOST:  # Our own crash should not be what uses up a call that was allowed a retry.
        return retry(0, spare=1 if attempt > 1 else 0)
    return retry(0 if kind is Kind.OUTLASTED else max(backoff, min(fault.retry_after or 0, MAX_RETRY_SECONDS)))
