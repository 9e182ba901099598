"""Running a turn. One with a durable call is stored before any call starts, so a crash loses none of them."""

import asyncio
import secrets
import time
from contextlib import suppress
from dataclasses import replace

from .. import jsontext
from ..api.calls import Call, Turn, TurnRequest
from ..api.limits import DEFAULT_RESULT_CHARS, DEFAULT_WAIT_SECONDS
from ..auth import Caller
from ..calls import Calls, Ledger, Prepared, states
from ..calls.keys import key_conflict, keyed_id
from ..calls.open_index import OpenIndex
from ..calls.service import ID
from ..errors import Problem
from ..store import Documents, Store, Stored, StoreError
from .plan import Planner, problem_as_error, written_calls
from .record import TURNS, Slot, TurnRecord, failed_call, labels_of
from .results import Results
from .watch import Watch


class Turns:
    def __init__(self, store: Store, ledger: Ledger, calls: Calls, planner: Planner, results: Results) -> None:
        self._ledger = ledger
        self._calls = calls
        self._planner = planner
        self._results = results
        self._documents = Documents(store, TURNS, TurnRecord, labels_of)
        self._index = OpenIndex(store, "open/turns/", self._documents, ledger.clock)

    async def submit(self, caller: Caller, request: TurnRequest, key: str | None) -> Turn:
        wait = DEFAULT_WAIT_SECONDS if request.wait_seconds is None else request.wait_seconds
        deadline = time.monotonic() + wait
        turn, plans = await self._plan(
            caller, request, keyed_id("turn", caller, key) if key else secrets.token_hex(16), wait
        )
        stored = None
        # With a key, a refusal is stored too: the same call may have been accepted the first time that this was sent.
        if any(not plan.inline if isinstance(plan, Prepared) else key and plan.error for plan in plans):
            stored, is_new = await self._index.create(turn)
            if stored.value.request != turn.request:
                raise key_conflict()
            if not is_new:
                return await self._watch(await self._start_pending(stored)).until_idle(deadline)
        slots = await asyncio.gather(*map(self._start, turn.slots, plans, [wait] * len(plans)))
        turn = replace(turn, slots=tuple(slots))
        if stored:
            turn = await self._note_started(stored, turn)
        elif not all(slot.ended for slot in slots):  # A read has been handed to the orchestrator.
            turn = replace(turn, id=secrets.token_hex(16))  # Reads take no key.
            await self._documents.create(turn.id, turn)
        return await self._watch(turn).until_idle(deadline)

    async def get(self, caller: Caller, turn_id: str, wait: float, after: int | None) -> Turn:
        deadline = time.monotonic() + wait
        while True:
            stored = await self._find(caller, turn_id)
            turn = await self._start_pending(stored) if self._is_overdue(stored.value) else stored.value
            # A call that is pending has no record to watch, so the turn's own is read again.
            until = min(deadline, time.monotonic() + 1) if turn.is_open else deadline
            seen = await self._watch(turn).until_changed(after, until)
            if until == deadline or seen.status == "completed" or after not in (None, seen.version):
                return seen

    async def cancel(self, caller: Caller, turn_id: str) -> Turn:
        stored = await self._find(caller, turn_id)
        for slot in stored.value.slots:
            if slot.pending:  # A record that is already cancelled keeps anyone else from starting the call.
                draft = replace(slot.pending, may_have_run=slot.pending.effect == "read")
                await self._ledger.accept(states.cancelled(draft, self._ledger.clock()) or draft)
        watch = self._watch(await self._note_started(stored, _with_none_pending(stored.value)))
        return await watch.cancel()

    async def sweep(self, *, after_outage: bool) -> None:
        async for stored in self._index.scan():
            if after_outage or self._is_overdue(stored.value):
                await self._start_pending(stored)

    async def _plan(
        self, caller: Caller, request: TurnRequest, turn_id: str, wait: float
    ) -> tuple[TurnRecord, list[Prepared | Call]]:
        written = written_calls(request)
        digest = jsontext.digest(request.format, written)
        plans = await asyncio.gather(
            *(
                self._planner.plan(caller, request, each, jsontext.digest(turn_id, digest, index), wait)
                for index, each in enumerate(written)
            )
        )
        slots = tuple(
            Slot(each.id, plan.id, plan.tool, ended=plan)
            if isinstance(plan, Call)
            else Slot(each.id, plan.record.id, plan.record.tool, pending=plan.record)
            for each, plan in zip(written, plans, strict=True)
        )
        has_inline = any(isinstance(plan, Prepared) and plan.inline for plan in plans)
        turn = TurnRecord(
            id=turn_id,
            owner=caller.owner,
            request=digest,
            format=request.format,
            max_result_chars=request.max_result_chars or DEFAULT_RESULT_CHARS,
            slots=slots,
            due_at=self._ledger.clock() + self._ledger.lease + (wait if has_inline else 0),
        )
        return turn, plans

    async def _start(self, slot: Slot, plan: Prepared | Call | None = None, wait: float = 0) -> Slot:
        """The slot, once its call has ended inline or been accepted; or as it was, if the store is failing."""
        if slot.pending is None:
            return slot
        if isinstance(plan, Prepared) and plan.inline:
            try:
                call = await self._calls.run(plan, wait)
            except (Problem, StoreError) as error:
                call = failed_call(slot.call_id, slot.tool, problem_as_error(error))
            return replace(slot, pending=None, ended=None if call.durable else call)
        with suppress(Problem):
            await self._ledger.accept(slot.pending)
            return replace(slot, pending=None)
        return slot

    async def _start_pending(self, stored: Stored[TurnRecord]) -> TurnRecord:
        slots = await asyncio.gather(*map(self._start, stored.value.slots))
        return await self._note_started(stored, replace(stored.value, slots=tuple(slots)))

    async def _note_started(self, stored: Stored[TurnRecord], ours: TurnRecord) -> TurnRecord:
        """For each slot, the first word stands. What is still pending is overdue at once."""

        def merge(latest: TurnRecord | None) -> TurnRecord | None:
            if latest is None or not latest.is_open:
                return None
            slots = tuple(
                mine if theirs.pending else theirs for theirs, mine in zip(latest.slots, ours.slots, strict=True)
            )
            return replace(latest, slots=slots, due_at=0)

        with suppress(StoreError):
            latest, changed = await self._documents.change(ours.id, merge, stored)
            ours = latest.value if latest else ours
            if changed and not ours.is_open:
                await self._index.remove(ours.id)
        return ours

    async def _find(self, caller: Caller, turn_id: str) -> Stored[TurnRecord]:
        stored = await self._documents.read(turn_id) if ID.fullmatch(turn_id) else None
        if stored is None or stored.value.owner != caller.owner:
            raise Problem(
                "unknown_turn", "There is no such turn. Only one with a durable call is kept, and only for a time."
            )
        return stored

    def _is_overdue(self, turn: TurnRecord) -> bool:
        return turn.is_open and self._ledger.clock() >= turn.due_at

    def _watch(self, turn: TurnRecord) -> Watch:
        return Watch(turn, self._ledger, self._calls, self._results)


def _with_none_pending(turn: TurnRecord) -> TurnRecord:
    return replace(turn, slots=tuple(replace(slot, pending=None) for slot in turn.slots))
