"""Every change that a call's record can undergo, as pure functions. Each returns None where it does not apply.

    awaiting_approval ──► running ──► completed
            │                │
            └──────┬─────────┘
                   ▼
           failed, cancelled

A final state never changes; only `late_result` may be added to it.
"""

from dataclasses import replace

from ..api.calls import CallError, Progress, Status
from ..jsontext import Object
from ..upstream import Fault, Kind
from .policy import Fail, decide
from .record import AttemptEntry, Claim, Record

EXPIRY_SECONDS = 15 * 60


def claimed(call: Record, token: str, attempt: int, until: float, now: float) -> Record | None:
    """Take the right to send attempt number `attempt`, or renew it."""
    if holds(call, token):
        return replace(call, claim=Claim(token, until))
    if not _is_next(call, attempt) or now > call.ready_at + EXPIRY_SECONDS:
        return None
    return replace(call, claim=Claim(token, until), attempts=(*call.attempts, AttemptEntry(now)))


def renewed(call: Record, token: str, until: float, progress: Progress | None) -> Record | None:
    return replace(call, claim=Claim(token, until), progress=progress) if holds(call, token) else None


def released(call: Record, token: str) -> Record | None:
    """Give back a claim under which nothing went out. It does not count as an attempt."""
    return replace(call, claim=None, attempts=call.attempts[:-1]) if holds(call, token) else None


def holds(call: Record, token: str) -> bool:
    return call.claim is not None and call.claim.token == token


def settled(
    call: Record, token: str, attempt: int, outcome: Object | Fault, started_at: float, now: float, lease: float
) -> Record | None:
    """An attempt has ended. It may never have got as far as a claim, or have lost the one that it had."""
    if not isinstance(outcome, Fault):
        if not call.is_open:
            return None if call.result is not None else replace(call, late_result=outcome)
        attempts = _ended(call, now, "completed" if holds(call, token) else "superseded")
        return _final(call, "completed", now, attempts=attempts, result=outcome)
    if holds(call, token):
        return _after_fault(call, _ended(call, now, outcome.kind), outcome, now, lease)
    if _is_next(call, attempt):
        return _after_fault(call, (*call.attempts, AttemptEntry(started_at, now, outcome.kind)), outcome, now, lease)
    return None


def ran_inline(call: Record, outcome: Object | Fault, started_at: float, now: float, lease: float) -> Record:
    """The inline shortcut counts as the first attempt."""
    if isinstance(outcome, Fault):
        return _after_fault(call, (AttemptEntry(started_at, now, outcome.kind),), outcome, now, lease)
    return _final(call, "completed", now, attempts=(AttemptEntry(started_at, now, "completed"),), result=outcome)


def aged(call: Record, now: float) -> Record | None:
    """What time alone does: a claim lapses, or a call that has waited too long expires."""
    if call.claim:
        if now <= call.claim.until:
            return None
        fault = Fault(Kind.LOST, "the worker that was making the call was lost", may_have_run=True)
        return _after_fault(call, _ended(call, now, fault.kind), fault, now, lease=0)
    if call.status == "awaiting_approval" and call.approval and now > call.approval.expires_at:
        return refused(call, "expired", "nobody approved it in time", now)
    if call.status == "running" and now > call.ready_at + EXPIRY_SECONDS:
        return refused(call, "expired", f"it could not be sent within {EXPIRY_SECONDS // 60} minutes", now)
    return None


def restarted(call: Record, now: float, lease: float, *, even_if_not_due: bool = False) -> Record | None:
    """Note that a new orchestration is being started, so that many readers do not start one each."""
    if call.status != "running" or not (even_if_not_due or (call.claim is None and now >= call.due_at)):
        return None
    return replace(call, run=call.run + 1, due_at=max(now, call.ready_at) + lease)


def refused(call: Record, code: str, message: str, now: float) -> Record | None:
    """Fail a call between attempts."""
    if not call.is_open or call.claim:
        return None
    return _final(call, "failed", now, error=CallError(code, message, call.may_have_run))


def cancelled(call: Record, now: float) -> Record | None:
    if not call.is_open:
        return None
    ran = call.may_have_run or call.claim is not None
    error = CallError(
        "cancelled", "it was cancelled, and may have run" if ran else "it was cancelled before it ran", ran
    )
    return _final(call, "cancelled", now, attempts=_ended(call, now, "cancelled"), error=error)


def decided(call: Record, approved: bool, by: str, reason: str | None, now: float, lease: float) -> Record | None:
    if call.status != "awaiting_approval" or call.approval is None or now > call.approval.expires_at:
        return None
    approval = replace(call.approval, decision="approved" if approved else "denied", decided_by=by, reason=reason)
    if approved:
        return replace(call, approval=approval, status="running", ready_at=now, due_at=now + lease)
    return refused(replace(call, approval=approval), "denied", f"{by} denied it{f': {reason}' if reason else ''}", now)


def _is_next(call: Record, attempt: int) -> bool:
    return call.status == "running" and call.claim is None and attempt == len(call.attempts) + 1


def _ended(call: Record, now: float, outcome: str) -> tuple[AttemptEntry, ...]:
    if call.claim is None:
        return call.attempts
    return (*call.attempts[:-1], replace(call.attempts[-1], ended_at=now, outcome=str(outcome)))


def _after_fault(call: Record, attempts: tuple[AttemptEntry, ...], fault: Fault, now: float, lease: float) -> Record:
    ran, made = call.may_have_run or fault.may_have_run, len(attempts)
    step = decide(
        fault, repeatable=call.repeatable, attempts_left=call.max_attempts - made, attempt=made, may_resend=False
    )
    if isinstance(step, Fail):
        error = CallError(step.code, fault.message, ran, fault.retry_after, fault.required_capabilities)
        return _final(call, "failed", now, attempts=attempts, error=error)
    ready_at = now + step.after
    return replace(
        call, attempts=attempts, claim=None, progress=None, may_have_run=ran, ready_at=ready_at, due_at=ready_at + lease
    )


def _final(
    call: Record,
    status: Status,
    now: float,
    *,
    attempts: tuple[AttemptEntry, ...] | None = None,
    result: Object | None = None,
    error: CallError | None = None,
) -> Record:
    return replace(
        call,
        status=status,
        finished_at=now,
        attempts=call.attempts if attempts is None else attempts,
        claim=None,
        progress=None,
        may_have_run=error.may_have_run if error else True,
        result=result,
        error=error,
    )
