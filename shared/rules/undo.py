"""`Undo`: whether a write can be undone, what is read for that before it is sent, and what an undo must wait for."""

from contextlib import suppress
from dataclasses import dataclass, replace

from .. import expressions
from ..api.calls import NotUndone, NotUndoneCode
from ..calls.ledger.ledger import Ledger
from ..calls.ledger.watcher import Watcher
from ..calls.model.events import Stopped, UndoBegun
from ..calls.model.record import Record, Safeguards
from ..catalog import Catalog, Tool
from ..catalog.snapshot import Index
from ..catalog.tools import rule_for
from ..registry import ToolRule
from ..store.contents import Clear
from ..upstream import Cause, Fault, unsent
from .locks import Locks
from .reads import RuleReads, Unread, target_of

_WORTH_ANOTHER_TRY = {
    *("unreachable", "circuit_open", "timeout", "upstream_error", "upstream_rate_limited", "upstream_unauthorized"),
    *("sign_in_required", "expired", "not_applied", "not_allowed", "stale_approval", "outcome_unknown"),
}
_CHANGED = "the record has changed since the write, so it was left as it is"
_UNREADABLE = "the record can no longer be read, so it may have changed since the write"


def rule_of(index: Index, call: Record) -> ToolRule | None:
    """Today's rule for a stored call's tool, if that has an `Undo` that is not known to be broken."""
    entry = index.registry.entries.get(call.request.server)
    if entry is None or not any(each.undo for each in entry.tools.values()):
        return None
    rule = rule_for(entry, call.request.own_name)
    tool = server.by_own_name.get(call.request.own_name) if (server := index.servers.get(entry.id)) else None
    return rule if rule.undo and not (tool and tool.broken_undo) else None


def why_not(call: Record, rule: ToolRule | None) -> NotUndone | None:
    """Why the call cannot be undone, as far as its record and its rule show."""

    def refusal(code: NotUndoneCode, detail: str) -> NotUndone:
        return NotUndone(call.id, code, detail)

    if call.terms.effect == "read":
        return refusal("no_undo", "It is a read, so it changed nothing.")
    if call.is_open and (call.is_running or call.ran is None):
        return refusal("outcome_unknown", "It has not ended. Wait for it, or cancel it.")
    if call.is_open:
        return refusal("did_not_run", "It is still waiting for a person. Deny it, or cancel it.")
    if call.ran is None:
        return refusal("outcome_unknown", "It is not known whether it ran. Look in the target system.")
    if not _has_succeeded(call):
        return refusal("did_not_run", "The tool reported an error." if call.ran else "It did not run.")
    if rule is None or rule.undo is None:
        return refusal("no_undo", f"{call.request.tool} has no Undo rule that works.")
    if call.is_erased:
        return refusal("no_undo", "Its content has been erased.")
    if rule.undo.uses("before") and call.evidence.safeguards.before is None:
        return refusal("no_undo", "The record was not read before it was changed, so its old values are not known.")
    return None


def may_be_made_again(undo: Record) -> bool:
    """Whether an undo changed nothing, for a reason that may pass. A refusal by a person or a rule stands."""
    return undo.failure is not None and undo.ran is False and undo.failure.code in _WORTH_ANOTHER_TRY


async def with_before(safeguards: Safeguards, reads: RuleReads, call: Record, tool: Tool) -> Safeguards:
    """Add the record that a write is about to change. If its read fails, the write goes, and cannot be undone.

    The call has the record's lock by now. Raises a `Fault` if the write could not be sent either.
    """
    undo, preview, contents = tool.rule.undo, tool.rule.preview, reads.ledger.contents
    if not (undo and preview and undo.uses("before")):
        return safeguards
    try:
        reading = await reads.read(call, await contents.open(call.request.arguments, call.id), tool, preview)
    except Unread as unread:
        unread.raise_if_unsent()
        return safeguards
    before = await contents.stow(Clear(reading.variables["result"]), call.id, call.caller.owner)
    return replace(safeguards, before=before, hidden_before=tuple(sorted(reading.redactable)))


@dataclass(slots=True)
class UndoChecks:
    catalog: Catalog
    ledger: Ledger
    watcher: Watcher
    locks: Locks

    async def wait_for_turn(self, call: Record) -> Stopped | None:
        """Wait for the undo of a later write to the same record, and stop this one if that leaves it unsafe.

        Raises a `Fault` if the wait takes long.
        """
        undoing = call.request.undoing
        assert undoing
        if not undoing.after or (stored := await self.ledger.read(undoing.after)) is None:
            return None
        (stored,) = await self.watcher.watch([stored], self.ledger.lease * 2 / 3, lambda calls: not calls[0].is_open)
        if (other := stored.value).is_open:
            raise unsent(Cause.BUSY, "a later write to the same record has yet to be undone")
        if _has_succeeded(other):
            return None
        if other.ran is None or may_be_made_again(other):  # So this one, too, can be asked for again.
            return Stopped.because("not_allowed", "a later write to the same record has to be undone first")
        if undoing.only_if is None or (other.failure and other.failure.code == "changed_since"):
            return _changed_since()
        return None

    async def objection(self, reads: RuleReads, call: Record, tool: Tool) -> Stopped | None:
        """Why the undo must not be sent, or sent again, if its record has changed. Raises a `Fault` for an outage."""
        if call.is_under_way or (why := await self._why_changed(reads, call, tool)) is None:
            return None
        if call.evidence.may_have_run:
            said = "it may have run, and is not sent again, since the record may have changed"
            return Stopped.because("outcome_unknown", said)
        return _changed_since(why)

    async def _why_changed(self, reads: RuleReads, call: Record, tool: Tool) -> str | None:
        undoing = call.request.undoing
        assert undoing
        if write := await self.ledger.read(undoing.of):  # So that it is known to be undone after this record has gone.
            await self.ledger.change(write, UndoBegun(call.id))
        if undoing.only_if is None:
            return None
        facts = await self.ledger.contents.open(undoing.facts, call.id)
        own = await self.ledger.contents.open(call.request.arguments, call.id)
        variables = {"result": None, **facts}
        if ("current",) in {path[:1] for path in expressions.paths(undoing.only_if)}:
            of = await self.catalog.find_again(call.caller.without_toolset, call.request.server, undoing.own_name)
            if of is None or (preview := of.rule.preview) is None:
                return _UNREADABLE
            if target := await target_of(call, facts["args"], preview):
                await self.locks.take(target, call.id, lambda _: True)
            if not tool.rule.preview or target != await target_of(call, own, tool.rule.preview):
                reads = reads.shared()  # What has been read so far was not read under this lock.
            try:
                variables["current"] = (await reads.read(call, facts["args"], of, preview)).variables["result"]
            except Unread as unread:
                if unread.sign_in:
                    raise Fault(unread.sign_in) from None
                if unread.failed or unread.is_outage:
                    raise unsent(Cause.UNREACHABLE, f"the record could not be read: {unread}") from None
                return _UNREADABLE
        expected = [facts["args"]]
        if call.evidence.may_have_run:  # The record may also be as the undo's own earlier send has left it.
            expected.append(facts["args"] | own)
        for arguments in expected:
            with suppress(expressions.RuleError):
                if await expressions.holds(undoing.only_if, variables | {"args": arguments}):
                    return None
        return _CHANGED


def _has_succeeded(call: Record) -> bool:
    result = call.result or call.evidence.late_result
    return bool(call.ran) and not (result and result.is_error)


def _changed_since(why: str = _CHANGED) -> Stopped:
    return Stopped.because("changed_since", why, "Undo.OnlyIf")
