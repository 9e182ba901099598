"""`Undo`: whether a write can be undone, with which arguments, and whether an undo can be asked for again."""

from .. import expressions, jsontext
from ..api.calls import NotUndone, NotUndoneCode
from ..auth import Caller
from ..calls.model.phases import Hold, Result
from ..calls.model.record import Record
from ..calls.model.transitions import BY_CHECK
from ..catalog import server_denial
from ..catalog.snapshot import Index
from ..catalog.tools import rule_denial, rule_for
from ..jsontext import Object
from ..registry import ToolRule
from ..registry.fields import USER
from ..registry.rules import Undo
from ..store import Contents, SealError
from ..store.contents import weight_of
from .field_names import HIDDEN
from .reads import value_of, variables_for

_WORTH_ANOTHER_TRY = {
    *("unreachable", "circuit_open", "timeout", "upstream_error", "upstream_rate_limited", "upstream_unauthorized"),
    *("sign_in_required", "not_applied", "not_allowed", "stale_approval", "outcome_unknown"),
}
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
    if not has_succeeded(call):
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
    return undo.failure.code in _WORTH_ANOTHER_TRY or was_dropped(undo)


def holds_after(undo: Record) -> tuple[Hold, ...]:
    """The approval that the next undo needs first, lest a resent request overrule its user or ask an approver again."""
    return (_ASKED_AGAIN,) if undo.terms.holds or was_dropped(undo) else ()


def _answer_to(call: Record) -> Result | None:
    """The server's own result. A call that a check has settled has only the gateway's words in its place."""
    return call.evidence.late_result or (None if call.evidence.settled_by == BY_CHECK else call.result)


def has_succeeded(call: Record) -> bool:
    answer = _answer_to(call)
    return bool(call.ran) and not (answer and answer.is_error)


def was_dropped(undo: Record) -> bool:
    """Whether it was cancelled, left to expire, or denied by its own user."""
    is_declined = any(each.hold.approver == USER and not each.is_approval for each in undo.decisions)
    return is_declined or (undo.failure is not None and undo.failure.code in ("cancelled", "expired"))
