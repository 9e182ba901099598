"""Held calls: who may decide one, listing them, and deciding."""

from contextlib import suppress
from dataclasses import dataclass

from ... import jsontext, memory
from ...api.calls import CANCELLED, ApprovalRequest, ApprovalsQuery, CallList
from ...api.limits import MAX_LIST_BYTES
from ...auth import Caller
from ...errors import Problem
from ...registry.fields import MANAGER, USER, describe_approver
from ...store import Stored, StoreError
from ...store.contents import weight_of
from ..ledger.index import id_in
from ..ledger.ledger import Ledger
from ..ledger.listing import position_of, read_in_order
from ..model.events import Decided, Shown
from ..model.phases import Hold, ToApprove, Waiting
from ..model.record import Record
from ..showing import UNREADABLE, Viewer

_EDITED = "This call has been edited since you were shown it. Read it again, and then decide."


def is_approver(caller: Caller, call: Record) -> bool:
    """Whether the caller is, or was, asked to approve the call."""
    return any(_is_for(caller, call, hold) for hold in call.holds_so_far)


@dataclass(frozen=True, slots=True)
class HeldPage:
    """A page of the calls that wait for one approver, with the cursor of the next page."""

    calls: list[Stored[Record]]
    next: str | None

    def etag(self, rules_version: str) -> str:
        """A tag that changes whenever the approver would be shown something new, and needs no call's content."""
        asked = [(each.value.id, each.value.edits, len(each.value.decisions)) for each in self.calls]
        return f'W/"{jsontext.digest(asked, self.next, rules_version)}"'

    async def show(self, ledger: Ledger, viewer: Viewer, caller: Caller) -> CallList:
        await memory.cover(sum(weight_of(each.value.request.arguments) for each in self.calls), caller.owner)
        for stored in self.calls:
            await note_shown(ledger, caller, stored)
        return CallList([await viewer.show(each.value, caller, is_covered=True) for each in self.calls], self.next)


async def waiting_for(ledger: Ledger, caller: Caller, query: ApprovalsQuery) -> HeldPage:
    """The calls that wait for this caller's decision, oldest first. Only the records of the page are read.

    Large arguments can end a page early. With no `limit`, such calls are left out until others have been decided.
    """
    items = {id_in(item): item for item in await ledger.index.held_for(caller, query.conversation)}
    positions = sorted(each for each in map(position_of, items.values()) if each > (query.cursor or ""))
    now, weight, last = ledger.clock(), 0, None
    page: list[Stored[Record]] = []
    async for position, stored in read_in_order(positions[: query.limit], ledger.read):
        call, more = stored.value, weight_of(stored.value.request.arguments)
        has_room = not (weight and more) or weight + more <= MAX_LIST_BYTES
        if query.limit and not has_room:
            break
        if has_room and query.conversation in (None, call.request.conversation) and _awaits(caller, call, now):
            page.append(stored)
            weight += more
        last = position
    else:
        last = positions[query.limit - 1] if query.limit and len(positions) > query.limit else None
    return HeldPage(page, last)


async def approve_or_deny(
    ledger: Ledger,
    viewer: Viewer,
    caller: Caller,
    stored: Stored[Record],
    body: ApprovalRequest,
    *,
    has_seen: bool = False,
) -> Record:
    """Apply the caller's decision. The same decision again is harmless.

    `has_seen` says that the decision has come with the arguments that the call has now.
    """
    call = stored.value
    if not call.holds_so_far:
        if body.approved and call.edits and call.is_of(caller):  # Their edit has taken it out of its guard.
            return call
        raise Problem("conflict", "This call needs no approval.")
    if not is_approver(caller, call):
        who = describe_approver(call.holds_so_far[-1].approver)
        raise Problem("forbidden", f"This call must be decided by {who}.")
    if (hold := _hold_answered(caller, call, body)) is None:
        raise Problem("conflict", "This call has not asked for your decision as that approver.")
    if body.approved and isinstance(call.ask, ToApprove) and UNREADABLE in await viewer.arguments(call, caller.owner):
        raise Problem("conflict", "This call's arguments can no longer be read, so it can only be denied.")
    if body.approved and not has_seen and _has_yet_to_see(caller, call):
        raise Problem("conflict", _EDITED)
    event = Decided(hold.approver, body.approved, caller, body.reason, call.edits)
    if (call := (await ledger.change(stored, event, caller))[0].value).edits != event.edits:
        raise Problem("conflict", _EDITED)
    taken = next((each for each in call.decisions if each.hold.approver == hold.approver), None)
    if taken is None:
        state = "cancelled" if call.status == CANCELLED else "left to expire"
        raise Problem("conflict", f"This call has already been {state}.")
    if taken.is_approval != body.approved:
        state = "approved" if taken.is_approval else "denied"
        raise Problem("conflict", f"This call has already been {state} by {taken.by.email}.")
    return call


async def note_shown(ledger: Ledger, caller: Caller, stored: Stored[Record]) -> None:
    """Note that an approver is being shown a call that has been edited since they were first asked."""
    if _has_yet_to_see(caller, stored.value):
        with suppress(StoreError):
            await ledger.change(stored, Shown(stored.value.edits, caller.email.lower()))


def _has_yet_to_see(caller: Caller, call: Record) -> bool:
    match call.ask:
        case ToApprove(hold, tuple(seen_by)):
            return caller.email.lower() not in seen_by and _is_for(caller, call, hold)
    return False


def _is_for(caller: Caller, call: Record, hold: Hold) -> bool:
    """A role needs someone else, in the same workspace, who holds it. A manager decides from any workspace."""
    if hold.approver == USER:
        return call.is_of(caller)
    if caller.may_be(call.caller):
        return False
    if hold.approver == MANAGER:
        return (call.caller.manager or "").lower() in caller.verified_addresses
    return caller.workspace == call.caller.workspace and hold.approver in caller.roles


def _awaits(caller: Caller, call: Record, now: float) -> bool:
    match call.phase:
        case Waiting(ToApprove(hold), until=until):
            return now <= until and _is_for(caller, call, hold)
    return False


def _hold_answered(caller: Caller, call: Record, body: ApprovalRequest) -> Hold | None:
    """The approval that a decision names, or else the latest that is the caller's to give.

    An approval that names none, from someone who has approved already, is a repeat of that approval.
    """
    holds = [hold for hold in reversed(call.holds_so_far) if _is_for(caller, call, hold)]
    if body.approver:
        return next((hold for hold in holds if hold.approver == body.approver.lower()), None)
    given = {each.hold.approver for each in call.decisions if body.approved and caller.may_be(each.by)}
    return next(iter([hold for hold in holds if hold.approver in given] or holds), None)
