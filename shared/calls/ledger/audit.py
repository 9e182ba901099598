"""A call's audit records, which are a view of its log."""

from ...api.calls import CANCELLED
from ...auth import Caller
from ...telemetry import audit
from ..model.log import Answers, Attempt, Decision, Edit, Note
from ..model.record import Record


def audit_log(call: Record, start: int, *, durable: bool, by: Caller | None = None, via: str | None = None) -> None:
    """Write the audit records of the log's entries from `start` on. `by` is the person who has caused them.

    `via` says what has made the call, where its record does not show that.
    """
    own = call.facts()
    facts = own | by.facts() if by else own
    via = via or ("script" if call.request.parent else "direct")
    attempt = sum(isinstance(entry, Attempt) for entry in call.log[:start])
    for entry in call.log[start:]:
        match entry:
            case Attempt(began_at=began_at, outcome=outcome):
                attempt += 1
                audit("attempt", **own, via=via, attempt=attempt, outcome=outcome, duration_ms=_ms(began_at, entry.at))
            case Note(kind="ended"):
                _audit_end(call, own | {"via": via}, entry.at, durable)
            case Decision(hold=hold):
                outcome = "approved" if entry.is_approval else "denied"
                audit("approval", **facts, rule=hold.rule, requested_by=call.caller.email, outcome=outcome)
            case Edit():
                audit("edit", **facts)
            case Answers(actions=actions):
                audit("answer", **facts, outcome=",".join(actions))
            case Note(kind="late_result") if late := call.evidence.late_result:
                audit("late_result", **own, outcome="tool_error" if late.is_error else "completed")
            case Note(kind="resolved"):
                audit("resolution", **facts, requested_by=call.caller.email, outcome=_did_it_run(call))
            case Note(kind="check_ended"):  # If the call has ended just now, its own record says if it is in doubt.
                outcome = _did_it_run(call) if call.evidence.settled_by else "unknown"
                audit("check", **own, outcome=outcome, in_doubt=call.status == CANCELLED and call.is_in_doubt)


def _audit_end(call: Record, facts: dict[str, str | None], at: float | None, durable: bool) -> None:
    failure, result, holds = call.failure, call.result, call.terms.holds and call.holds_so_far
    outcome = failure.code if failure else "tool_error" if result and result.is_error else "completed"
    rule = (failure and failure.rule) or (holds and holds[-1].rule)
    audit(
        "call",
        **facts,
        **({"rule": rule} if rule else {}),
        **({"approval_expired": True} if outcome == "expired" and len(holds) > len(call.decisions) else {}),
        **({"result_bytes": result.size} if result and result.size is not None else {}),
        effect=call.terms.effect,
        outcome=outcome,
        may_have_run=call.evidence.may_have_run,
        in_doubt=call.is_in_doubt,
        attempts=call.attempts,
        durable=durable,
        duration_ms=_ms(call.request.created_at, at),
    )


def _did_it_run(call: Record) -> str:
    return "ran" if call.ran else "did_not_run"


def _ms(since: float, until: float | None) -> int:
    return round(((until or since) - since) * 1000)
