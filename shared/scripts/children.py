"""A script's calls. Each is admitted as its user's own would be. A read is made at once, and the rest are stored."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace

from .. import jsontext, memory
from ..api.calls import Call, CallRequest, read_json, validated
from ..api.limits import DEFAULT_WAIT_SECONDS
from ..calls.admit.admission import Admission, Origin
from ..calls.ledger.audit import audit_log
from ..calls.ledger.index import NotAccepted
from ..calls.ledger.ledger import Ledger
from ..calls.ledger.watcher import sibling_id
from ..calls.model.events import Stopped
from ..calls.model.phases import Dialect, Failure, Ready, Send
from ..calls.model.prepared import Prepared
from ..calls.model.record import Parent, Record, Submission, Terms
from ..calls.model.transitions import admitted, apply
from ..calls.run import inline
from ..calls.run.execution import Executor
from ..calls.showing import UNREADABLE, Viewer
from ..errors import Problem
from ..jsontext import Object
from ..model_tools.builtins import unwrapped
from ..model_tools.handles import Handles
from ..model_tools.result_text import is_for_model, text_and_images
from ..model_tools.wording import edits_in
from ..rules.reads import value_of
from ..store import Stored, StoreError
from ..store.contents import Clear
from ..telemetry import audit
from ..text import with_full_stop
from ..upstream import Cause, Failed, blocks_of
from .journal import Answer, Asked
from .prelude import WHOLE_RESULT
from .tools import NOT_IN_A_SCRIPT

TOOL_ERROR, RESULT_LOST = "tool_error", "result_unreadable"

_DIALECT = Dialect("anthropic", None)
"""As for that provider's models, a null that a read cannot take is left out, and one in a write is never dropped."""
_MOST_ERROR_CHARS = 4000


class NotNow(Exception):
    """The call is left for the script's next run."""


def child_id(script: Record, place: int) -> str:
    """A key can be used again once its script is gone, while a call in doubt is still kept. So the time counts too."""
    return sibling_id((script.id, script.request.created_at), place)


