"""What a tool's rules make of one call. It reads nothing and sends nothing, so `explain` can ask too."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from .. import expressions
from ..auth import Caller
from ..calls.model.phases import Hold
from ..catalog import Tool
from ..errors import Problem
from ..jsontext import Object
from ..registry.fields import MANAGER, USER


class Denial(Problem):
    def __init__(self, rule: str, words: str) -> None:
        super().__init__("denied_by_rule", words)
        self.rule = self.facts["rule"] = rule


@dataclass(frozen=True, slots=True)
class Verdict:
    fixed: Object
    holds: tuple[Hold, ...]
    """Each distinct approver, in the order in which they are asked."""
    redacted: frozenset[str]


def variables_of(caller: Caller, call_id: str, arguments: Object, after_untrusted: bool | None) -> Object:
    """What a rule's expressions see of a call."""
    user = {
        "email": caller.email.lower(),
        "roles": sorted(caller.roles),
        "region": caller.region,
        "workspace": caller.workspace,
        "manager": caller.manager and caller.manager.lower(),
    }
    return {"args": arguments, "user": user, "call": {"id": call_id}, "after_untrusted": after_untrusted is not False}


async def judge(
    tool: Tool, variables: Mapping[str, Any], now: float, record: Callable[[Object], Awaitable[Any]] | None
) -> Verdict:
    """Apply a tool's rules to one call. Raises a `Denial`, also if any expression has no value.

    `record` gives the record that these arguments name. If it is None, guards on `record` or `now` are left out.
    """
    if broken := tool.broken_rule:
        raise Denial(broken.place, f"This tool is refused until an admin mends its rule. {broken}.")
    fixed: Object = {}
    for name, (rule, text) in tool.fixed.items():
        fixed[name] = await _value(rule, expressions.evaluate(text, variables))
        if fixed[name] is None:  # To a server, null often means "no filter".
            raise _unchecked(rule, f"it has no value for {name}")
    if fixed:
        variables = {**variables, "args": variables["args"] | fixed}
    holds = [Hold(tool.approval, "Approval", None)] if tool.approval else []
    unsound: Denial | None = None
    guards, seen = tool.guards if record else tool.timeless_guards, {**variables, "now": now}
    if record and tool.reads_record:
        seen["record"] = await record(variables["args"])
    outcomes = await expressions.each_holds([guard.when for _, guard in guards], seen)
    for (rule, guard), applies in zip(guards, outcomes, strict=True):
        if isinstance(applies, expressions.RuleError):  # A later rule's own words would say more.
            unsound = unsound or _unchecked(rule, applies)
            continue
        if applies and guard.deny:
            raise Denial(rule, guard.deny)
        if applies and guard.approval:
            holds.append(Hold(guard.approval, rule, guard.reason or f"The rule `{guard.when}` applies."))
    if unsound:
        raise unsound
    redacted: frozenset[str] = frozenset()
    for rule, redact in tool.redactions:
        if not (redact.unless and await _value(rule, expressions.holds(redact.unless, variables))):
            redacted |= redact.fields
    return Verdict(fixed, _in_order(holds, variables["user"]), redacted)


def _in_order(holds: list[Hold], user: Object) -> tuple[Hold, ...]:
    distinct: dict[str, Hold] = {}
    for hold in sorted(holds, key=lambda hold: hold.approver != USER):
        if hold.approver == MANAGER and (user["manager"] or user["email"]) == user["email"]:
            raise Denial(hold.rule, "This needs the approval of the user's manager, and none is known.")
        if hold.approver not in distinct or not distinct[hold.approver].reason:
            distinct[hold.approver] = hold
    return tuple(distinct.values())


async def _value(rule: str, evaluation: Awaitable[Any]) -> Any:
    try:
        return await evaluation
    except expressions.RuleError as error:
        raise _unchecked(rule, error) from None


def _unchecked(rule: str, why: object) -> Denial:
    return Denial(rule, f"The rule {rule} could not be checked for this call: {why}.")
