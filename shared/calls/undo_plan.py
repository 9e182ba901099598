"""From a write and its `Undo` rule to the call that would take it back."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from .. import expressions, jsontext, memory
from ..api.calls import CallRequest, NotUndone, validated
from ..auth import Caller
from ..jsontext import Object
from ..registry import ToolRule
from ..rules import undo
from ..rules.field_names import HIDDEN
from ..rules.reads import arguments_of
from ..rules.redaction import EVERY_FIELD, hidden_in
from ..store import SealError
from ..store.contents import Clear
from .model.record import Record, Undoing
from .service import Calls


class Plan(NamedTuple):
    request: CallRequest
    undoing: Undoing
    record: frozenset[str]
    """The values by which its record is known, such as an id."""
    obstacle: str | None
    """Why the caller cannot use a tool that it needs."""


async def plan_undo(calls: Calls, caller: Caller, write: Record, conversation: str | None) -> Plan | NotUndone:
    index = await calls.admission.catalog.current()
    rule = undo.rule_of(index, write)
    if refusal := undo.why_not(write, rule):
        return refusal
    assert rule
    try:
        with memory.Lease():
            return await _planned(calls, write, rule, conversation, undo.why_unusable(index, caller, write, rule))
    except (expressions.RuleError, SealError) as error:
        return NotUndone(write.id, "no_undo", f"The undo's arguments could not be worked out: {error}.")


async def _planned(calls: Calls, write: Record, rule: ToolRule, conversation: str | None, obstacle: str | None) -> Plan:
    """An argument that comes from a field that is hidden, or was at the time of the write, is sent and never shown."""
    contents, request, given = calls.ledger.contents, write.request, rule.undo
    assert given
    variables = await undo.variables_after(contents, write, given)
    values = await undo.arguments_for(given, variables)
    hidden_then = {*write.evidence.safeguards.hidden_before, *write.terms.unredacted}
    hidden = await calls.viewer.disclosure.of_preview(write) | hidden_then
    unshown = {*(request.undoing.unshown if request.undoing else ())}
    secret = await _needing(hidden, unshown, given.arguments, variables, values) if hidden or unshown else ()
    facts = expressions.inputs(given.only_if, variables) if given.only_if else {}
    asked = {
        "tool": given.tool,
        "server": request.server,
        "arguments": values,
        "headers": await contents.open(request.headers, write.id) if request.headers else None,
        "conversation": conversation or request.conversation,
        "can_ask_user": request.can_ask_user,
        "durable": True,
    }
    undoing = Undoing(
        of=write.id,
        own_name=request.own_name,
        only_if=given.only_if,
        facts=Clear(facts | {"args": variables["args"]}),
        unshown=secret,
        hidden=tuple(sorted(hidden)) if secret else (),
    )
    known_by = await arguments_of(rule.preview.arguments, variables) if rule.preview else values
    return Plan(validated(CallRequest, asked), undoing, frozenset(map(jsontext.digest, known_by.values())), obstacle)


def is_same_record(ours: frozenset[str], theirs: frozenset[str]) -> bool:
    """Two tools may know one record by more or fewer values. Records that cannot be told apart count as one."""
    return ours <= theirs or theirs <= ours


async def _needing(
    hidden: frozenset[str], unshown: Iterable[str], sources: dict[str, str], variables: Object, values: Object
) -> tuple[str, ...]:
    """The arguments that would be different if the hidden fields, and the write's own unshown arguments, were gone."""
    if EVERY_FIELD in hidden:
        return tuple(values)
    parts: list[Any] = await hidden_in([variables.get("before"), variables["result"]], hidden)
    blind = variables | {
        "before": parts[0],
        "result": parts[1],
        "args": variables["args"] | dict.fromkeys(unshown, HIDDEN),
    }
    needing = []
    for name, text in sources.items():
        with suppress(expressions.RuleError):
            if await expressions.evaluate(text, blind) == values[name]:
                continue
        needing.append(name)
    return tuple(needing)
