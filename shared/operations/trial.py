"""Trying arguments against a tool's rules, with nothing sent and nothing spent."""

from ..api.admin import Trial, TrialHold
from ..auth import Caller
from ..calls.previews import Previews
from ..calls.rule_inputs import variables_of
from ..calls.verdict import Denial, judge
from ..catalog import Tool
from ..errors import Problem
from ..jsontext import Object


async def try_rules(previews: Previews, user: Caller, tool: Tool, arguments: Object, after_untrusted: bool) -> Trial:
    try:
        checked = await tool.checked(arguments, None)
        variables = variables_of(user, "0" * 32, checked, after_untrusted)
        verdict = await judge(tool, variables)
        if verdict.holds:
            await previews.check(user, tool, variables | {"args": checked | verdict.fixed})
    except Denial as denial:
        return Trial("denied", denial.rule, denial.detail)
    except Problem as problem:
        return Trial("invalid", None, problem.detail)
    holds = [TrialHold(hold.approver, hold.rule, hold.reason) for hold in verdict.holds]
    outcome = Trial("held", holds[0].rule, holds[0].reason) if holds else Trial("runs", None, None)
    return Trial(outcome.outcome, outcome.rule, outcome.message, holds, verdict.fixed, sorted(verdict.redacted))
