"""`admit`: every check that a call meets before it starts, whichever edge it came by. Nothing here sends anything."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from ..api.calls import Call, CallRequest, FailureCode
from ..api.statuses import AWAITING_APPROVAL, RUNNING
from ..auth import Caller
from ..catalog import Catalog, Tool
from ..catalog.resolution import NeedsSignIn
from ..catalog.rule_faults import unfit_to_read
from ..catalog.tools import stand_in
from ..errors import Problem
from ..identity import Keyring
from ..jsontext import Object
from ..settings import Settings
from ..store import SealError, Stored, StoreError
from ..upstream.outcomes import Cause, Failed, Fault, unsent
from . import states
from .audit import audit_end
from .builtins import BUILTINS, Builtins, unwrapped
from .execution import Prepared
from .extra_headers import open_headers, refused_header, seal_headers
from .keys import fingerprint, is_resend, key_conflict, keyed_id
from .lanes import Lanes
from .ledger import Ledger
from .rate import RateLimit
from .record import Approval, Dialect, Provisional, Record
from .twins import Twins

type Admitted = Prepared | Stored[Record] | Call
"""A call that is ready to start; an earlier call that the request repeats; or a built-in's finished call."""


type Adapt = Callable[[Tool, Object], Object]
type Adapter = Callable[[Dialect, list[str]], Adapt]
"""The list is filled with the fields that are left out of a write."""


class Origin(NamedTuple):
    """What an edge knows of a request, beyond the request itself."""

    edge: Literal["rest", "mcp", "turn"]
    key: str | None = None
    """The request's `Idempotency-Key`."""
    turn_id: str | None = None
    call_id: str | None = None
    """The id that its turn has for it, if it is durable."""
    adapt: Adapt | None = None
    """From the arguments as the edge got them to those that the tool takes. It may refuse them."""
    created_at: float | None = None
    """Its turn's. Lists find an open turn by its calls, and order it by this."""
    dialect: Dialect | None = None
    """From which `adapt` can be made again."""


@dataclass(frozen=True, slots=True)
class Objection:
    """Why a call that was admitted may no longer be sent."""

    code: FailureCode
    message: str


