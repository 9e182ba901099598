"""What to do after a send that brought no result. Pure functions; docs/guarantees.md has them as a table."""

from dataclasses import dataclass
from typing import assert_never

from ..api.calls import CallError, FailureCode
from ..upstream.outcomes import INTERRUPTED, NO_CONNECTION, RENEWABLE, Cause, Deferred, Failed, NeedsInput, Ran
from .record import Record, Round

FIRST_RETRY_SECONDS = 0.5
MAX_RETRY_SECONDS = 30
FIRST_ROUND_SECONDS = 0.05
MAX_ROUND_SECONDS = 2


@dataclass(frozen=True, slots=True)
class Wait:
    """Nothing was sent, and no attempt is spent. The same send is tried again soon."""


@dataclass(frozen=True, slots=True)
class NextRound:
    """The attempt goes on."""

    round: Round
    after: float


@dataclass(frozen=True, slots=True)
class Retry:
    """A new attempt, from the first round."""

    after: float


@dataclass(frozen=True, slots=True)
class Fail:
    error: CallError


type Step = Wait | NextRound | Retry | Fail

_MISCONFIGURED = frozenset(
    {Cause.BLOCKED, Cause.BAD_URL, Cause.NO_SCOPE, Cause.MISSING_VARIABLE, Cause.MISSING_USER_VARIABLE, Cause.SEALED}
)
_OUTAGES = NO_CONNECTION | INTERRUPTED | {Cause.CIRCUIT_OPEN, Cause.NO_TOKEN}
_CODES: dict[Cause, FailureCode] = {
    **dict.fromkeys(_MISCONFIGURED | NO_CONNECTION, "unreachable"),
    **dict.fromkeys((Cause.TOKEN_REJECTED, Cause.NO_TOKEN, Cause.FORBIDDEN), "upstream_unauthorized"),
    **dict.fromkeys((Cause.TIMEOUT, Cause.OUTLASTED), "timeout"),
    **dict.fromkeys((Cause.UNREADABLE, Cause.SIGN_IN_PAGE), "invalid_response"),
    Cause.RATE_LIMITED: "upstream_rate_limited",
    Cause.CIRCUIT_OPEN: "circuit_open",
    Cause.LOST: "outcome_unknown",
    Cause.OVERSIZED: "result_too_large",
}


def may_resend(call: Record, failed: Failed) -> bool:
    """Whether to send again at once, within the attempt, with a new session, token or schema."""
    return failed.cause in RENEWABLE and failed.ran is not Ran.MAYBE and (call.repeatable or call.round is None)


def decide(call: Record, outcome: Failed | NeedsInput | Deferred) -> Step:
    match outcome:
        case Deferred():
            return _next_round(call, outcome, ())
        case NeedsInput():
            # An answer starts the tool again from its first line, so only a read gets one that no person gave.
            if call.effect == "read" and call.repeatable and not (call.round and call.round.declined):
                return _next_round(call, outcome, outcome.questions)
            said = "the tool asked the user a question, by elicitation/create, which the gateway does not relay"
            return Fail(CallError("input_required", said, may_have_run=True))
        case Failed():
            return _after_failure(call, outcome)
        case _:
            assert_never(outcome)


def _next_round(call: Record, outcome: NeedsInput | Deferred, declined: tuple[str, ...]) -> NextRound:
    number = call.round.number + 1 if call.round else 1
    backoff = min(FIRST_ROUND_SECONDS * 2 ** min(number - 1, 10), MAX_ROUND_SECONDS)
    return NextRound(Round(number, outcome.state, declined), backoff)


def _after_failure(call: Record, failed: Failed) -> Step:
    cause = failed.cause
    backoff = min(FIRST_RETRY_SECONDS * 2 ** (call.attempt - 1), MAX_RETRY_SECONDS)

    def fail(code: FailureCode = _CODES.get(cause, "upstream_error")) -> Fail:  # noqa: B008
        ran = call.may_have_run or failed.ran is Ran.MAYBE
        return Fail(CallError(code, failed.message, ran, failed.retry_after, failed.required_capabilities))

    def retry(after: float, spare: int = 0) -> Retry | Fail:
        return Retry(after) if call.attempt < call.max_attempts + spare and after <= MAX_RETRY_SECONDS else fail()

    if failed.ran is not Ran.MAYBE:
        # A person's approval, or a round that has begun, is too much to throw away for a short outage.
        is_worth_waiting = failed.ran is Ran.NOT_SENT and cause in _OUTAGES and (call.approval or call.round)
        if cause is Cause.BUSY or is_worth_waiting:
            return Wait()
        if call.round and not call.repeatable:  # An earlier round was taken, whatever became of this one.
            return fail("outcome_unknown")
        if cause in _MISCONFIGURED or cause in (Cause.TOKEN_REJECTED, Cause.CIRCUIT_OPEN):
            return fail()
        if cause is Cause.RATE_LIMITED and failed.retry_after is not None:
            return retry(failed.retry_after)
        if failed.ran is Ran.NOT_SENT or cause in (Cause.SESSION_LOST, Cause.RATE_LIMITED):
            return retry(backoff)
        return fail()
    # TLS 1.3 refuses a client with no certificate only after the request has gone out, which cuts it.
    if cause not in (*INTERRUPTED, Cause.CLIENT_CERTIFICATE, Cause.OUTLASTED, Cause.LOST):
        return fail()
    if not call.repeatable:
        return fail("outcome_unknown")
    if cause is Cause.LOST:  # Our own crash should not be what uses up a call that was allowed a retry.
        return retry(0, spare=1 if call.attempt > 1 else 0)
    return retry(0 if cause is Cause.OUTLASTED else max(backoff, min(failed.retry_after or 0, MAX_RETRY_SECONDS)))
