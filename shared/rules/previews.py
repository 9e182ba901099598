"""`Preview`: what approvers and guards see of the record that a call would change, and whether that still stands."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .. import expressions, jsontext
from ..calls.model.phases import Round
from ..calls.model.record import Record
from ..catalog import Tool
from ..errors import Problem
from ..jsontext import Object
from ..registry.rules import Preview
from ..store import Contents, SealError
from ..store.contents import Clear, Content
from ..upstream import Cause, Fault, unsent
from .error_kinds import QUOTE
from .locks import Locks
from .reads import RuleReads, Unread, target_of
from .redaction import MAX_PREVIEW_BYTES, PREVIEW_TOO_LARGE
from .verdict import Denial

READ_SECONDS = 15
"""A caller's request waits for this read."""
_FOR_A_GUARD = "A rule goes by the record, which"


@dataclass(slots=True)
class Previews:
    reads: RuleReads
    locks: Locks
    contents: Contents

    async def take(self, call: Record, tool: Tool, rule: Preview) -> Content[Object]:
        """Read the preview of a call that is about to be held, or raise a `Problem`: nobody approves blind."""
        try:
            return Clear(await self._read(call, await self._arguments(call), tool, rule))
        except Unread as unread:
            raise _refusal(unread) from None

    async def check(self, call: Record, tool: Tool, rule: Preview) -> None:
        """Raise what `take` would before it sent anything."""
        try:
            await self.reads.prepare(call, await self._arguments(call), tool, rule)
        except Unread as unread:
            raise _refusal(unread) from None

    async def record(self, call: Record, tool: Tool, arguments: Object) -> Any:
        """Read the record for the call's guards, or raise a `Problem`. Nobody is shown it."""
        assert tool.rule.preview  # Without one, the guard is a broken rule.
        try:
            reading = await self.reads.read(call, arguments, tool, tool.rule.preview, READ_SECONDS, is_for_guard=True)
            if not reading.result.get("content") and reading.result.get("structuredContent") is None:
                raise Unread(f"{tool.rule.preview.tool} returned nothing", is_final=True)
        except Unread as unread:
            raise _refusal(unread, _FOR_A_GUARD) from unread
        return reading.variables["result"]

    async def check_record(self, call: Record, tool: Tool, arguments: Object) -> None:
        """Raise what `record` would before it sent anything."""
        assert tool.rule.preview
        try:
            await self.reads.prepare(call, arguments, tool, tool.rule.preview, is_for_guard=True)
        except Unread as unread:
            raise _refusal(unread, _FOR_A_GUARD) from None

    async def why_stale(self, call: Record, tool: Tool, rule: Preview) -> str | None:
        """Wait for the other writes to the call's record, and then say why its approval no longer stands, if so.

        Raises a `Fault` if that cannot be told just now.
        """
        # Once the write may have run, it may itself be what has changed the record. But a round that brings the
        # user's answers starts the tool again, so a tool that follows the protocol has not written yet.
        is_unwritten = not call.evidence.may_have_run or (isinstance(call.step, Round) and call.step.responses)
        has_own_check = call.request.undoing and call.request.undoing.only_if
        is_compared = call.terms.holds and rule.unchanged and is_unwritten and not has_own_check

        def may_follow(earlier: Record) -> bool:
            return not (is_compared and earlier.ended and earlier.ended.at > call.request.created_at)

        arguments = await self._arguments(call)
        target = await target_of(call, arguments, rule) if tool.effect != "read" else None
        if target and not await self.locks.take(target, call.id, may_follow):
            return "another write to the record may have run since the call was held, so the approval no longer stands"
        return await self._change_since(call, arguments, tool, rule) if is_compared else None

    async def _arguments(self, call: Record) -> Object:
        return await self.contents.open(call.request.arguments, call.id)

    async def _change_since(self, call: Record, arguments: Object, tool: Tool, rule: Preview) -> str | None:
        try:
            now = await self._read(call, arguments, tool, rule)
        except Unread as unread:
            if unread.sign_in:
                raise Fault(unread.sign_in) from None
            if unread.is_outage:
                raise unsent(Cause.UNREACHABLE, f"its Preview could not be read again: {unread}") from None
            return f"what its approver saw could not be read again: {unread}"
        with suppress(SealError):
            if (
                call.terms.preview
                and self.contents.open_small(call.terms.preview, call.id)["unchanged"] == now["unchanged"]
            ):
                return None
        return "the record has changed since the call was held, so the approval no longer stands"

    async def _read(self, call: Record, arguments: Object, tool: Tool, rule: Preview) -> Object:
        reading = await self.reads.read(call, arguments, tool, rule, READ_SECONDS)
        try:
            value = await expressions.evaluate(rule.unchanged, reading.variables) if rule.unchanged else None
        except expressions.RuleError as error:
            raise Unread(f"Unchanged has no value: {error}", is_final=True) from None
        shown = await reading.shown()
        if len(await jsontext.adumps(shown)) > MAX_PREVIEW_BYTES:
            shown = PREVIEW_TOO_LARGE
        return {"shown": shown, "unchanged": await jsontext.avalue_digest(value)}


def _refusal(unread: Unread, what: str = "The call needs approval, and what the approver must see") -> Problem:
    said = f"{what} could not be read: {unread}.{QUOTE + unread.said if unread.said else ''}"
    return (
        Problem("unavailable", said, retry_after=5) if unread.is_outage or unread.sign_in else Denial("Preview", said)
    )
