"""What a stored call goes through before each send. It is screened again, against the registry as it is by then."""

from dataclasses import dataclass, replace

from ...catalog import NeedsSignIn, Tool
from ...errors import Problem
from ...rules import previews
from ...rules.baselines import MOVED, Baselines
from ...rules.error_kinds import unquoted
from ...rules.locks import Locks
from ...rules.reads import NotSignedIn, RuleReads
from ...rules.undo_checks import UndoChecks, with_before
from ...rules.verdict import Denial
from ...store import SealError, Stored, StoreError
from ...upstream import Cause, Fault, unsent
from ..model.events import Admitted, Stopped
from ..model.phases import Admit, Poll, Round
from ..model.prepared import Prepared
from ..model.record import Record, Safeguards
from .admission import Admission
from .screen import Screened


@dataclass(slots=True)
class Readmission:
    admission: Admission
    baselines: Baselines
    locks: Locks
    undo: UndoChecks

    async def admit_late(self, call: Record) -> Admitted | Stopped:
        """Admit a call that was stored before its tool could be listed. Raises a `Fault` if it still cannot be."""
        admission, reads, step = self.admission, self.admission.reads.shared(), call.step
        assert isinstance(step, Admit)
        try:
            tool = await admission.catalog.find(call.caller, call.request.tool, call.request.server)
            screened = await admission.screen.first(call.id, call.request, tool, reads.record, step.dialect)
            screened = await admission.for_the_store(call.id, screened.held_first(call.terms.holds), tool, reads)
        except NeedsSignIn as need:
            raise Fault(need.failed) from None
        except SealError as error:
            raise unsent(Cause.SEALED, str(error)) from None
        except Problem as problem:
            if problem.status >= 500:
                raise unsent(Cause.UNREACHABLE, problem.detail) from None
            return Stopped.because(problem.code, problem.detail, problem.facts.get("rule"))
        admitted = Admitted(screened.request, screened.terms)
        if step.dialect and not admitted.terms.repeatable:
            try:
                found = await admission.twins.resolve(replace(call, request=admitted.request), may_join=False)
            except Problem as problem:
                raise StoreError(problem.detail) from None
            if isinstance(found, Stored):  # It has been accepted under an id of its own, and so can join no other.
                return Stopped.because("possible_repeat", f"the same call was made as {found.value.id}")
            if found.failure:
                return Stopped(found.failure)
        return await admission.ledger.contents.stow(admitted, call.id, call.caller.owner)

    async def readmit(self, call: Record) -> Prepared | Stopped:
        """Check a call before a send. Raises a `Fault` if it cannot be checked just now."""
        admission, reads, request = self.admission, self.admission.reads.shared(), call.request
        tool = admission.builtins.tools.get(request.tool)
        tool = tool or await admission.catalog.find_again(call.caller, request.server, request.own_name)
        if tool is None:
            return Stopped.because("not_allowed", "the tool is no longer available to this user")
        effect = tool.effect if call.terms.effect == "read" else call.terms.effect
        repeatable, verify = call.terms.repeatable and tool.repeatable, tool.rule.verify if effect != "read" else None
        safeguards = await self._safeguards(call, tool, repeatable, is_read=effect == "read")
        if isinstance(safeguards, Stopped):
            return safeguards
        try:
            screened = await admission.screen.again(call, tool, None)
            terms = replace(call.terms, effect=effect, repeatable=repeatable, has_verify=verify is not None)
            terms = replace(terms, after_untrusted=screened.terms.after_untrusted, unredacted=screened.terms.unredacted)
            call = replace(call, terms=terms)
            if request.undoing and not call.evidence.may_have_run and (stopped := await self.undo.wait_for_turn(call)):
                return stopped
            # An undo may need two locks. It takes both here, before any rule has read the record.
            if request.undoing and (stopped := await self.undo.objection(reads, call, tool)):
                return stopped
            if stopped := await self._objection(reads, call, tool, screened):
                return stopped
            if tool.rule.undo:
                safeguards = await with_before(safeguards, reads, call, tool)
            if verify:
                safeguards = replace(safeguards, baseline=await self.baselines.before_send(call, tool, verify))
        except NotSignedIn as need:
            raise Fault(need.failed) from None
        except Problem as problem:
            if problem.status >= 500:
                raise unsent(Cause.UNREACHABLE, problem.detail) from None
            code = "not_allowed" if problem.code == "invalid_request" else "denied_by_rule"
            return Stopped.because(code, unquoted(problem.detail), problem.facts.get("rule"))
        except SealError as error:
            raise unsent(Cause.SEALED, f"it can no longer be read: {error}") from None
        call = replace(call, evidence=replace(call.evidence, safeguards=safeguards))
        return Prepared(call, tool, False, screened.fixed, screened.redacted | request.hidden)

    async def _safeguards(self, call: Record, tool: Tool, repeatable: bool, *, is_read: bool) -> Safeguards | Stopped:
        """What this send would be made with. Once the call may have run, a key counts only if it is the same one."""
        key_place = str(tool.key) if tool.key and not is_read else None
        can_settle = key_place or tool.rule.verify
        destination = await self.admission.keyring.destination(tool.entry, call.caller) if can_settle else None
        if not call.evidence.may_have_run:
            return Safeguards(key_place, destination)
        earlier = call.evidence.safeguards
        if (key_place, destination) == (earlier.key_place, earlier.sent_to) and key_place:
            return earlier
        if not repeatable and (call.terms.repeatable or earlier.key_place):
            has_moved = earlier.key_place and destination not in (None, earlier.sent_to)
            why = f"{MOVED}, so" if has_moved else "by its rules now"
            return Stopped.because("outcome_unknown", f"it may have run already, and {why} it cannot be sent again")
        return replace(earlier, key_place=None)

    async def _objection(self, reads: RuleReads, call: Record, tool: Tool, screened: Screened) -> Stopped | None:
        """Why the approvals that the call has do not cover it as it would now be sent, if they do not."""
        if stopped := _unapproved(call, screened):
            return stopped
        if call.decisions and screened.fixed:
            arguments = await self.admission.ledger.contents.open(call.request.arguments, call.id)
            if any(arguments.get(name) != value for name, value in screened.fixed.items()):
                said = "a fixed argument is no longer what was approved"
                return Stopped.because("stale_approval", said, "FixedArguments")
        is_only_a_poll = isinstance(call.step, Poll) and not call.step.responses
        rule = None if is_only_a_poll else tool.rule.preview
        why = rule and await previews.why_stale(reads, self.locks, call, tool, rule)
        # The record is read last, when the gateway's other writes to it have ended. A write under way is let finish.
        if not (call.is_under_way or is_only_a_poll) and tool.has_timely_guards:
            stopped = await self._objection_of_guards(reads, call, tool)
        return stopped or (Stopped.because("stale_approval", why, "Preview") if why else None)

    async def _objection_of_guards(self, reads: RuleReads, call: Record, tool: Tool) -> Stopped | None:
        """Ask the guards on `record` and `now`. A write whose answer was lost may itself be why they object."""
        try:
            stopped = _unapproved(call, await self.admission.screen.again(call, tool, reads.record))
        except Denial as denial:
            stopped = Stopped.because("denied_by_rule", unquoted(denial.detail), denial.rule)
        if stopped and call.is_unresolved and not isinstance(call.step, Round):
            said = "it may have run already, and a guard now keeps it from being sent again"
            return Stopped.because("outcome_unknown", said, stopped.failure.rule)
        return stopped


def _unapproved(call: Record, screened: Screened) -> Stopped | None:
    agreed = {each.hold.approver for each in call.decisions if each.is_approval}
    if lacking := next((hold for hold in screened.terms.holds if hold.approver not in agreed), None):
        said = "the tool now needs an approval that this call does not have"
        return Stopped.because("not_allowed", said, lacking.rule)
    return None
