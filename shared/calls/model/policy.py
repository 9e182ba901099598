"""The retry policy: what follows a send that brought no result, or a look. docs/guarantees.md has it as a table."""

from dataclasses import dataclass, replace
from typing import assert_never

from ...api.calls import FailureCode, Question
from ...api.limits import MAX_TASK_SECONDS
from ...jsontext import Object
from ...store.contents import Clear
from ...upstream import (
    INTERRUPTED,
    NO_CONNECTION,
    RENEWABLE,
    TOKEN_REFUSED,
    Cause,
    Deferred,
    Failed,
    NeedsInput,
    Ran,
    SignIn,
)
from .events import Looked
from .log import Attempt
from .phases import Failure, Look, Poll, Polling, Ready, Round, Sending
from .questions import relayable
from .record import Record

FIRST_RETRY_SECONDS = 0.5
MAX_RETRY_SECONDS = 30
FIRST_ROUND_SECONDS = 0.05
MAX_ROUND_SECONDS = 2
DEFAULT_POLL_SECONDS = 1
MAX_POLL_SECONDS = 300
EXPIRY_SECONDS = 15 * 60
SIGN_IN_SECONDS = 30 * 60
"""As long as its link is good for."""
MAX_KEYED_ERRORS = 5
"""A server that answers a keyed write with an error so often is not going to answer otherwise."""
MAX_FAILED_LOOKS = 5
SCRIPT_RECHECK_SECONDS = 3600
"""A script that waits is woken by its calls. It looks at them this often even so."""

CHECK_FAILED = "; and the check for it failed: "
"""In a failure's message, what follows this is about the `Verify` read and may quote its server."""


@dataclass(frozen=True, slots=True)
class Wait:
    """Nothing was sent, or only a read, and no attempt is spent. The same send is tried again soon."""


@dataclass(frozen=True, slots=True)
class NextRound:
    """The attempt goes on: after a pause, or when its user has answered the questions."""

    after: float
    polling: Polling | None
    declined: tuple[str, ...] = ()
    questions: Object | None = None


@dataclass(frozen=True, slots=True)
class Retry:
    """A new attempt is made, from the first round."""

    after: float


@dataclass(frozen=True, slots=True)
class WaitForSignIn:
    """Nothing ran, and no attempt is spent."""

    link: Question


@dataclass(frozen=True, slots=True)
class Fail:
    failure: Failure
    may_have_run: bool = True


@dataclass(frozen=True, slots=True)
class LookAgain:
    failures: int
    at: float


type Course = Wait | NextRound | Retry | WaitForSignIn | Fail

_MISCONFIGURED = frozenset(
    {Cause.BLOCKED, Cause.BAD_URL, Cause.NO_SCOPE, Cause.MISSING_VARIABLE, Cause.MISSING_USER_VARIABLE, Cause.SEALED}
) | {Cause.NO_CLIENT}
_DENIALS = TOKEN_REFUSED | {Cause.SCOPE_NOT_GRANTED}
_OUTAGES = NO_CONNECTION | INTERRUPTED | {Cause.CIRCUIT_OPEN, Cause.NO_TOKEN}
_PASSING = _OUTAGES | {Cause.BUSY, Cause.RATE_LIMITED, Cause.SESSION_LOST, Cause.TIMEOUT, Cause.OUTLASTED, Cause.LOST}
_ENDS_A_TASK = frozenset(
    {Cause.TASK_FAILED, Cause.TASK_LOST, Cause.OVERSIZED, Cause.LINK_REQUIRED, Cause.INPUT_REQUIRED}
)
_NEEDS_THE_USER = frozenset({Cause.UNANSWERED, Cause.LINK_REQUIRED, Cause.INPUT_REQUIRED})
_CODES: dict[Cause, FailureCode] = {
    **dict.fromkeys(_MISCONFIGURED | NO_CONNECTION | {Cause.UNMARKED}, "unreachable"),
    **dict.fromkeys((*_DENIALS, Cause.NO_TOKEN, Cause.FORBIDDEN), "upstream_unauthorized"),
    **dict.fromkeys((Cause.TIMEOUT, Cause.OUTLASTED), "timeout"),
    **dict.fromkeys((Cause.UNREADABLE, Cause.SIGN_IN_PAGE), "invalid_response"),
    **dict.fromkeys((Cause.SIGN_IN, Cause.LINK_REQUIRED), "sign_in_required"),
    Cause.UNANSWERED: "expired",
    Cause.INPUT_REQUIRED: "input_required",
    Cause.RATE_LIMITED: "upstream_rate_limited",
    Cause.CIRCUIT_OPEN: "circuit_open",
    **dict.fromkeys((Cause.LOST, Cause.TASK_LOST), "outcome_unknown"),
    Cause.OVERSIZED: "result_too_large",
}


def may_resend(call: Record, failed: Failed) -> bool:
    """Whether to send again at once, within the attempt, with a new session, token or schema."""
    is_first_round = not isinstance(call.step, Round)
    return failed.cause in RENEWABLE and failed.ran is not Ran.MAYBE and (call.terms.repeatable or is_first_round)


