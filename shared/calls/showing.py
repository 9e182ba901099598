"""A record as a reader is shown it: opened, under today's rules, and audited if the reader is not its owner."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from ..api.calls import Call, CallError, PendingApproval, Progress, Resolution, Stall
from ..auth import Caller
from ..catalog import Catalog
from ..jsontext import Object
from ..pacing import paced
from ..registry.fields import MANAGER
from ..rules import undo
from ..rules.changes import changes_in
from ..rules.disclosure import Disclosure
from ..rules.field_names import HIDDEN
from ..rules.redaction import EVERY_FIELD, WITHHELD, hidden_in, redacted, redacted_error, redacted_preview
from ..store import Contents, SealError
from ..store.contents import Clear, Content, weight_of
from ..telemetry import audit
from .ledger.watcher import Watcher
from .model import questions
from .model.log import Attempt, Edit, UndoNote
from .model.phases import Look, ToAnswer, ToApprove, ToSignIn, Waiting
from .model.record import Record, timestamp

UNREADABLE, SHORTENED = "tool-gateway/unreadable", "tool-gateway/shortened"
BARE_ACCOUNT = "tool-gateway/account"
"""Under this key a script's result has an account of its writes that quotes nothing, and so outlasts any redaction."""

_CHECKING = Progress(0, message="The answer was lost. Checking whether the call took effect.")
_OWN_WORDS = {
    "cancelled",
    "expired",
    "not_allowed",
    "circuit_open",
    "possible_repeat",
    "input_required",
    "changed_since",
}


