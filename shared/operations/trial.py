"""Trying arguments against a tool's rules, with nothing sent and nothing spent."""

from typing import Any

from ..api.admin import Trial, TrialHold
from ..auth import Caller
from ..calls.model.record import Record, Submission
from ..catalog import Tool
from ..errors import Problem
from ..gateway import Gateway
from ..jsontext import Object
from ..rules import previews
from ..rules.verdict import Denial
from ..store.contents import Clear


class _NoRecordGiven(Exception):
    """A guard reads the record. This is no `Problem`, which a rule's read would take for a refusal."""


async def try_rules(
    gateway: Gateway, user: Caller, tool: Tool, arguments: Object, after_untrusted: bool, record: Any
) -> Trial:
    async def given_record(call: Record, tool: Tool, with_fixed: Object) -> Any:
        await previews.check(admission.reads, call, with_fixed, tool, None)
        if record is None:
            raise _NoRecordGiven
        return record

    admission = gateway.calls.admission
    request = Submission(
        caller=user,
        server=tool.entry.id,
        tool=tool.name,
        own_name=tool.own_name,
        arguments=Clear(arguments),
        created_at=gateway.ledger.clock(),
    )
    try:
        tried = await admission.screen.draft(request, tool, given_record, after_untrusted, "0" * 32)
        if tried.record.terms.holds and tool.rule.preview:
            settled = await gateway.ledger.contents.open(tried.record.request.arguments, tried.record.id)
            await previews.check(admission.reads, tried.record, settled, tool, given_record)
    except _NoRecordGiven:
        return Trial("invalid", None, "A guard of this tool reads the record. Give one to try it with.")
    except Denial as denial:
        return Trial("denied", denial.rule, denial.detail)
    except Problem as problem:
        return Trial("invalid", None, problem.detail)
    holds = [TrialHold(hold.approver, hold.rule, hold.reason) for hold in tried.record.terms.holds]
    outcome = Trial("held", holds[0].rule, holds[0].reason) if holds else Trial("runs", None, None)
    return Trial(outcome.outcome, outcome.rule, outcome.message, holds, tried.fixed, sorted(tried.redacted))
