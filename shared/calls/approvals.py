"""Calls that wait for a person. Approval is a state of the record; nothing runs or sleeps meanwhile."""

from .. import memory
from ..api.calls import Call
from ..api.limits import MAX_LIST_BYTES
from ..api.statuses import AWAITING_APPROVAL, CANCELLED
from ..auth import Caller
from ..errors import Problem
from ..store import Stored
from ..store.contents import weight_of
from ..telemetry import audit
from . import states
from .content import UNREADABLE, open_arguments
from .ledger import Ledger
from .record import Record


def may_decide(caller: Caller, call: Record) -> bool:
    """`user` is the owner's own confirmation. A role needs someone else, in the same workspace, who holds it."""
    if call.approval is None:
        return False
    is_owner = caller.owner == call.caller.owner
    if call.approval.approver == "user":
        return call.is_of(caller)
    return not is_owner and caller.workspace == call.caller.workspace and call.approval.approver in caller.roles


async def waiting_for(ledger: Ledger, caller: Caller, conversation: str | None) -> list[Call]:
    """Oldest first. Calls with large arguments are listed while there is room, and the rest as those are decided."""
    now, listed, weight = ledger.clock(), [], 0
    for call in sorted(await ledger.held_for(caller), key=lambda call: call.created_at):
        if conversation not in (None, call.conversation):
            continue
        more = weight_of(call.arguments)
        has_room = not (weight and more) or weight + more <= MAX_LIST_BYTES
        if has_room and call.status == AWAITING_APPROVAL and may_decide(caller, call) and not states.expired(call, now):
            listed.append(call)
            weight += more
    await memory.cover(weight, caller.owner)
    return [await ledger.show(call, caller, is_covered=True) for call in listed]


async def decide(ledger: Ledger, caller: Caller, stored: Stored[Record], approved: bool, reason: str | None) -> Record:
    if stored.value.approval is None:
        raise Problem("conflict", "This call needs no approval.")
    if not may_decide(caller, stored.value):
        approver = stored.value.approval.approver
        who = "the user who made it" if approver == "user" else f"another person, who holds the role {approver}"
        raise Problem("forbidden", f"This call must be decided by {who}.")
    is_held = stored.value.status == AWAITING_APPROVAL
    if approved and is_held and UNREADABLE in await open_arguments(stored.value, ledger.contents, caller.owner):
        raise Problem("conflict", "This call's arguments can no longer be read, so it can only be denied.")
    reason = reason and reason.replace("\0", "")  # In the store, a text that starts so is one that has been sealed.
    stored, applied = await ledger.decide(
        stored, lambda call: states.decided(call, approved, caller.email, reason, ledger.clock(), ledger.lease)
    )
    call, decision = stored.value, "approved" if approved else "denied"
    if applied:
        audit("approval", **{**call.facts(), **caller.facts()}, requested_by=call.caller.email, outcome=decision)
    elif (earlier := call.approval and call.approval.decision) != decision:
        state = earlier or ("cancelled" if call.status == CANCELLED else "left to expire")
        raise Problem("conflict", f"This call has already been {state}.")
    return call
