"""The checks of a call itself: its headers, its arguments and its rules.

They run at admission, before each later send, for a rule's own reads, and for `explain`. Their `record` reads the
record for the call's guards. Where it is None, the guards on `record` or `now` are left out.
"""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

from ...catalog import Tool
from ...jsontext import Object
from ...rules.marks import Marks
from ...rules.reads import RecordOf
from ...rules.verdict import judge, variables_of
from ...settings import Settings
from ...store.contents import Clear, Content
from ..ledger.ledger import Ledger
from ..model.phases import Dialect, Hold
from ..model.prepared import Prepared
from ..model.record import Record, Submission, Terms, fingerprint_of
from ..model.transitions import admitted
from .headers import check_headers

type Adapt = Callable[[Tool, Object], Object]
"""From the arguments as an edge got them to those that the tool takes. It may refuse them."""

type Adapter = Callable[[Dialect, list[str]], Adapt]
"""It fills the list with the fields that it leaves out of a write."""


@dataclass(frozen=True, slots=True)
class Screened:
    """What the checks have made of a call."""

    request: Submission
    terms: Terms
    fixed: Object = field(default_factory=dict)
    redacted: frozenset[str] = frozenset()

    def held_first(self, holds: tuple[Hold, ...]) -> Self:
        """Put these approvals before those that the rules ask for. No approver is asked twice."""
        ours = self.terms.holds
        more = [hold for hold in holds if all(each.approver != hold.approver for each in ours)]
        return replace(self, terms=replace(self.terms, holds=(*more, *ours))) if more else self


class Screen:
    def __init__(self, settings: Settings, ledger: Ledger, marks: Marks, adapter: Adapter) -> None:
        self.marks = marks
        self._settings = settings
        self._ledger = ledger
        self._adapter = adapter

    async def first(
        self,
        call_id: str,
        request: Submission,
        tool: Tool,
        record: RecordOf | None,
        adapt: Adapt | Dialect | None = None,
        after_untrusted: bool | None = None,
    ) -> Screened:
        """Settle a new call's names and arguments, and apply its rules. Raises a `Problem` or a `SealError`."""
        dropped: list[str] = []
        headers = request.headers and await self._allowed_headers(call_id, request.headers, tool)
        given = await self._ledger.contents.open(request.arguments, call_id)
        arguments = await tool.checked(given, self._adapter(adapt, dropped) if isinstance(adapt, Dialect) else adapt)
        if arguments is not given or request.fingerprint:  # With a fingerprint, it was stored unchecked.
            request = replace(
                request,
                tool=tool.name,
                own_name=tool.own_name,
                arguments=Clear(arguments),
                headers=headers,
                fingerprint=None,
                dropped_nulls=tuple(dropped) or None,
            )
        if not tool.has_rules:
            return Screened(request, self.terms(request, tool))
        screened = await self._judged(call_id, request, tool, arguments, after_untrusted, record)
        if not screened.fixed:
            return screened
        asked_for = await fingerprint_of(request)  # A fixed value may differ each time, so it is no part of that.
        request = replace(request, fingerprint=asked_for, arguments=Clear(arguments | screened.fixed))
        return replace(screened, request=request)

    async def again(self, call: Record, tool: Tool, record: RecordOf | None) -> Screened:
        """Apply today's rules to a call that was admitted earlier. Its arguments are opened only for a rule."""
        request, arguments = call.request, {}
        if request.headers:
            await self._allowed_headers(call.id, request.headers, tool)
        if not tool.has_rules:
            return Screened(request, self.terms(request, tool))
        if tool.guards or tool.fixed or tool.redactions:
            arguments = await self._ledger.contents.open(request.arguments, call.id)
            await tool.refuse_other_spellings(arguments)
        return await self._judged(call.id, request, tool, arguments, call.terms.after_untrusted, record)

    async def draft(
        self,
        request: Submission,
        tool: Tool,
        record: RecordOf | None,
        after_untrusted: bool | None = None,
        call_id: str = "",
    ) -> Prepared:
        """Admit a call that is never stored: a built-in, a rule's read, or a trial."""
        call_id = call_id or secrets.token_hex(16)
        screened = await self.first(call_id, request, tool, record, after_untrusted=after_untrusted)
        return self.prepared(call_id, screened, tool, inline=True)

    def prepared(self, call_id: str, screened: Screened, tool: Tool, *, inline: bool) -> Prepared:
        call = admitted(call_id, screened.request, screened.terms, self._ledger.clock())
        return Prepared(call, tool, inline, screened.fixed, screened.redacted)

    def terms(self, request: Submission, tool: Tool) -> Terms:
        """The terms of a call to this tool, before any rule is applied."""
        settings = self._settings
        can_sign_in = request.can_ask_user and tool.entry.user_auth == "oauth" and bool(settings.oauth_redirect_uri)
        return tool.derived(_terms_of, settings.approval_minutes, can_sign_in)

    async def _allowed_headers(
        self, call_id: str, headers: Content[dict[str, str]], tool: Tool
    ) -> Clear[dict[str, str]]:
        check_headers(tool.entry, opened := await self._ledger.contents.open(headers, call_id))
        return Clear(opened)

    async def _judged(
        self,
        call_id: str,
        request: Submission,
        tool: Tool,
        arguments: Object,
        after_untrusted: bool | None,
        record: RecordOf | None,
    ) -> Screened:
        # The mark counts as of when the call was made. Nothing that the model has read since can have shaped it.
        # A script is shaped by all that it has read since it began, however long it has waited.
        if after_untrusted is None and tool.heeds_mark:
            made_at = (request.parent or request).created_at
            after_untrusted = await self.marks.is_marked(request.caller.owner, request.conversation, made_at)
        terms, now = self.terms(request, tool), self._ledger.clock()

        async def record_of(with_fixed: Object) -> Any:
            assert record
            call = admitted(call_id, request, replace(terms, after_untrusted=after_untrusted), now)
            return await record(call, tool, with_fixed)

        variables = variables_of(request.caller, call_id, arguments, after_untrusted)
        verdict = await judge(tool, variables, now, record_of if record else None)
        unredacted = tuple(sorted(tool.redactable - verdict.redacted))
        if verdict.holds or unredacted or after_untrusted is not None:
            terms = replace(terms, holds=verdict.holds, after_untrusted=after_untrusted, unredacted=unredacted)
        return Screened(request, terms, verdict.fixed, verdict.redacted)


def _terms_of(tool: Tool, approval_minutes: float, can_sign_in: bool) -> Terms:
    return Terms(
        effect=tool.effect,
        repeatable=tool.repeatable,
        max_attempts=tool.max_attempts,
        ask_seconds=(tool.rule.approval_minutes or approval_minutes) * 60,
        can_sign_in=can_sign_in,
    )
