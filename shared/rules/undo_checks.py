"""What an `Undo` rule does just before a send: it reads a write's old values, and checks that an undo may still go."""

from contextlib import suppress
from dataclasses import dataclass, replace

from .. import expressions
from ..calls.ledger.ledger import Ledger
from ..calls.ledger.watcher import Watcher
from ..calls.model.events import Stopped, UndoBegun
from ..calls.model.record import Record, Safeguards
from ..catalog import Catalog, Tool
from ..registry.rules import Undo
from ..store import Contents
from ..store.contents import Clear
from ..upstream import Cause, Fault, unsent
from .locks import Locks
from .reads import RuleReads, Unread, target_of
from .undo import has_succeeded, may_be_made_again, variables_after, was_dropped

_CHANGED = "the record has changed since the write, so it was left as it is"
_UNREADABLE = "the record can no longer be read, so it may have changed since the write"
_NOT_YET = Stopped.because("not_allowed", "a later write to the same record has to be undone first")


async def with_before(safeguards: Safeguards, reads: RuleReads, call: Record, tool: Tool) -> Safeguards:
    """Add the record that a write is about to change. If its read fails, the write goes, and cannot be undone.

    The call has the record's lock by now. Raises a `Fault` if the write could not be sent either.
    """
    undo, preview, contents = tool.rule.undo, tool.rule.preview, reads.ledger.contents
    if not (undo and preview and undo.uses("before")) or call.is_under_way:
        return safeguards
    try:
        reading = await reads.read(call, await contents.open(call.request.arguments, call.id), tool, preview)
    except Unread as unread:
        unread.raise_if_unsent()
        return safeguards
    if call.evidence.may_have_run and await _may_be_its_work(contents, call, undo, reading.variables["result"]):
        return safeguards
    before = await contents.stow(Clear(reading.variables["result"]), call.id, call.caller.owner)
    return replace(safeguards, before=before, hidden_before=tuple(sorted(reading.redactable)))


async def _may_be_its_work(contents: Contents, write: Record, undo: Undo, current: object) -> bool:
    """Whether the record may be as an earlier send of the write has left it. If not, the next send overwrites it."""
    assert undo.only_if  # A rule that uses `before` has one.
    with suppress(expressions.RuleError):
        return await expressions.holds(
            undo.only_if, await variables_after(contents, write, undo) | {"current": current}
        )
    return True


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
        if has_succeeded(other):
            return None
        # These can be asked for again. But a user may drop one undo and want the rest, if `OnlyIf` shows that safe.
        if other.ran is None or (may_be_made_again(other) and not (was_dropped(other) and undoing.only_if)):
            return _NOT_YET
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
        after = call.request.undoing.after if call.request.undoing else None
        if after and (other := await self.ledger.read(after)) and may_be_made_again(other.value):
            return _NOT_YET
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
            own_target = await target_of(call, own, tool.rule.preview) if tool.rule.preview else None
            targets = {await target_of(call, facts["args"], preview), own_target}
            for target in sorted(filter(None, targets)):  # In one order, lest two undos wait for each other.
                await self.locks.take(target, call.id, lambda _: True)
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


def _changed_since(why: str = _CHANGED) -> Stopped:
    return Stopped.because("changed_since", why, "Undo.OnlyIf")
