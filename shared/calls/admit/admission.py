"""Admission: every check that a call meets before it starts, whichever edge it came by. Only a `Preview` is sent.

`Screen` has the checks of the call itself. This adds what happens once for each request: limits, finding the tool, the
lane, keys and twins.
"""

import secrets
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Protocol

from ... import jsontext
from ...api.calls import CallRequest
from ...auth import Caller
from ...catalog import Catalog, NeedsSignIn, Tool, stand_in
from ...catalog.names import RUN_SCRIPT
from ...errors import Problem
from ...identity import Keyring
from ...limits.quotas import Quotas
from ...limits.shares import RateLimit
from ...model_tools.builtins import BUILTINS, Builtins, unwrapped
from ...registry import slug
from ...rules import previews
from ...rules.reads import RuleReads
from ...settings import Settings
from ...store import Stored, StoreError
from ...store.contents import Clear
from ...upstream import Cause, Failed, Fault
from ..ledger.index import NotAccepted
from ..ledger.ledger import Ledger
from ..ledger.twins import Twins
from ..model import policy
from ..model.events import Stopped
from ..model.log import Attempt
from ..model.phases import Admit, Dialect, Hold, Ready
from ..model.prepared import Prepared
from ..model.record import Parent, Record, Submission, Undoing, fingerprint_of
from ..model.transitions import admitted, apply
from .headers import check_headers
from .screen import Adapt, Screen, Screened

MIN_INLINE_WAIT_SECONDS = 10


class Origin(NamedTuple):
    """What an edge knows of a request, beyond the request itself."""

    edge: Literal["rest", "mcp", "turn", "script"]
    key: str | None = None
    """The request's `Idempotency-Key`."""
    adapt: Adapt | None = None
    mcp_request: str | None = None
    dialect: Dialect | None = None
    turn_id: str | None = None
    turn_created_at: float | None = None
    call_id: str | None = None
    """The id that its turn or its script has for the call, should that be durable."""
    tool_call_id: str | None = None
    parent: Parent | None = None
    undoing: Undoing | None = None
    holds: tuple[Hold, ...] = ()
    """The approvals that the call needs before any that its rules ask for."""

    @property
    def may_join(self) -> bool:
        """Whether the call shares the result of a twin that is open, or has just completed."""
        return self.edge == "mcp" and not self.key


class ScriptAdmission(Protocol):
    """What admission needs of scripts."""

    async def tool_for(self, caller: Caller, asked: CallRequest) -> Tool: ...

    async def as_script(self, prepared: Prepared) -> Prepared: ...


