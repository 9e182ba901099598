"""`admit`: every check that a call meets before it starts, whichever edge it came by. Nothing here sends anything."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from ..api.calls import Call, CallRequest, FailureCode
from ..api.statuses import AWAITING_APPROVAL, RUNNING
from ..auth import Caller
from ..catalog import Catalog, Tool
from ..catalog.rule_faults import unfit_to_read
from ..errors import Problem
from ..jsontext import Object
from ..settings import Settings
from ..store import Sealer, SealError, Stored
from ..upstream.outcomes import Cause, unsent
from .builtins import BUILTINS, Builtins, unwrapped
from .execution import Prepared
from .extra_headers import open_headers, refused_header, seal_headers
from .keys import fingerprint, is_resend, key_conflict, keyed_id
from .lanes import Lanes
from .ledger import Ledger
from .rate import RateLimit
from .record import Approval, Record
from .twins import Twins

type Admitted = Prepared | Stored[Record] | Call
"""A call that is ready to start; an earlier call that the request repeats; or a built-in's finished call."""


class Origin(NamedTuple):
    """What an edge knows of a request, beyond the request itself."""

    edge: Literal["rest", "mcp", "turn"]
    key: str | None = None
    """The request's `Idempotency-Key`."""
    turn_id: str | None = None
    call_id: str | None = None
    """The id that its turn has for it, if it is durable."""
    adapt: Callable[[Tool, Object], Object] | None = None
    """From the arguments as the edge got them to those that the tool takes. It may refuse them."""
    created_at: float | None = None
    """Its turn's. Lists find an open turn by its calls, and order it by this."""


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
        sealer: Sealer,
    ) -> None:
        self._approval_seconds = settings.approval_minutes * 60
        self._rate = RateLimit(settings.user_calls_per_minute)
        self._catalog = catalog
        self._builtins = builtins
        self._lanes = lanes
        self._twins = twins
        self._ledger = ledger
        self._sealer = sealer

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
            earlier = await self._ledger.read(call_id) if call_id and origin.key else None
            if earlier is None:
                raise
            if not await is_resend(earlier.value, request, self._sealer):
                raise key_conflict() from None
            return earlier
        if prepared.record.repeatable or origin.edge == "rest":  # A program holds keys, and means what it sends.
            return prepared
        may_join = origin.edge == "mcp" and not origin.key
        found = await self._twins.resolve(prepared.record, origin.turn_id, may_join=may_join)
        return found if isinstance(found, Stored) else replace(prepared, record=found)

    async def readmit(self, call: Record) -> Prepared | Objection:
        """Check a durable call again before each send, against the registry as it is now. A `Fault`: it cannot be."""
        tool = await self._catalog.find_again(call.caller, call.server, call.own_name)
        if tool is None:
            return Objection("not_allowed", "the tool is no longer available to this user")
        effect = tool.effect if call.effect == "read" else call.effect
        key_place = str(tool.key) if tool.key and effect != "read" else None
        sent_to = call.sent_to if call.may_have_run else tool.entry.url_digest
        if call.may_have_run and (key_place, sent_to) != (call.key_place, tool.entry.url_digest):  # An unseen key.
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

    async def _prepare(
        self, caller: Caller, request: CallRequest, wait: float, call_id: str | None, origin: Origin
    ) -> Prepared:
        self._rate.spend(caller.owner, self._ledger.clock())
        tool = await self._catalog.find(caller, request.tool, request.server)
        arguments = await tool.checked(request.arguments or {}, origin.adapt)
        if request.headers and (reason := refused_header(tool.entry, request.headers)):
            raise Problem("invalid_request", f"headers: {reason}.")
        inline = not request.durable and self._lanes.is_inline(tool, wait)
        call_id = call_id if call_id and not inline else secrets.token_hex(16)
        record = self._record(caller, tool, call_id, arguments, request.headers or {})
        record.conversation, record.turn_id, record.text_chars = (
            request.conversation,
            origin.turn_id,
            request.text_chars,
        )
        record.created_at = origin.created_at or record.created_at
        if not inline:
            record.fingerprint = await fingerprint(record, self._sealer)
        return Prepared(record, tool, inline)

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