def may_wait_for_sign_in(call: Record) -> bool:
    is_safe = call.terms.repeatable or not call.evidence.may_have_run
    return call.terms.can_sign_in and is_safe and not isinstance(call.step, Poll) and call.has_room_in_log


def is_passing(cause: str | None) -> bool:
    """Whether the cause is transient, so that waiting may mend it."""
    return cause in _PASSING


def backoff(attempt: int) -> float:
    return min(FIRST_RETRY_SECONDS * 2.0 ** min(attempt - 1, 10), MAX_RETRY_SECONDS)


def cause_of(outcome: Failed | NeedsInput | Deferred) -> Cause:
    return outcome.cause if isinstance(outcome, Failed) else Cause.INPUT_REQUIRED


def decide(call: Record, outcome: Failed | NeedsInput | Deferred) -> Course:
    """Choose what follows a send that brought no result. Times count from when that send became due."""
    assert isinstance(call.phase, (Ready, Sending))
    step, due_at = call.phase.step, call.phase.at
    if isinstance(step, Poll) and due_at > step.polling.since + MAX_TASK_SECONDS:
        return _fail("timeout", f"the server's task had no result after {MAX_TASK_SECONDS // 3600} hours")
    course: Course
    match outcome:
        case Deferred():
            course = _next_round(call, outcome, due_at)
        case NeedsInput():
            course = _after_question(call, outcome, due_at)
        case Failed() if isinstance(step, Poll):
            course = _after_failed_poll(call, step.polling, outcome, due_at)
        case Failed():
            course = _after_failure(call, outcome)
        case _:
            assert_never(outcome)
    if isinstance(course, Fail) and course.may_have_run and call.evidence.safeguards.key_place:
        return _with_key(call, outcome, course, due_at)
    return course


def after_look(call: Record, look: Look, looked: Looked, now: float) -> bool | LookAgain | Fail:
    """Whether the write took effect, if this look settles that; or else what to do.

    "Not found" counts only from a look that began `AfterSeconds` after the doubt did, since the write may still be on
    its way, or the read may lag behind it.
    """
    counts_from = look.since + looked.after_seconds
    if looked.found is False and looked.started_at < counts_from:
        return LookAgain(0, max(now, min(now + backoff(look.looks + 1), counts_from)))
    if looked.found is False and call.evidence.has_left_a_task:
        looked = replace(looked, failure="it found nothing, but the task may still be running", is_final=True)
    elif looked.found is not None:
        return looked.found
    failures = look.failures + (not looked.is_outage)
    if looked.is_final or failures >= MAX_FAILED_LOOKS or now > counts_from + EXPIRY_SECONDS:
        return _fail("outcome_unknown", f"{looked.doubt.rstrip('.')}{CHECK_FAILED}{looked.failure}")
    return LookAgain(failures, now + backoff(look.looks + 1))


def _fail(code: FailureCode, message: str) -> Fail:
    return Fail(Failure(code, Clear(message)))


def _with_key(call: Record, outcome: Failed | NeedsInput | Deferred, giving_up: Fail, due_at: float) -> Course:
    """The call's server deduplicates, so the way out of doubt is to send it again."""
    cause, resent_since = cause_of(outcome), call.evidence.resent_since
    if resent_since and due_at > resent_since + EXPIRY_SECONDS:
        assert isinstance(giving_up.failure.message, Clear)
        last = giving_up.failure.message.value
        return _fail(
            "outcome_unknown", f"it was sent with its key for {EXPIRY_SECONDS // 60} minutes, and at the last: {last}"
        )
    errors = sum(not is_passing(each.outcome) for each in call.logged(Attempt))
    would_ask_again = cause in _NEEDS_THE_USER or not isinstance(outcome, Failed) or outcome.lacks_an_answer
    if would_ask_again or not call.has_room_in_log or (not is_passing(cause) and errors + 1 >= MAX_KEYED_ERRORS):
        return giving_up
    return Retry(max(backoff(call.attempt), min(giving_up.failure.retry_after or 0, EXPIRY_SECONDS)))


def _after_question(call: Record, outcome: NeedsInput, due_at: float) -> NextRound | Fail:
    step, can_ask_user = call.step, call.request.can_ask_user
    if can_ask_user and call.has_room_in_log and (questions := relayable(outcome.questions, call.answered)):
        return replace(_next_round(call, outcome, due_at), questions=questions)
    # An answer starts the tool again from its first line, so only a read gets one that no person gave.
    if call.terms.effect == "read" and call.terms.repeatable and not (isinstance(step, Round) and step.declined):
        return replace(_next_round(call, outcome, due_at), declined=tuple(outcome.questions))
    why = "the gateway cannot relay" if can_ask_user else "cannot be put to them here"
    return _fail("input_required", f"the tool asked the user a question, by elicitation/create, which {why}")