class Admission:
    def __init__(
        self,
        settings: Settings,
        catalog: Catalog,
        builtins: Builtins,
        lanes: Lanes,
        twins: Twins,
        ledger: Ledger,
        keyring: Keyring,
        rate: RateLimit,
        adapter: Adapter,
    ) -> None:
        self._settings = settings
        self._keyring = keyring
        self._adapter = adapter
        self._approval_seconds = settings.approval_minutes * 60
        self._rate = rate
        self._catalog = catalog
        self._builtins = builtins
        self._lanes = lanes
        self._twins = twins
        self._ledger = ledger
        self._sealer = ledger.contents.sealer

    async def admit(self, caller: Caller, request: CallRequest, wait: float, origin: Origin) -> Admitted:
        """Find the tool, check the call, and look for a twin; or raise a `Problem`. `wait` helps to choose the lane."""
        request = unwrapped(request)
        if request.tool in BUILTINS:
            return await self._builtins.run(caller, request)
        call_id = keyed_id("call", caller, origin.key) if origin.key else origin.call_id
        try:
            prepared = await self._prepare(caller, request, wait, call_id, origin)
        except Problem as problem:
            problem.facts["tool"] = request.tool
            # A resend must hear of the first call, even if the tool has gone since: "nothing started" would be false.
            if earlier := await self._earlier(caller, request, origin.key and call_id):
                return earlier
            raise
        call = prepared.record
        # A call that has waited for a sign-in was stored under other names than it has now, or the other way round.
        if origin.key and (call.error or prepared.tool.entry.user_auth == "oauth"):
            try:
                if earlier := await self._earlier(caller, request, call_id):
                    return earlier
            except Problem:
                if call.error or call.provisional:  # Otherwise the fingerprints decide, as for any call.
                    raise
        if call.error:
            audit_end(call, durable=False)
            return call.as_call(self._ledger.clock(), durable=False)
        if call.repeatable or call.provisional or origin.edge == "rest":  # A program means what it sends.
            return prepared
        may_join = origin.edge == "mcp" and not origin.key
        found = await self._twins.resolve(call, origin.turn_id, may_join=may_join)
        return found if isinstance(found, Stored) else replace(prepared, record=found)

    async def admit_late(self, call: Record) -> Record:
        """What a provisional call becomes, now that its tool may be listed. Raises a `Fault` if it still cannot."""
        dialect = call.provisional.dialect if call.provisional else None
        dropped: list[str] = []
        try:
            tool = await self._catalog.find(call.caller, call.tool, call.server)
            given = await self._ledger.contents.open(call.arguments, call.id, call.caller.owner)
            arguments = await tool.checked(given, self._adapter(dialect, dropped) if dialect else None)
            checked = self._record(call.caller, tool, call.id, arguments, open_headers(call, self._sealer))
        except NeedsSignIn as need:
            raise Fault(need.failed) from None
        except SealError as error:
            raise unsent(Cause.SEALED, str(error)) from None
        except Problem as problem:
            if problem.status >= 500:
                raise unsent(Cause.UNREACHABLE, problem.detail) from None
            return states.refused(call, problem.code, problem.detail, self._ledger.clock()) or call
        checked.conversation, checked.turn_id, checked.text_chars = call.conversation, call.turn_id, call.text_chars
        checked.can_ask_for_sign_in, checked.dropped_nulls = True, tuple(dropped) or None
        if dialect and not checked.repeatable:
            try:
                found = await self._twins.resolve(checked, call.turn_id, may_join=False)
            except Problem as problem:
                raise StoreError(problem.detail) from None
            assert isinstance(found, Record)
            return found
        return checked

    async def readmit(self, call: Record) -> Prepared | Objection:
        """Check a durable call again before each send, against the registry as it is now. A `Fault`: it cannot be."""
        tool = await self._catalog.find_again(call.caller, call.server, call.own_name)
        if tool is None:
            return Objection("not_allowed", "the tool is no longer available to this user")
        effect = tool.effect if call.effect == "read" else call.effect
        key_place = str(tool.key) if tool.key and effect != "read" else None
        can_settle = key_place or tool.rule.verify
        destination = await self._keyring.destination(tool.entry, call.caller) if can_settle else None
        sent_to = call.sent_to if call.may_have_run else destination
        if call.may_have_run and (key_place, sent_to) != (call.key_place, destination):  # An unseen key.
            key_place = None
        repeatable = call.repeatable and tool.repeatable
        if call.may_have_run and not (repeatable or key_place) and (call.repeatable or call.key_place):
            return Objection("outcome_unknown", "it may have run already, and by its rules now it cannot be sent again")
        if tool.approval and (call.approval is None or call.approval.approver != tool.approval):
            return Objection("not_allowed", "the tool now needs an approval that this call does not have")
        try:
            if reason := refused_header(tool.entry, open_headers(call, self._sealer)):
                return Objection("not_allowed", reason)
        except SealError as error:
            raise unsent(Cause.SEALED, str(error)) from None
        has_verify = effect != "read" and tool.rule.verify is not None
        call = replace(call, effect=effect, repeatable=repeatable)
        return Prepared(replace(call, key_place=key_place, has_verify=has_verify, sent_to=sent_to), tool)

    async def admit_read(self, call: Record, name: str, arguments: Object) -> Prepared | Objection:
        """A read that a rule makes about `call`, with that call's user and headers. Raises a `Fault` or a `Problem`."""
        tool = await self._catalog.find_again(call.caller, call.server, name)
        if tool is None or unfit_to_read(tool):
            return Objection("not_allowed", f"{name} {unfit_to_read(tool)}")
        checked = await tool.checked(arguments, None)
        record = self._record(call.caller, tool, secrets.token_hex(16), checked, open_headers(call, self._sealer))
        return Prepared(replace(record, max_attempts=1), tool, inline=True)

    async def _earlier(self, caller: Caller, request: CallRequest, keyed: str | None) -> Stored[Record] | None:
        earlier = await self._ledger.read(keyed) if keyed else None
        if earlier and not (earlier.value.is_of(caller) and await is_resend(earlier.value, request, self._sealer)):
            raise key_conflict()
        return earlier

    async def _prepare(
        self, caller: Caller, request: CallRequest, wait: float, call_id: str | None, origin: Origin
    ) -> Prepared:
        """Its record has failed already if its user must sign in, and cannot be asked to."""
        self._rate.spend(caller.owner, self._ledger.clock())
        signed_out = None
        try:
            tool = await self._catalog.find(caller, request.tool, request.server)
        except NeedsSignIn as need:
            tool, signed_out = stand_in(request.tool, need.entry, self._settings), need.failed
        arguments = await tool.checked(request.arguments or {}, None if signed_out else origin.adapt)
        if request.headers and (reason := refused_header(tool.entry, request.headers)):
            raise Problem("invalid_request", f"headers: {reason}.")
        inline = not request.durable and self._lanes.is_inline(tool, wait)
        call_id = call_id if call_id and not inline else secrets.token_hex(16)
        record = self._record(caller, tool, call_id, arguments, request.headers or {})
        record.conversation, record.turn_id = request.conversation, origin.turn_id
        record.text_chars, record.created_at = request.text_chars, origin.created_at or record.created_at
        if request.can_ask_user and tool.entry.user_auth == "oauth" and self._settings.oauth_redirect_uri:
            record.can_ask_for_sign_in = True
            record.provisional = Provisional(origin.dialect) if signed_out else None
        elif failed := signed_out or (None if inline else await self._keep_grant(tool, caller)):
            return Prepared(states.turned_away(record, failed, self._ledger.clock()), tool)
        if not inline:
            record.fingerprint = await fingerprint(record, self._sealer)
        return Prepared(record, tool, inline)

    async def _keep_grant(self, tool: Tool, caller: Caller) -> Failed | None:
        """A worker will not have the user's own token, so it is exchanged now. Returns why the user must sign in."""
        if tool.entry.user_auth == "obo":
            try:
                await self._keyring.keep_grant(tool.entry, caller)
            except Fault as fault:
                if fault.failed.cause is Cause.SIGN_IN:
                    return fault.failed
                raise Problem("unavailable", f"{tool.entry.name} is unavailable: {fault.failed.message}.") from None
        return None

    def _record(self, caller: Caller, tool: Tool, call_id: str, arguments: Object, headers: dict[str, str]) -> Record:
        now = self._ledger.clock()
        return Record(
            id=call_id,
            caller=caller,
            server=tool.entry.id,
            tool=tool.name,
            own_name=tool.own_name,
            effect=tool.effect,
            repeatable=tool.repeatable,
            max_attempts=tool.max_attempts,
            arguments=arguments,
            headers=seal_headers(call_id, headers, self._sealer),
            created_at=now,
            status=AWAITING_APPROVAL if tool.approval else RUNNING,
            approval=Approval(tool.approval, now + self._approval_seconds) if tool.approval else None,
            ready_at=now,
            due_at=now + self._ledger.lease,
        )
