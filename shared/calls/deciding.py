"""Deciding held calls: one or many, as they are or with other arguments."""

import asyncio
from dataclasses import dataclass, replace

from .. import jsontext
from ..api.calls import ApprovalRequest, Decided, Decision, RefusedDecision
from ..auth import Caller
from ..errors import Problem
from ..jsontext import Object
from ..model_tools.wording import problem_as_error
from ..pacing import paced
from ..rules.reads import target_of
from ..store import SealError, Stored, StoreError
from ..store.contents import Clear
from ..telemetry import audit
from ..upstream import Fault
from .asks.approvals import approve_or_deny
from .model.events import Edited
from .model.log import Edit
from .model.phases import ToApprove
from .model.record import Record
from .service import Calls

_AT_ONCE = 16
_NOT_EDITABLE = "Only a call that is held for approval can be edited, and an undo cannot."


@dataclass(slots=True)
class Decider:
    calls: Calls

    async def decide_many(self, caller: Caller, decisions: list[Decision]) -> Decided:
        """Each decision stands alone. Those about one call are taken in their order."""
        at_once, queues = asyncio.Semaphore(_AT_ONCE), {each.call: asyncio.Lock() for each in decisions}

        async def decide(decision: Decision) -> Record | RefusedDecision:
            async with queues[decision.call], at_once:
                try:
                    return await self.decide(caller, decision.call, decision)
                except (Problem, StoreError) as error:
                    failure, facts = problem_as_error(error), error.facts if isinstance(error, Problem) else {}
                    audit("refusal", **caller.facts(), route="decide_calls", outcome=failure.code, **facts)
                    return RefusedDecision(decision.call, failure.code, failure.message)

        outcomes = await asyncio.gather(*map(decide, decisions))
        shown = await self.calls.viewer.show_many([each for each in outcomes if isinstance(each, Record)], caller)
        return Decided(shown, [each for each in outcomes if isinstance(each, RefusedDecision)])

    async def decide(self, caller: Caller, call_id: str, body: ApprovalRequest) -> Record:
        """`arguments` that are the call's own say which call is approved. Any others are an edit."""
        ledger, viewer, stored = self.calls.ledger, self.calls.viewer, await self.calls.find(caller, call_id)
        call = stored.value
        if body.arguments is None:
            return await approve_or_deny(ledger, viewer, caller, stored, body)
        if not body.approved:
            raise Problem("invalid_request", "arguments: they go only with an approval. Give a denial a reason.")
        digest = await jsontext.avalue_digest(call.id, body.arguments)
        if call.is_of(caller) and digest in [each.digest for each in call.logged(Edit)[-1:]]:
            return call
        if digest != await jsontext.avalue_digest(call.id, await viewer.arguments(call)):
            if not call.is_of(caller):
                raise Problem("forbidden", "These are not the call's arguments, and only its own user can edit it.")
            if edited := await self._edit(caller, stored, body.arguments, digest):
                return edited
        return await approve_or_deny(ledger, viewer, caller, stored, body, has_seen=True)

    async def _edit(self, caller: Caller, stored: Stored[Record], arguments: Object, digest: str) -> Record | None:
        """Admit the call afresh. Returns None if that changes nothing."""
        ledger, call = self.calls.ledger, stored.value
        if call.request.undoing or not call.holds_so_far:
            raise Problem("conflict", _NOT_EDITABLE)
        try:
            if (event := await self._admitted(call, arguments, digest, caller)) is None:
                return None
        except Fault as fault:
            raise Problem("unavailable", f"The edit cannot be checked just now: {fault.failed.message}.") from None
        except SealError:
            raise Problem("conflict", "This call can no longer be read, so it can only be denied.") from None
        event = await ledger.contents.stow(event, call.id, call.caller.owner)
        call = (await ledger.change(stored, event, caller))[0].value
        if digest not in [each.digest for each in call.logged(Edit)[-1:]]:
            raise Problem("conflict", "This call has been decided or edited meanwhile, or has expired.")
        return call

    async def _admitted(self, call: Record, arguments: Object, digest: str, caller: Caller) -> Edited | None:
        admission, contents, request = self.calls.admission, self.calls.ledger.contents, call.request
        if (tool := await admission.catalog.find_again(call.caller, request.server, request.own_name)) is None:
            raise Problem("forbidden", "The tool is no longer available to this user.")
        asked, reads = replace(request, arguments=Clear(arguments)), admission.reads.shared()
        screened = await admission.screen.first(call.id, asked, tool, reads.record, None, call.terms.after_untrusted)
        old, new = [await contents.open(each.arguments, call.id) for each in (request, screened.request)]
        if await jsontext.avalue_digest(old) == await jsontext.avalue_digest(new):
            return None
        if not (isinstance(call.ask, ToApprove) and call.has_room_in_log):
            raise Problem("conflict", _NOT_EDITABLE)
        screened = await admission.for_the_store(call.id, screened, tool, reads)
        terms, preview = screened.terms, tool.rule.preview
        # The user has decided on the record as they were shown it, so a change since then still makes the call stale.
        is_shown = preview and terms.preview and call.terms.preview
        if preview and is_shown and await target_of(call, old, preview) == await target_of(call, new, preview):
            terms = replace(terms, preview=call.terms.preview)
        if not terms.repeatable:
            twin = await admission.twins.resolve(
                replace(call, request=replace(screened.request, tool_call_id=None)), may_join=False
            )
            if isinstance(twin, Record) and twin.failure:
                raise Problem("conflict", "A call with these arguments has just been made, and may have run.")
        names = [
            name
            async for name in paced(old | new, "lists")
            if name not in tool.hidden and await _digest_of(old, name) != await _digest_of(new, name)
        ]
        return Edited(
            call.edits, screened.request, terms, digest, Clear({name: new.get(name) for name in names}), caller
        )


async def _digest_of(arguments: Object, name: str) -> str | None:
    return await jsontext.avalue_digest(arguments[name]) if name in arguments else None
