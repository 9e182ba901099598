"""`Preview`: what an approver is shown of the record that a call would change, and whether that still stands."""

from .. import expressions, jsontext
from ..auth import Caller
from ..catalog import Tool
from ..errors import Problem
from ..jsontext import Object
from ..registry.rules import Preview
from ..upstream.outcomes import Cause, Fault, unsent
from .record import Record
from .rule_reads import RuleReads, Unread
from .verdict import Denial

MAX_PREVIEW_BYTES = 24 * 2**10
READ_SECONDS = 15
"""A request waits for it."""


class Previews:
    def __init__(self, reads: RuleReads) -> None:
        self._reads = reads

    async def take(self, call: Record, tool: Tool) -> Object | None:
        """Read the preview of a call that is about to be held, or raise a `Problem`: nobody approves blind."""
        if call.approval is None or (rule := tool.rule.preview) is None:
            return None
        assert isinstance(call.arguments, dict)
        try:
            return await self._read(call, call.arguments, tool, rule)
        except Unread as unread:
            raise _refusal(unread) from None

    async def check(self, user: Caller, tool: Tool, variables: Object) -> None:
        """Raises what `take` would before it sent anything."""
        if tool.rule.preview:
            try:
                await self._reads.prepare(user, tool, tool.rule.preview, variables, {}, None)
            except Unread as unread:
                raise _refusal(unread) from None

    async def change_since(
        self, call: Record, arguments: Object, tool: Tool, rule: Preview, taken: Object | None
    ) -> str | None:
        """Why the approval no longer stands, if it does not. Raises a `Fault` if that cannot be told just now."""
        try:
            now = await self._read(call, arguments, tool, rule)
        except Unread as unread:
            if unread.sign_in:
                raise Fault(unread.sign_in) from None
            if unread.is_outage:
                raise unsent(Cause.UNREACHABLE, f"its Preview could not be read again: {unread}") from None
            return f"what its approver saw could not be read again: {unread}"
        is_same = taken is not None and taken["unchanged"] == now["unchanged"]
        return None if is_same else "the record has changed since the call was held, so the approval no longer stands"

    async def _read(self, call: Record, arguments: Object, tool: Tool, rule: Preview) -> Object:
        reading = await self._reads.read(call, arguments, tool, rule, READ_SECONDS)
        try:
            value = await expressions.evaluate(rule.unchanged, reading.variables) if rule.unchanged else None
        except expressions.RuleError as error:
            raise Unread(f"Unchanged has no value: {error}", is_final=True) from None
        shown = await reading.shown()
        if len(await jsontext.adumps(shown)) > MAX_PREVIEW_BYTES:
            shown = f"The preview is over {MAX_PREVIEW_BYTES // 2**10} KiB, and is not shown."
        return {"shown": shown, "unchanged": await jsontext.avalue_digest(value)}


def _refusal(unread: Unread) -> Problem:
    said = f"The call needs approval, and what the approver must see could not be read: {unread}."
    return (
        Problem("unavailable", said, retry_after=5) if unread.is_outage or unread.sign_in else Denial("Preview", said)
    )
