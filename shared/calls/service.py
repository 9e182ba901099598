"""A call from the caller's side: checked, then run inline or accepted as durable, then waited for."""

import asyncio
import re
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from ..api.calls import Call, CallRequest
from ..api.limits import DEFAULT_WAIT_SECONDS
from ..auth import Caller
from ..catalog import Catalog, Tool
from ..catalog.schemas import check_arguments
from ..errors import Problem
from ..jsontext import Object
from ..registry.variables import MissingVariable
from ..settings import Settings
from ..store import Sealer, Stored
from ..upstream import Fault, Kind, Upstreams
from . import states
from .approvals import may_decide
from .attempt import Attempt, audit_attempt
from .extra_headers import open_headers, refused_header, seal_headers
from .keys import is_resend, is_same_call, key_conflict, keyed_id
from .ledger import Ledger, audit_end
from .rate import RateLimit
from .record import Approval, Record

MIN_INLINE_WAIT_SECONDS = 10
INLINE_QUEUE_SECONDS = 2
"""How long a read waits for a saturated server before it is handed to the orchestrator."""

ID = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True, slots=True)
class Prepared:
    """A call that has passed every check, and has not started."""

    record: Record
    tool: Tool
    inline: bool


class Calls:
    def __init__(
        self, settings: Settings, catalog: Catalog, upstreams: Upstreams, ledger: Ledger, sealer: Sealer
    ) -> None:
        self._settings = settings
        self._catalog = catalog
        self._upstreams = upstreams
        self._ledger = ledger
        self._sealer = sealer
        self._rate = RateLimit(settings.user_calls_per_minute)
        self._slow: set[tuple[str, str]] = set()

    async def submit(
        self, caller: Caller, request: CallRequest, key: str | None = None, *, durable_wait: float | None = None
    ) -> Call:
        """`durable_wait` is for a caller that can follow a durable call, and so need not wait as long for one."""
        wait = DEFAULT_WAIT_SECONDS if request.wait_seconds is None else request.wait_seconds
        call_id = keyed_id("call", caller, key) if key else None
        try:
            prepared = await self.prepare(caller, request, wait, call_id)
        except Problem as problem:
            problem.facts["tool"] = request.tool
            # A resend must hear of the first call, even if the tool has gone since: "nothing started" would be false.
            earlier = await self._ledger.read(call_id) if call_id else None
            if earlier is None:
                raise
            if not is_resend(earlier.value, request, self._sealer):
                raise key_conflict() from None
            return await self._await(earlier, wait)
        return await self.run(prepared, wait if prepared.inline or durable_wait is None else durable_wait)

    async def prepare(
        self,
        caller: Caller,
        request: CallRequest,
        wait: float,
        call_id: str | None,
        adapt: Callable[[Tool, Object], Object] | None = None,
    ) -> Prepared:
        """Only a durable call takes `call_id`. `adapt` is for a model's arguments."""
        now = self._ledger.clock()
        self._rate.spend(caller.owner, now)
        tool = await self._catalog.find(caller, request.tool, request.server)
        arguments = adapt(tool, request.arguments or {}) if adapt else request.arguments or {}
        check_arguments(tool.validator, arguments)
        if request.headers and (reason := refused_header(tool.entry, request.headers)):
            raise Problem("invalid_request", f"headers: {reason}.")
        inline = (
            tool.effect == "read"
            and not (request.durable or tool.approval)
            and wait >= MIN_INLINE_WAIT_SECONDS
            and tool.max_attempts > 1
            and (tool.entry.id, tool.own_name) not in self._slow
        )
        call_id = call_id if call_id and not inline else secrets.token_hex(16)
        record = Record(
            id=call_id,
            caller=caller,
            server=tool.entry.id,
            tool=tool.name,
            own_name=tool.own_name,
            effect=tool.effect,
            repeatable=tool.repeatable,
            max_attempts=tool.max_attempts,
            arguments=arguments,
            headers=seal_headers(call_id, request.headers or {}, self._sealer),
            created_at=now,
            status="awaiting_approval" if tool.approval else "running",
            approval=Approval(tool.approval, now + self._settings.approval_minutes * 60) if tool.approval else None,
            ready_at=now,
            due_at=now + self._ledger.lease,
        )
        return Prepared(record, tool, inline)

    async def run(self, prepared: Prepared, wait: float) -> Call:
        """Start it, and return it when it has ended, is held for approval, or has outlasted `wait`."""
        if prepared.inline:
            return await self._run_inline(prepared, wait)
        stored, created = await self._ledger.accept(prepared.record)
        if not created and not is_same_call(stored.value, prepared.record, self._sealer):
            raise key_conflict()
        return await self._await(stored, wait)

    async def get(self, caller: Caller, call_id: str, wait: float = 0) -> Call:
        stored = await self._ledger.wait(await self.find(caller, call_id), wait, lambda call: not call.is_open)
        return self.seen(stored.value)

    async def cancel(self, caller: Caller, call_id: str) -> Call:
        stored = await self.find(caller, call_id)
        if stored.value.caller.owner != caller.owner and not caller.is_admin:
            raise Problem("forbidden", "Only its owner or an admin can cancel a call. An approver can deny it.")
        return self.seen((await self._ledger.cancel(stored)).value)

    async def find(self, caller: Caller, call_id: str) -> Stored[Record]:
        """Another user's call gets the answer of a missing one."""
        stored = await self._read(call_id)
        if stored and (
            stored.value.caller.owner == caller.owner or caller.is_admin or may_decide(caller, stored.value)
        ):
            return stored
        raise Problem("unknown_call", "There is no such call. Only durable calls are kept, and only for a time.")

    async def find_own(self, caller: Caller, call_id: str) -> Stored[Record] | None:
        """For what a model can reach, where being an admin or an approver counts for nothing."""
        stored = await self._read(call_id)
        return stored if stored and stored.value.caller.owner == caller.owner else None

    async def _read(self, call_id: str) -> Stored[Record] | None:
        return await self._ledger.read(call_id) if ID.fullmatch(call_id) else None

    async def _run_inline(self, prepared: Prepared, wait: float) -> Call:
        call, ledger = prepared.record, self._ledger
        started = time.monotonic()
        outcome = await self._attempt_inline(prepared, wait)
        if outcome is not None:
            audit_attempt(call, 1, outcome, time.monotonic() - started)
            call = states.ran_inline(call, outcome, call.created_at, ledger.clock(), ledger.lease)
        if call.is_open:
            if isinstance(outcome, Fault) and outcome.kind is Kind.OUTLASTED:
                self._slow.add((call.server, call.own_name))
            try:
                stored, _ = await ledger.accept(call)
                return await self._await(stored, wait - (time.monotonic() - started))
            except Problem:
                if outcome is None:
                    raise
                # With no store there is no second attempt, so the first is the last.
                last = replace(prepared.record, max_attempts=1)
                call = states.ran_inline(last, outcome, call.created_at, ledger.clock(), ledger.lease)
        audit_end(call, durable=False)
        return call.as_call(ledger.clock(), durable=False)

    async def _attempt_inline(self, prepared: Prepared, wait: float) -> Object | Fault | None:
        """None if the server had no room for it."""
        call, tool = prepared.record, prepared.tool
        try:
            sender = await self._catalog.sender(tool.entry, call.caller, open_headers(call, self._sealer))
            upstream = self._upstreams.of(tool.entry)
        except MissingVariable as error:
            return Fault(Kind.BLOCKED, str(error))
        except Fault as fault:
            return fault
        try:
            slot = upstream.slots.acquire()
            await (asyncio.wait_for(slot, INLINE_QUEUE_SECONDS) if upstream.slots.locked() else slot)
        except TimeoutError:
            return None
        try:
            return await Attempt(call, tool, sender).run(upstream, wait - (self._ledger.clock() - call.created_at))
        finally:
            upstream.slots.release()

    async def _await(self, stored: Stored[Record], wait: float) -> Call:
        return self.seen((await self._ledger.wait(stored, wait, lambda call: call.status != "running")).value)

    def seen(self, call: Record) -> Call:
        """The record as its caller gets it. A slow tool that has been quick again goes back to running inline."""
        if call.status == "completed" and call.attempts:
            last = call.attempts[-1]
            if (last.ended_at or 0) - last.started_at < MIN_INLINE_WAIT_SECONDS:
                self._slow.discard((call.server, call.own_name))
        return call.as_call(self._ledger.clock())