@dataclass(slots=True)
class Admission:
    settings: Settings
    catalog: Catalog
    builtins: Builtins
    screen: Screen
    reads: RuleReads
    twins: Twins
    ledger: Ledger
    keyring: Keyring
    rate: RateLimit
    quotas: Quotas
    scripts: ScriptAdmission = field(init=False)
    _slow: set[tuple[str, str]] = field(default_factory=set)
    """The tools that have outlasted a wait, by server and own name."""

    async def admit(self, caller: Caller, asked: CallRequest, wait: float, origin: Origin) -> Prepared | Stored[Record]:
        """Return a call that is ready to start, or the earlier call that it repeats; or raise a `Problem`."""
        if asked.tool in BUILTINS and (asked := unwrapped(asked)).tool in BUILTINS:
            tool, asked = self.builtins.checked(asked)
            return await self.screen.draft(self._submission(caller, asked, tool, origin), tool, None)
        call_id = keyed_id("call", caller, origin.key) if origin.key else origin.call_id
        try:
            return await self._admit(caller, asked, wait, call_id, origin)
        except Problem as problem:
            problem.facts["tool"] = asked.tool
            # A resend must hear of the first call, even if the tool has gone since: "nothing started" would be false.
            is_keyed = origin.key and not isinstance(problem, NotAccepted)
            if is_keyed and (earlier := await self._earlier(caller, asked, call_id)):
                return earlier
            raise

    def learn(self, call: Record) -> None:
        """Note how long a tool took. One that has outlasted a wait starts durable, until it has been quick again."""
        if attempts := call.logged(Attempt):
            last, name = attempts[-1], (call.request.server, call.request.own_name)
            if last.outcome == Cause.OUTLASTED:
                self._slow.add(name)
            elif call.result and (last.at or 0) - last.began_at < MIN_INLINE_WAIT_SECONDS:
                self._slow.discard(name)

    async def _admit(
        self, caller: Caller, asked: CallRequest, wait: float, call_id: str | None, origin: Origin
    ) -> Prepared | Stored[Record]:
        self.rate.spend(caller.owner, self.ledger.clock())
        try:
            is_script = asked.tool == RUN_SCRIPT
            tool = await (
                self.scripts.tool_for(caller, asked)
                if is_script
                else self.catalog.find(caller, asked.tool, asked.server)
            )
        except NeedsSignIn as need:
            prepared = await self._signed_out(caller, asked, need, call_id, origin)
        else:
            request = self._submission(caller, asked, tool, origin)
            try:
                prepared = await self._prepare(request, tool, asked, wait, call_id, origin)
            except Problem:
                if repeat := await self._as_repeat(request, tool, call_id, origin):
                    return repeat
                raise
            prepared = await self.scripts.as_script(prepared) if is_script else prepared
        call, entry = prepared.record, prepared.tool.entry
        has_passed = call.is_open and not isinstance(call.step, Admit)
        # A sign-in settles the tool's names, so a resend from across one has another fingerprint than the first call.
        if origin.key and (not has_passed or entry.user_auth == "oauth"):
            try:
                if earlier := await self._earlier(caller, asked, call_id):
                    return earlier
            except Problem:
                if not has_passed:  # Otherwise the fingerprints decide, as for any call.
                    raise
        # REST is spared the search for twins: its caller is a program, which has a key for that.
        if has_passed and not call.terms.repeatable and origin.edge != "rest":
            found = await self.twins.resolve(call, may_join=origin.may_join)
            if isinstance(found, Stored):
                return found
            prepared = replace(prepared, record=found)
        if (entry.call_quota or entry.user_call_quota) and prepared.record.is_open:
            has_known_id = bool(call_id) or prepared.record.id != call.id
            await self._spend(prepared, may_be_stored=has_known_id and not prepared.inline)
        return prepared

    async def _prepare(
        self, request: Submission, tool: Tool, asked: CallRequest, wait: float, call_id: str | None, origin: Origin
    ) -> Prepared:
        """Screen the call, and choose its lane. Only a call that is stored takes the id that its key or turn gives."""
        screen, reads, adapt = self.screen, self.reads.shared(), origin.dialect or origin.adapt
        inline = not asked.durable and self._is_inline(tool, wait)
        own_id = (not inline and call_id) or secrets.token_hex(16)
        screened = await screen.first(own_id, request, tool, reads.record, adapt)
        if inline and screened.terms.holds:  # A guard holds it, so it is stored after all. A rule may use its id.
            inline, own_id = False, call_id or own_id
            screened = await screen.first(own_id, request, tool, reads.record, adapt)
        screened = screened.held_first(origin.holds)
        if origin.key and tool.rule.untrusted:  # A resend is answered from its record, and sends nothing.
            await screen.marks.save(request.caller.owner, request.conversation)
        if not inline:
            if failed := await self._keep_grant(tool, request.caller):
                return self._turned_away(request, tool, failed)
            screened = await self.for_the_store(own_id, screened, tool, reads)
        return screen.prepared(own_id, screened, tool, inline=inline)

    async def _as_repeat(
        self, request: Submission, tool: Tool, call_id: str | None, origin: Origin
    ) -> Prepared | Stored[Record] | None:
        """What its twins make of a refused write, if anything. One of them may have changed or deleted its record."""
        if origin.edge == "rest" or tool.repeatable or not (tool.rule.preview or tool.has_timely_guards):
            return None
        call_id = call_id or secrets.token_hex(16)
        try:
            screened = await self.screen.first(call_id, request, tool, None, origin.dialect or origin.adapt)
        except Problem:
            return None
        request = replace(screened.request, fingerprint=await fingerprint_of(screened.request))
        prepared = self.screen.prepared(call_id, replace(screened, request=request), tool, inline=False)
        found = await self.twins.resolve(prepared.record, may_join=origin.may_join, may_start=False)
        if isinstance(found, Stored):
            return found
        return replace(prepared, record=found) if found.failure else None

    async def _signed_out(
        self, caller: Caller, asked: CallRequest, need: NeedsSignIn, call_id: str | None, origin: Origin
    ) -> Prepared:
        """The tool cannot be listed until its user signs in. If they can be asked to, the call is admitted later."""
        tool = stand_in(asked.tool, need.entry, self.settings)
        check_headers(tool.entry, asked.headers or {})
        request = self._submission(caller, asked, tool, origin)
        terms = replace(self.screen.terms(request, tool), holds=origin.holds)
        if not terms.can_sign_in:
            return self._turned_away(request, tool, need.failed)
        request, now = replace(request, fingerprint=await fingerprint_of(request)), self.ledger.clock()
        call_id, phase = call_id or secrets.token_hex(16), Ready(Admit(origin.dialect), now)
        return Prepared(Record(id=call_id, request=request, terms=terms, phase=phase, alive_until=now), tool)

    def _turned_away(self, request: Submission, tool: Tool, failed: Failed) -> Prepared:
        """A call that fails at once. It is not stored, so it leaves its key's id to a resend that may yet run."""
        now = self.ledger.clock()
        call = admitted(secrets.token_hex(16), request, self.screen.terms(request, tool), now)
        return Prepared(apply(call, Stopped(policy.failure_of(failed)), now) or call, tool, inline=True)

    async def for_the_store(self, call_id: str, screened: Screened, tool: Tool, reads: RuleReads) -> Screened:
        """Add what only a durable call has: its fingerprint, and the preview for its approvers."""
        request, terms = replace(screened.request, fingerprint=await fingerprint_of(screened.request)), screened.terms
        if terms.holds and (rule := tool.rule.preview):
            preview = await previews.take(reads, admitted(call_id, request, terms, self.ledger.clock()), tool, rule)
            terms = replace(terms, preview=preview)
        return replace(screened, request=request, terms=terms)

    def _is_inline(self, tool: Tool, wait: float) -> bool:
        """Only a read may be lost and asked again. It needs a second attempt, in case it outlasts the wait."""
        is_quick_read = tool.effect == "read" and (tool.entry.id, tool.own_name) not in self._slow
        return is_quick_read and not tool.approval and wait >= MIN_INLINE_WAIT_SECONDS and tool.max_attempts > 1

    def _submission(self, caller: Caller, asked: CallRequest, tool: Tool, origin: Origin) -> Submission:
        return Submission(
            caller=caller,
            server=tool.entry.id,
            tool=tool.name,
            own_name=tool.own_name,
            arguments=Clear(asked.arguments or {}),
            created_at=origin.turn_created_at or self.ledger.clock(),
            headers=Clear(asked.headers) if asked.headers else None,
            conversation=asked.conversation,
            turn_id=origin.turn_id,
            tool_call_id=origin.tool_call_id,
            parent=origin.parent,
            undoing=origin.undoing,
            mcp_request=origin.mcp_request,
            can_ask_user=bool(asked.can_ask_user),
            wait_seconds=asked.wait_seconds,
            max_result_chars=asked.max_result_chars,
            wants_text=bool(asked.text),
        )

    async def _earlier(self, caller: Caller, asked: CallRequest, call_id: str | None) -> Stored[Record] | None:
        """The call that has the request's key. This goes by names, since the tool may no longer be there to look up."""
        if (earlier := await self.ledger.read(call_id or "")) is None:
            return None
        first = earlier.value.request
        is_same_tool = slug(asked.server or first.server) == first.server and asked.tool in (first.tool, first.own_name)
        again = replace(
            first, arguments=Clear(asked.arguments or {}), headers=Clear(asked.headers or {}), fingerprint=None
        )
        if not (earlier.value.is_of(caller) and is_same_tool and await fingerprint_of(again) == first.fingerprint):
            raise key_conflict()
        return earlier

    async def _spend(self, prepared: Prepared, *, may_be_stored: bool) -> None:
        """Count the call against its server's quotas, unless it is the resend of one that has started."""
        call, entry = prepared.record, prepared.tool.entry
        try:
            has_started = may_be_stored and await self.ledger.read(call.id) is not None
        except StoreError as error:
            raise NotAccepted(error) from None
        if has_started:
            self.quotas.forget(entry.id, call.id)
        else:
            await self.quotas.spend(entry, call.caller.owner, call.id)

    async def _keep_grant(self, tool: Tool, caller: Caller) -> Failed | None:
        """A worker will not have the user's own token, so it is exchanged now. Returns why the user must sign in."""
        if tool.entry.user_auth == "obo":
            try:
                await self.keyring.keep_grant(tool.entry, caller)
            except Fault as fault:
                if fault.failed.cause is Cause.SIGN_IN:
                    return fault.failed
                raise Problem("unavailable", f"{tool.entry.name} is unavailable: {fault.failed.message}.") from None
        return None


def keyed_id(kind: str, caller: Caller, key: str) -> str:
    """An idempotency key's only trace is this id, so taking the key and creating the record are one write."""
    if not (len(key) <= 255 and key.isprintable()):
        raise Problem("invalid_request", "Idempotency-Key must be 1 to 255 printable characters.")
    return jsontext.digest(kind, caller.owner, key)


def key_conflict() -> Problem:
    return Problem("idempotency_conflict", "This Idempotency-Key was used for another request.")
