"""`Undo`: whether a write can be undone, what is read for that before it is sent, and what an undo must wait for."""

from contextlib import suppress
from dataclasses import dataclass, replace

from .. import expressions, jsontext
from ..api.calls import NotUndone, NotUndoneCode
from ..auth import Caller
from ..calls.ledger.ledger import Ledger
from ..calls.ledger.watcher import Watcher
from ..calls.model.events import Stopped, UndoBegun
from ..calls.model.phases import Hold, Result
from ..calls.model.record import Record, Safeguards
from ..calls.model.transitions import BY_CHECK
from ..catalog import Catalog, Tool, server_denial
from ..catalog.snapshot import Index
from ..catalog.tools import rule_denial, rule_for
from ..jsontext import Object
from ..registry import ToolRule
from ..registry.fields import USER
from ..registry.rules import Undo
from ..store import Contents, SealError
from ..store.contents import Clear, weight_of
from ..upstream import Cause, Fault, unsent
from .field_names import HIDDEN
from .locks import Locks
from .reads import RuleReads, Unread, target_of, value_of, variables_for

_WORTH_ANOTHER_TRY = {
    *("unreachable", "circuit_open", "timeout", "upstream_error", "upstream_rate_limited", "upstream_unauthorized"),
    *("sign_in_required", "not_applied", "not_allowed", "stale_approval", "outcome_unknown"),
}
_CHANGED = "the record has changed since the write, so it was left as it is"
_UNREADABLE = "the record can no longer be read, so it may have changed since the write"
_NOT_YET = Stopped.because("not_allowed", "a later write to the same record has to be undone first")
_ASKED_AGAIN = Hold(USER, "Undo", "An earlier undo of this write did not run, so this one needs to be confirmed.")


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
    if rule.undo.uses("result") and _answer_to(call) is None:
        return refusal(
            "no_undo", "Its answer was lost, and its Undo needs a value from that. Undo it in the target system."
        )
    return None


def why_unusable(index: Index, caller: Caller, write: Record, rule: ToolRule) -> str | None:
    """Why this caller cannot use a tool that the write's undo needs. Only an admin is told which roles that takes."""
    assert rule.undo
    entry = index.registry.entries[write.request.server]
    listed = server.by_own_name if (server := index.servers.get(entry.id)) else {}

    def is_denied(who: Caller, name: str) -> bool:
        return bool(server_denial(who, entry) or rule_denial(who, entry, rule_for(entry, name)))

    needed = [rule.undo.tool]
    if rule.preview and rule.undo.uses("current"):
        needed += [write.request.own_name, rule.preview.tool]
    if (own := listed.get(rule.undo.tool)) and own.rule.preview and (own.approval or own.reads_record):
        needed.append(own.rule.preview.tool)
    for name in needed:
        if is_denied(caller.without_toolset, name):
            return f"The undo needs {name}, which this user may not use."
        if (tool := listed.get(name)) and (tool.under_review or tool.broken_rule):
            return f"The undo needs {name}, which waits for an admin to accept it or to mend its rule."
    if is_denied(caller, rule.undo.tool):
        return f"The undo needs {rule.undo.tool}, which is not in the toolset {caller.toolset}."
    return None


async def is_possible(index: Index, contents: Contents, caller: Caller, write: Record) -> bool:
    """Whether nothing is known to stop this caller from undoing the write. No large value is read to find out."""
    rule = rule_of(index, write)
    if (
        not (rule and rule.undo and write.is_of(caller))
        or why_not(write, rule)
        or why_unusable(index, caller, write, rule)
    ):
        return False
    answer = _answer_to(write) if rule.undo.uses("result") else None
    needed = (write.request.arguments, write.evidence.safeguards.before, answer.content if answer else None)
    if not any(weight_of(each) for each in needed):
        try:
            await arguments_for(rule.undo, await variables_after(contents, write, rule.undo))
        except (expressions.RuleError, SealError):
            return False
    return True


async def variables_after(contents: Contents, write: Record, undo: Undo) -> Object:
    """What an `Undo`'s expressions see of its write."""
    variables = variables_for(write, await contents.open(write.request.arguments, write.id)) | {"result": None}
    if undo.uses("result") and (answer := _answer_to(write)):
        variables["result"] = await value_of(await contents.open(answer.content, write.id, write.caller.owner))
    if before := write.evidence.safeguards.before:
        variables["before"] = await contents.open(before, write.id)
    return variables


async def arguments_for(undo: Undo, variables: Object) -> Object:
    """Raises a `RuleError` that names the argument which has no value."""
    values: Object = {}
    for name, text in undo.arguments.items():
        try:
            values[name] = await expressions.evaluate(text, variables)
        except expressions.RuleError as error:
            raise expressions.RuleError(f"{name} has no value, since {error}") from None
        if jsontext.dumps(HIDDEN) in await jsontext.adumps(values[name]):
            raise expressions.RuleError(f"a rule has hidden the value for {name}")
    return values


def may_be_made_again(undo: Record) -> bool:
    """Whether an undo changed nothing, for a reason that may pass. A refusal by a rule or another person stands."""
    if undo.failure is None or undo.ran is not False:
        return False
    return undo.failure.code in _WORTH_ANOTHER_TRY or _was_dropped(undo)


def holds_after(undo: Record) -> tuple[Hold, ...]:
    """The approval that the next undo needs first, lest a resent request overrule its user or ask an approver again."""
    return (_ASKED_AGAIN,) if undo.terms.holds or _was_dropped(undo) else ()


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
        if _has_succeeded(other):
            return None
        # These can be asked for again. But a user may drop one undo and want the rest, if `OnlyIf` shows that safe.
        if other.ran is None or (may_be_made_again(other) and not (_was_dropped(other) and undoing.only_if)):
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


def _answer_to(call: Record) -> Result | None:
    """The server's own result. A call that a check has settled has only the gateway's words in its place."""
    return call.evidence.late_result or (None if call.evidence.settled_by == BY_CHECK else call.result)


def _has_succeeded(call: Record) -> bool:
    answer = _answer_to(call)
    return bool(call.ran) and not (answer and answer.is_error)


def _was_dropped(undo: Record) -> bool:
    """Whether it was cancelled, left to expire, or denied by its own user."""
    is_declined = any(each.hold.approver == USER and not each.is_approval for each in undo.decisions)
    return is_declined or (undo.failure is not None and undo.failure.code in ("cancelled", "expired"))


def _changed_since(why: str = _CHANGED) -> Stopped:
    return Stopped.because("changed_since", why, "Undo.OnlyIf")