class Viewer:
    def __init__(
        self, contents: Contents, disclosure: Disclosure, catalog: Catalog, watcher: Watcher, clock: Callable[[], float]
    ) -> None:
        self.disclosure = disclosure
        self._contents = contents
        self._catalog = catalog
        self._watcher = watcher
        self._clock = clock

    async def show(
        self,
        call: Record,
        reader: Caller,
        *,
        is_covered: bool = False,
        with_results: bool = True,
        is_alone: bool = False,
    ) -> Call:
        """The whole call. `is_covered` says that the reader has already drawn on the memory budget for it.

        Large arguments are shown only to an approver, or if the call `is_alone` in its answer.
        """
        party, late = None if is_covered else reader.owner, call.evidence.late_result
        hidden, is_owner = await self.disclosure.of_call(call, reader), call.is_of(reader)
        shown = self.outline(call, withholds_words=bool(hidden))
        if call.result and with_results:
            shown.result = await self.result(call.result.content, call.id, party, hidden)
        if late and with_results:
            shown.late_result = await self.result(late.content, call.id, party, hidden)
        if shown.approval:
            arguments, preview = await self.arguments(call, party), await self._preview(call)
            changes = changes_in(arguments, preview)
            shown.approval = replace(shown.approval, arguments=arguments, preview=preview, changes=changes)
        elif is_owner and (is_alone or not weight_of(call.request.arguments)) and EVERY_FIELD not in hidden:
            arguments = await self.arguments(call)
            shown.arguments = (await hidden_in([arguments], hidden))[0] if hidden else arguments
        if is_owner or shown.approval:
            shown.edited = await self._edits(call, hidden)
        if call.script:
            children = [each.value for each in await self._watcher.read(call.script.calls)]
            shown.calls = await self.show_many(children, reader, is_covered=is_covered)
            shown.can_undo = any(each.can_undo for each in shown.calls)
        elif not call.is_open and call.terms.effect != "read":
            shown.can_undo, shown.undone_by = await self._undo_of(call, reader)
        if not is_owner:
            shown.questions = None
        elif asked := self.questions(call):
            shown.questions = [replace(q, message=WITHHELD["text"]) if hidden else q for q in questions.shown(asked)]
        if shown.approval or call.result or late or shown.progress or quotes_others(call):
            audit_read(call, reader)
        return shown

    async def show_many(self, calls: Iterable[Record], reader: Caller, *, is_covered: bool = False) -> list[Call]:
        """As `show`, but a result that lies beside its record is left out."""
        found = []
        async for call in paced(calls, "lists"):
            is_small = not any(weight_of(each.content) for each in (call.result, call.evidence.late_result) if each)
            found.append(shown := await self.show(call, reader, is_covered=is_covered, with_results=is_small))
            if call.result and not is_small:
                shown.result = {"content": [], "isError": call.result.is_error, "_meta": {SHORTENED: True}}
        return found

    async def _undo_of(self, call: Record, reader: Caller) -> tuple[bool, str | None]:
        """Whether this reader can undo a write, and the call that has undone it or may do so."""
        for note in call.logged(UndoNote)[-1:]:
            last = next((each.value for each in await self._watcher.read([note.call])), None)
            if not (last and undo.may_be_made_again(last)):
                has_failed = last and not last.is_open and (last.ran is False or (last.result and last.result.is_error))
                return False, None if has_failed else note.call
        return await undo.is_possible(await self._catalog.current(), self._contents, reader, call), None

    async def _edits(self, call: Record, hidden: frozenset[str]) -> Object | None:
        changes: Object = {}
        for edit in call.logged(Edit):
            with suppress(SealError):
                changes |= await self._contents.open(edit.changes, call.id)
        if EVERY_FIELD in hidden:
            return dict.fromkeys(changes, HIDDEN) or None
        return ((await hidden_in([changes], hidden))[0] if hidden else changes) or None

    def inline(self, call: Record) -> Call:
        """An inline call that has ended, for its owner. Its rules have only just been applied."""
        shown = self.outline(call, durable=False)
        shown.calls = [] if call.script else None
        if (result := call.result) and isinstance(result.content, Clear):
            shown.result = result.content.value
        return shown

    def outline(self, call: Record, *, durable: bool = True, withholds_words: bool = False) -> Call:
        """The call with its messages, and without its arguments, results or forms. Nothing is read from the store."""
        request, ended, evidence = call.request, call.ended, call.evidence
        shown = Call(
            id=call.id,
            tool=request.tool,
            server=request.server,
            status=call.status,
            durable=durable,
            attempts=call.attempts,
            duration_ms=max(0, round(((ended.at if ended else self._clock()) - request.created_at) * 1000)),
            result=None,
            error=self._error(call, withholds_words),
            conversation=request.conversation,
            settled_by=evidence.settled_by,
            script=request.parent.id if request.parent else None,
        )
        if durable:
            shown.created_at, shown.finished_at = timestamp(request.created_at), timestamp(ended.at) if ended else None
            shown.turn = request.turn_id
            shown.undoes = request.undoing.of if request.undoing else None
        if found := evidence.finding:
            shown.resolution = Resolution(found.ran, found.by, self.text(found.note, call.id), timestamp(found.at))
        if ended:
            return shown
        if refusal := self._watcher.refusals.get(call.id):
            said = f"The gateway's store refuses to update this call ({refusal}). It may go on once that is mended."
            shown.progress = Stall(call.progress.progress if call.progress else 0, message=said)
        elif report := call.progress:
            message = self.text(report.message, call.id) if report.message and not withholds_words else None
            shown.progress = Progress(report.progress, report.total, message)
        elif isinstance(call.step, Look):
            shown.progress = _CHECKING
        match call.phase:
            case Waiting(ToApprove(hold), until=until):
                manager = call.caller.manager if hold.approver == MANAGER else None
                asked = (call.caller.email, hold.approver, timestamp(until), hold.reason)
                shown.approval = PendingApproval({}, *asked, manager=manager)
            case Waiting(ToSignIn(link)):
                shown.questions = [link]
        return shown

    # One piece of content at a time. What can no longer be read becomes a note that says so, and not an error, lest a
    # model make the call again.

    async def arguments(self, call: Record, party: str | None = None) -> Object:
        try:
            arguments = await self._contents.open(call.request.arguments, call.id, party)
        except SealError as error:
            return {UNREADABLE: f"The arguments can no longer be read: {error}."}
        if (undoing := call.request.undoing) is None:
            return arguments
        hidden = await self.disclosure.of_preview(call, undoing.own_name)  # An undo's come from what was read.
        shown: Object = (await hidden_in([arguments], hidden - {EVERY_FIELD}))[0] if hidden else arguments
        return shown | dict.fromkeys(arguments if EVERY_FIELD in hidden else undoing.unshown, HIDDEN)

    async def result(self, content: Content[Object], call_id: str, party: str | None, hidden: frozenset[str]) -> Object:
        try:
            result = await self._contents.open(content, call_id, party)
        except SealError as error:
            text = f"The call completed, but its result can no longer be read: {error}."
            result = {"content": [{"type": "text", "text": text}], "_meta": {UNREADABLE: True}}
        if not hidden:
            return result
        shown = await redacted(result, hidden)
        if isinstance(meta := result.get("_meta"), dict) and isinstance(account := meta.get(BARE_ACCOUNT), str):
            shown["content"].insert(0, {"type": "text", "text": account})
        return shown

    def text(self, content: Content[str], call_id: str) -> str:
        try:
            return self._contents.open_small(content, call_id)
        except SealError as error:
            return f"the message can no longer be read: {error}"

    def questions(self, call: Record) -> Object | None:
        """The forms and links that wait for the call's user, as `questions.relayable` gave them."""
        return self._small(call.ask.questions, call.id) if isinstance(call.ask, ToAnswer) else None

    def _small(self, content: Content[Object] | None, call_id: str) -> Object | None:
        try:
            return None if content is None else self._contents.open_small(content, call_id)
        except SealError:
            return None

    async def _preview(self, call: Record) -> object:
        if (preview := self._small(call.terms.preview, call.id)) is None:
            return None
        hidden = await self.disclosure.of_preview(call)
        return await redacted_preview(preview["shown"], hidden) if hidden else preview["shown"]

    def _error(self, call: Record, withholds_words: bool) -> CallError | None:
        if (failure := call.failure) is None:
            return None
        facts = (failure.retry_after, failure.required_capabilities, failure.scope, failure.claims)
        error = CallError(failure.code, self.text(failure.message, call.id), call.evidence.may_have_run, *facts)
        if withholds_words and (attempts := call.logged(Attempt)):
            return redacted_error(error, attempts[0].outcome if len(attempts) == 1 else None)
        return error


def shown_contents(call: Record) -> list[Content[Object]]:
    """What showing the call will open that may be large."""
    results = [each.content for each in (call.result, call.evidence.late_result) if each]
    return [call.request.arguments] if isinstance(call.ask, ToApprove) else results


def quotes_others(call: Record) -> bool:
    """Whether its failure's message may hold a server's or a person's words, which can repeat an argument."""
    return call.failure is not None and call.failure.code not in _OWN_WORDS


def audit_read(call: Record, reader: Caller) -> None:
    if reader.owner != call.caller.owner:
        whose = {"owner": call.caller.email, "owner_workspace": call.caller.workspace}
        audit("content_read", **(call.facts() | reader.facts()), **whose)