@dataclass(slots=True)
class Children:
    admission: Admission
    executor: Executor
    ledger: Ledger
    viewer: Viewer
    handles: Handles

    async def make(
        self, script: Record, place: int, asked: Asked, may_go_on: Callable[[], bool], *, is_noted: bool
    ) -> Answer | Record:
        """The call's answer, or else the record that is to be stored. Raises `NotNow` unless it `may_go_on`.

        A call that `is_noted` in the script's record may be being stored by an earlier run. So even its refusal has to
        be stored, and whichever comes first stands.
        """
        call_id = child_id(script, place)
        try:
            with memory.Lease():
                if asked.tool == WHOLE_RESULT:
                    return await self._whole_result(script, asked)
                prepared = await self._admit(script, call_id, asked, may_go_on, durable=is_noted)
                call = await self._read(prepared, may_go_on) if prepared.inline else prepared.record
                if call.is_open or not prepared.inline:
                    return replace(call, id=call_id)
                audit_log(call, 0, durable=False)
                answer = await answer_of(self.viewer.inline(call))
        except NotAccepted as error:
            raise StoreError(error.detail) from None
        except Problem as problem:
            facts = script.caller.facts() | problem.facts | {"script": script.id}
            if problem.status in (400, 404):  # What it gave as a name may be anything that it has read.
                facts.pop("tool", None)
            audit("refusal", **facts, route="script", outcome=problem.code)
            answer = Answer(problem.detail, problem.code, may_have_run=False)
        if is_noted:
            return self.never_sent(script, call_id, asked.tool, Failure(answer.code or "", Clear(answer.text)))
        return answer

    def never_sent(self, script: Record, call_id: str, tool: str, failure: Failure) -> Record:
        """An ended record for a call that has none. Once it is stored, nobody can start that call."""
        now, (server, _, own_name) = self.ledger.clock(), tool.partition("__")
        request = Submission(
            caller=script.caller,
            server=server,
            tool=tool,
            own_name=own_name,
            arguments=Clear({}),
            created_at=now,
            conversation=script.request.conversation,
            parent=_as_parent(script),
        )
        call = admitted(call_id, request, Terms(effect="write", repeatable=False, max_attempts=1, ask_seconds=0), now)
        return apply(call, Stopped(failure), now) or call

    async def accept(self, call: Record) -> Stored[Record]:
        try:
            return (await self.ledger.accept(call))[0]
        except Problem as problem:
            raise StoreError(problem.detail) from None

    async def answer_in(self, call: Record) -> Answer:
        """The answer of a stored call that has ended."""
        with memory.Lease():
            shown = await self.viewer.show(call, call.caller)
            return replace(await answer_of(shown), edited=edits_in(shown.edited) if shown.edited else None)

    async def _admit(
        self, script: Record, call_id: str, asked: Asked, may_go_on: Callable[[], bool], *, durable: bool
    ) -> Prepared:
        given = {"tool": asked.tool, "arguments": await read_json(asked.arguments, "The text of the arguments")}
        given |= {"conversation": script.request.conversation, "can_ask_user": script.request.can_ask_user}
        request = unwrapped(validated(CallRequest, given | {"durable": durable}))
        if request.tool in NOT_IN_A_SCRIPT:
            raise Problem("forbidden", NOT_IN_A_SCRIPT[request.tool])
        origin = Origin("script", dialect=_DIALECT, call_id=call_id, parent=_as_parent(script))
        while may_go_on():
            try:
                prepared = await self.admission.admit(script.caller, request, DEFAULT_WAIT_SECONDS, origin)
            except Problem as problem:
                if problem.code != "rate_limited":
                    raise
                await asyncio.sleep(1)
                continue
            assert isinstance(prepared, Prepared)  # With no key and no `tool_call_id`, it joins no other call.
            if prepared.record.terms.effect != "read" and prepared.record.is_open and not asked.is_write:
                await self.admission.quotas.refund(prepared.record.request.server, prepared.record.id)
                raise Problem("unavailable", f"{request.tool} has just changed, or come back. Run the script again.")
            return prepared
        raise NotNow

    async def _read(self, prepared: Prepared, may_go_on: Callable[[], bool]) -> Record:
        """Make a read, through busy servers and retries. It is still open if it is slow, or needs its user."""
        clock = self.ledger.clock
        while (call := prepared.record).is_open:
            after, _, last = await inline.attempt(self.executor, prepared, clock() + DEFAULT_WAIT_SECONDS)
            cause = last.outcome.cause if isinstance(last.outcome, Failed) else None
            will_retry = cause is Cause.BUSY or (after.attempt > call.attempt and cause is not Cause.OUTLASTED)
            if not (will_retry and isinstance(after.phase, Ready) and isinstance(after.phase.step, Send)):
                return after
            if cause is Cause.BUSY and not may_go_on():
                await self.admission.quotas.refund(call.request.server, call.id)
                raise NotNow
            await asyncio.sleep(after.phase.at - clock())
            prepared = replace(prepared, record=after)
        return call

    async def _whole_result(self, script: Record, asked: Asked) -> Answer:
        handle, caller = str(jsontext.loads(asked.arguments).get("handle")), script.caller
        found = await self.handles.whole(caller, handle)
        await self.admission.builtins.renew_mark(caller, handle, script.request.conversation)
        return await (answer_of(found) if isinstance(found, Call) else _answer_in(found))


def _as_parent(script: Record) -> Parent:
    return Parent(script.id, script.request.created_at)


async def answer_of(call: Call) -> Answer:
    if error := call.error:
        doubt = " It may have run, so do not make it again." if error.may_have_run else ""
        return Answer(with_full_stop(error.message[:_MOST_ERROR_CHARS]) + doubt, error.code, error.may_have_run)
    if call.result is None:
        return Answer("That call has not ended.", "conflict", may_have_run=False)
    return await _answer_in(call.result)


async def _answer_in(result: Object) -> Answer:
    if result.get("isError") or result.get("_meta") == {UNREADABLE: True}:
        return Answer(
            (await text_and_images(result))[0][:_MOST_ERROR_CHARS], TOOL_ERROR if result.get("isError") else RESULT_LOST
        )
    value = await value_of(result | {"content": list(filter(is_for_model, blocks_of(result)))})
    text = jsontext.whole_characters(await jsontext.adumps(value)).decode()
    return Answer(text, has_long_numbers=jsontext.may_hold_exact(value))