def _next_round(call: Record, outcome: NeedsInput | Deferred, due_at: float) -> NextRound:
    step = call.step
    polling = replace(step.polling, failing_since=None) if isinstance(step, Poll) else None
    if isinstance(outcome, Deferred) and outcome.task:
        polling = Polling(polling.since if polling else due_at, outcome.task.poll_seconds)
        return NextRound(_poll_pause(polling, due_at - polling.since), polling)
    rounds = step.number if isinstance(step, Round) else 0
    return NextRound(min(FIRST_ROUND_SECONDS * 2 ** min(rounds, 10), MAX_ROUND_SECONDS), polling)


def _poll_pause(polling: Polling, age: float) -> float:
    """Many tasks end at once, so the first polls come sooner than the server suggests. An old one's come later."""
    suggested = min(max(polling.suggested_seconds or DEFAULT_POLL_SECONDS, FIRST_ROUND_SECONDS), MAX_POLL_SECONDS)
    return max(min(FIRST_ROUND_SECONDS + age, suggested), min(age / 20, MAX_RETRY_SECONDS))


def _after_failed_poll(call: Record, polling: Polling, failed: Failed, due_at: float) -> Course:
    """The task runs on whatever becomes of a poll, so the call is not sent again, and no attempt is spent."""
    if failed.cause is Cause.BUSY:
        return Wait()
    if failed.cause is Cause.TASK_LOST and call.terms.repeatable and call.attempt < call.terms.max_attempts:
        return Retry(backoff(call.attempt))
    if failed.cause in _ENDS_A_TASK:
        return _fail(_CODES.get(failed.cause, "upstream_error"), failed.message)
    since = polling.failing_since or due_at
    if due_at > since + EXPIRY_SECONDS:
        said = f"its task could not be polled for {EXPIRY_SECONDS // 60} minutes, and at the last: {failed.message}"
        return _fail("outcome_unknown", said)
    pause = min(max(FIRST_RETRY_SECONDS, (due_at - since) / 2), MAX_RETRY_SECONDS)
    return NextRound(max(pause, min(failed.retry_after or 0, MAX_POLL_SECONDS)), replace(polling, failing_since=since))


def failure_of(failed: Failed, code: FailureCode | None = None) -> Failure:
    need = failed.sign_in or SignIn()
    facts = (failed.retry_after, failed.required_capabilities, need.scope, need.claims)
    return Failure(code or _CODES.get(failed.cause, "upstream_error"), Clear(failed.message), None, *facts)


def _after_failure(call: Record, failed: Failed) -> Course:
    cause, terms, pause = failed.cause, call.terms, backoff(call.attempt)
    is_later_round = isinstance(call.step, Round)

    def fail(code: FailureCode | None = None) -> Fail:
        return Fail(failure_of(failed, code), call.evidence.may_have_run or failed.ran is Ran.MAYBE)

    def retry(after: float, spare: int = 0) -> Retry | Fail:
        return Retry(after) if call.attempt < terms.max_attempts + spare and after <= MAX_RETRY_SECONDS else fail()

    if cause is Cause.ASKED_INLINE and terms.effect == "read":
        return Wait()
    if cause in _NEEDS_THE_USER:
        return fail()
    if failed.ran is not Ran.MAYBE:
        # A person's approval, or a round that has begun, is too much to throw away for a short outage.
        is_worth_waiting = failed.ran is Ran.NOT_SENT and cause in _OUTAGES and (terms.holds or is_later_round)
        if cause is Cause.SIGN_IN and may_wait_for_sign_in(call):  # Only the durable lane gets a link.
            message, url = f"{failed.message[:1].upper()}{failed.message[1:]}.", failed.sign_in and failed.sign_in.url
            return WaitForSignIn(Question("sign_in", "sign_in", message, url)) if url else Wait()
        if cause is Cause.BUSY or is_worth_waiting:
            return Wait()
        if is_later_round and not terms.repeatable:  # An earlier round was taken, whatever became of this one.
            return fail("outcome_unknown")
        if cause in _MISCONFIGURED or cause in (*_DENIALS, Cause.SIGN_IN, Cause.CIRCUIT_OPEN):
            return fail()
        if cause is Cause.RATE_LIMITED and failed.retry_after is not None:
            return retry(failed.retry_after)
        if failed.ran is Ran.NOT_SENT or cause in (Cause.SESSION_LOST, Cause.RATE_LIMITED):
            return retry(pause)
        return fail()
    # TLS 1.3 refuses a client with no certificate only after the request has gone out, which cuts it.
    if cause not in (*INTERRUPTED, Cause.CLIENT_CERTIFICATE, Cause.OUTLASTED, Cause.LOST):
        return fail()
    if not terms.repeatable:
        return fail("outcome_unknown")
    if cause is Cause.LOST:  # Our own crash should not be what uses up a call that was allowed a retry.
        return retry(0, spare=1 if call.attempt > 1 else 0)
    return retry(0 if cause is Cause.OUTLASTED else max(pause, min(failed.retry_after or 0, MAX_RETRY_SECONDS)))
