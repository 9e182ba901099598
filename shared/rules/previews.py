"""`Preview`: what approvers see of the record that a call would change, and whether that still stands."""

from contextlib import suppress

from .. import expressions, jsontext
from ..calls.model.phases import Round
from ..calls.model.record import Record
from ..catalog import Tool
from ..jsontext import Object
from ..registry.rules import Preview
from ..store import SealError
from ..store.contents import Clear, Content
from ..upstream import Cause, Fault, unsent
from .locks import Locks
from .reads import Reading, RecordOf, RuleReads, Unread, target_of
from .redaction import MAX_PREVIEW_BYTES, PREVIEW_TOO_LARGE


async def take(reads: RuleReads, call: Record, tool: Tool, rule: Preview) -> Content[Object]:
    """Read the preview of a call that is about to be held, or raise a `Problem`: nobody approves blind."""
    arguments = await reads.ledger.contents.open(call.request.arguments, call.id)
    try:
        reading = await reads.read(call, arguments, tool, rule)
        unchanged = await _unchanged(rule, reading)
    except Unread as unread:
        raise unread.refusal(is_for_guard=False) from None
    shown = await reading.shown()
    if len(await jsontext.adumps(shown)) > MAX_PREVIEW_BYTES:
        shown = PREVIEW_TOO_LARGE
    return Clear({"shown": shown, "unchanged": unchanged})


async def check(reads: RuleReads, call: Record, arguments: Object, tool: Tool, record: RecordOf | None) -> None:
    """Raise what reading the preview would before it sent anything. `record` is as for `RuleReads.prepare`."""
    assert tool.rule.preview
    try:
        await reads.prepare(call, arguments, tool, tool.rule.preview, record)
    except Unread as unread:
        raise unread.refusal(is_for_guard=record is None) from None


async def why_stale(reads: RuleReads, locks: Locks, call: Record, tool: Tool, rule: Preview) -> str | None:
    """Wait for the other writes to the call's record, and then say why its approval no longer stands, if so.

    Raises a `Fault` if that cannot be told just now.
    """
    # Once the write may have run, it may itself be what has changed the record. But a round that brings the
    # user's answers starts the tool again, so a tool that follows the protocol has not written yet.
    is_unwritten = not call.evidence.may_have_run or (isinstance(call.step, Round) and call.step.responses)
    has_own_check = call.request.undoing and call.request.undoing.only_if
    is_compared = call.terms.holds and rule.unchanged and is_unwritten and not has_own_check

    def may_follow(earlier: Record) -> bool:
        return not (is_compared and earlier.ended and earlier.ended.at > call.request.created_at)

    arguments = await reads.ledger.contents.open(call.request.arguments, call.id)
    target = await target_of(call, arguments, rule) if tool.effect != "read" else None
    if target and not await locks.take(target, call.id, may_follow):
        return "another write to the record may have run since the call was held, so the approval no longer stands"
    return await _change_since(reads, call, arguments, tool, rule) if is_compared else None


async def _change_since(reads: RuleReads, call: Record, arguments: Object, tool: Tool, rule: Preview) -> str | None:
    try:
        now = await _unchanged(rule, await reads.read(call, arguments, tool, rule))
    except Unread as unread:
        if unread.sign_in:
            raise Fault(unread.sign_in) from None
        if unread.is_outage:
            raise unsent(Cause.UNREACHABLE, f"its Preview could not be read again: {unread}") from None
        return f"what its approver saw could not be read again: {unread}"
    with suppress(SealError):
        if call.terms.preview and reads.ledger.contents.open_small(call.terms.preview, call.id)["unchanged"] == now:
            return None
    return "the record has changed since the call was held, so the approval no longer stands"


async def _unchanged(rule: Preview, reading: Reading) -> str:
    """A digest of the value of the rule's `Unchanged`."""
    try:
        value = await expressions.evaluate(rule.unchanged, reading.variables) if rule.unchanged else None
    except expressions.RuleError as error:
        raise Unread(f"Unchanged has no value: {error}", is_final=True) from None
    return await jsontext.avalue_digest(value)
