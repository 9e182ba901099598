"""The durable lane: the activity that takes a call's next step. It may be delivered twice, or late, or die."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from ... import memory
from ...api.calls import CANCELLED, Progress
from ...errors import Problem
from ...jsontext import Object
from ...limits.shares import ACTIVITIES, Shares
from ...store import SealError, Stored, StoreError, erasures
from ...store.contents import Clear
from ...upstream import Cause, Deferred, Failed, Fault, Outcome, in_doubt
from ..admit.readmission import Readmission
from ..asks.sign_ins import SignInWaits
from ..ledger.ledger import Ledger
from ..model import events, policy
from ..model.phases import Admit, Look, Poll, Ready, Report, Sending, ToSignIn
from ..model.prepared import Prepared
from ..model.questions import relayable
from ..model.record import Record
from ..model.transitions import holds_claim, next_ticket, returned
from .execution import Executor, Lane
from .verifier import Verifier

HEARTBEAT_SECONDS = 2
OPEN_QUESTION_SECONDS = 600
"""The longest that a server's stream is kept open for one question."""
ACTIVITY_TIMEOUT_SECONDS = 2000
"""An outcome is kept for a store that is down until the activity is this old. Soon after, the host would end it."""

_FIRST_PAUSE_SECONDS = 0.1
_LINE_SPACING_SECONDS = 0.25


@dataclass
class Worker:
    ledger: Ledger
    readmission: Readmission
    executor: Executor
    verifier: Verifier
    sign_ins: SignInWaits
    run_script: Callable[[Stored[Record]], Awaitable[Stored[Record]]]
    _activities: Shares = field(default_factory=lambda: Shares(ACTIVITIES))
    _line_ends_at: float = 0

    async def advance(self, call_id: str, run: int) -> float | None:
        """Take the call's next step, if that is due. Returns the seconds until the next, or None if there is none."""
        being_sent = self.ledger.being_sent
        being_sent[call_id] += 1
        try:
            return await self._advance(call_id, run)
        finally:
            if left := being_sent.pop(call_id) - 1:
                being_sent[call_id] = left

    async def cancel_task(self, call: Record) -> None:
        index = await self.readmission.admission.catalog.current()
        entry = index.registry.entries.get(call.request.server)
        if entry and entry.enabled and isinstance(call.step, Poll):
            await self.executor.cancel_task(call, entry, call.step.state)

    async def _advance(self, call_id: str, run: int) -> float | None:
        ledger, started_at = self.ledger, self.ledger.clock()
        if (stored := await ledger.read_to_send(call_id)) is None:
            return None
        stored = await ledger.age(stored)
        before, request = stored.value, stored.value.request
        with (
            self._activities.seat(before.caller.owner, [request.server]) as is_seated,
            memory.Lease(),
            erasures.work(request.created_at, is_new=False),
        ):
            if is_seated and run >= before.run:
                stored = await self._watch_claim(stored)
            if is_seated and isinstance(phase := stored.value.phase, Ready) and phase.at <= ledger.clock():
                if stored.value.script is None:
                    stored = await (self.verifier.look if isinstance(phase.step, Look) else self._send)(stored)
                elif run >= before.run:
                    stored = await self.run_script(stored)
            if stored.value.result:
                self._activities.note_answer(request.server)
        if isinstance(stored.value.ask, ToSignIn):  # Its user may have signed in just before the wait began.
            await ledger.recover(stored)
        return await self._pause(stored, before, run, started_at, is_seated)

    async def _pause(
        self, stored: Stored[Record], before: Record, run: int, started_at: float, is_seated: bool
    ) -> float | None:
        """The seconds for which this orchestration is to sleep, or None if it is to end."""
        call, now, lease = stored.value, self.ledger.clock(), self.ledger.lease
        if isinstance(call.phase, Sending):  # Another worker has it, and one orchestration keeps an eye on that.
            return None if run < call.run else lease / 2
        if not isinstance(call.phase, Ready):
            return None
        if isinstance(before.phase, (Ready, Sending)) and call.phase.at != before.phase.at:
            return max(0, call.phase.at - now)
        if run < call.run:
            return None  # It has to wait, and a later orchestration is doing that.
        if call.phase.at > now:
            return call.phase.at - now
        if is_seated:  # Its server has no room. The time that it has just spent in the queue counts as its pause.
            pause = min(max(_FIRST_PAUSE_SECONDS, (now - call.phase.at) / 2), lease * 2 / 3)
            pause = max(0, pause - (now - started_at))
        else:  # Calls past their share of the activities come back one at a time, and leave the CPU to others.
            self._line_ends_at = min(max(self._line_ends_at, now) + _LINE_SPACING_SECONDS, now + lease * 0.9)
            pause = self._line_ends_at - now
        await self.ledger.change(stored, events.Postponed(now + pause, lease))
        return pause

    async def _watch_claim(self, stored: Stored[Record]) -> Stored[Record]:
        """Read another worker's claim until that worker renews it, or proves to be lost."""
        ledger, first = self.ledger, stored.value.phase
        while (
            isinstance(first, Sending)
            and isinstance(phase := stored.value.phase, Sending)
            and phase.claim == first.claim
        ):
            await asyncio.sleep(ledger.lease / 6)
            if (latest := await ledger.read(stored.value.id, stored)) is None:
                break
            stored = await ledger.age(latest)
        return stored

    async def _send(self, stored: Stored[Record]) -> Stored[Record]:
        ledger = self.ledger
        try:
            if isinstance(stored.value.step, Admit):
                stored, _ = await ledger.change(stored, await self.readmission.admit_late(stored.value))
                if not isinstance(stored.value.phase, Ready) or isinstance(stored.value.step, (Admit, Look)):
                    return stored
            checked = await self.readmission.readmit(stored.value)
        except Fault as fault:
            return await _Delivery(self, stored).settle(fault.failed)
        if isinstance(checked, events.Stopped):
            return (await ledger.change(stored, checked))[0]
        return await _Delivery(self, stored).run(checked)


class _ClaimLost(Exception):
    """The call was cancelled, or another worker has it. Nothing may be sent."""


class _Delivery:
    """One send by one worker: its claim on the record, the heartbeat that renews that, and saving the outcome."""

    def __init__(self, worker: Worker, stored: Stored[Record]) -> None:
        self._worker, self._ledger, self._stored = worker, worker.ledger, stored
        self._ticket = next_ticket(stored.value, worker.ledger.clock(), secrets.token_hex(8))
        self._interval = min(HEARTBEAT_SECONDS, worker.ledger.lease / 6)
        self._times_asked = stored.value.times_asked
        self._progress: Report | None = None
        self._has_progress = asyncio.Event()

    async def run(self, prepared: Prepared) -> Stored[Record]:
        """Execute the call under a claim, which is renewed until the outcome is saved. Returns the latest record."""
        executor, call = self._worker.executor, prepared.record
        # It may queue for its server for as long as nobody would take its orchestration for dead.
        lane = Lane(self._ledger.lease * 2 / 3, None, partial(self._claim, call), self._note_progress, self._ask)
        sending = asyncio.create_task(executor.execute(prepared, lane))
        heartbeat = asyncio.create_task(self._heartbeat())
        try:
            await asyncio.wait([sending, heartbeat], return_when=asyncio.FIRST_COMPLETED)
            sending.cancel()
            await asyncio.wait([sending])
            if sending.cancelled():
                return self._stored
            try:
                outcome = sending.result()
            except _ClaimLost:
                return self._stored
            except Problem as problem:
                return await self._save(events.Stopped.because(problem.code, problem.detail))
            except StoreError:
                # The claim may have been committed. Nothing was sent, so give it back, lest it lapse into doubt.
                await self._save(events.Released(self._ticket))
                raise
            saved = await self.settle(outcome)
            has_made_a_task = isinstance(outcome, Deferred) and outcome.task and not isinstance(call.step, Poll)
            if has_made_a_task and isinstance(outcome, Deferred) and saved.value.status == CANCELLED:
                await executor.cancel_task(call, prepared.tool.entry, Clear(outcome.state))
            return saved
        finally:
            sending.cancel()
            heartbeat.cancel()
            await asyncio.wait([sending, heartbeat])

    async def settle(self, outcome: Outcome) -> Stored[Record]:
        """Save what came of the send."""
        contents, call = self._ledger.contents, self._stored.value
        if isinstance(outcome, Failed) and outcome.cause is Cause.SIGN_IN and policy.may_wait_for_sign_in(call):
            outcome = await self._persist(partial(self._worker.sign_ins.with_link, call, outcome))
        event = returned(self._ticket, outcome)
        payload = await self._persist(partial(contents.stow, event.payload, call.id, call.caller.owner))
        saved = await self._save(replace(event, payload=payload))
        if saved.value.is_erased:
            await self._persist(partial(contents.discard, payload, call.id))
        return saved

    async def _claim(self, checked: Record) -> None:
        ledger, event = self._ledger, events.Claimed(self._ticket, checked.terms, checked.evidence.safeguards)
        # A claim that took long to write may have been taken for lost, and a check may soon say that nothing was sent.
        while True:
            asked_at = ledger.clock()
            self._stored, applied = await ledger.change(self._stored, event)
            if not applied:
                raise _ClaimLost
            if not checked.terms.has_verify or ledger.clock() - asked_at < ledger.lease:
                return

    async def _ask(self, request: Object) -> Object | None:
        """The question goes into the record, and so does its answer, from whichever instance is given that."""
        ledger, ticket, before, call = self._ledger, self._ticket, self._times_asked, self._stored.value
        questions = relayable({(key := f"q{before + 1}"): request}, call.answered)
        if questions is None or not call.has_room_in_log:
            return None
        self._times_asked += 1
        try:
            stored = await self._save(events.AskedInFlight(ticket, Clear(questions), before))
            until = ledger.clock() + min(call.terms.ask_seconds, OPEN_QUESTION_SECONDS)
            while holds_claim(stored.value, ticket) and stored.value.ask:
                if ledger.clock() > until:
                    stored = await self._save(events.Withdrawn(ticket))
                    break
                await asyncio.sleep(self._interval / 4)
                with suppress(StoreError):
                    stored = await ledger.read(call.id, stored) or stored
        except asyncio.CancelledError:
            with suppress(StoreError):
                if latest := await ledger.read(call.id):
                    await ledger.change(latest, events.Withdrawn(ticket))
            raise
        if not (isinstance(phase := stored.value.phase, Sending) and holds_claim(stored.value, ticket)):
            raise in_doubt(Cause.LOST, "the call was taken from its worker")
        with suppress(SealError):
            if phase.responses:
                answer: Object = ledger.contents.open_small(phase.responses, call.id)[key]
                return answer
        raise in_doubt(Cause.UNANSWERED, "the user did not answer in time")

    def _note_progress(self, progress: Progress) -> None:
        message = None if progress.message is None else Clear(progress.message)
        self._progress = Report(progress.progress, progress.total, message)
        self._has_progress.set()

    async def _save(self, event: events.Event) -> Stored[Record]:
        async def save() -> Stored[Record]:
            stored, applied = await self._ledger.change(self._stored, event)
            # An event that does not apply to our copy may apply to the latest.
            if not applied and (latest := await self._ledger.read(stored.value.id, stored)):
                stored, _ = await self._ledger.change(latest, event)
            return stored

        return await self._persist(save)

    async def _persist[T](self, operation: Callable[[], Awaitable[T]]) -> T:
        """Try until the store is back, since what a send has brought cannot be had again."""
        pause = 0.0
        while True:
            try:
                return await operation()
            except StoreError:
                if self._ledger.clock() > self._ticket.issued_at + ACTIVITY_TIMEOUT_SECONDS:
                    raise
                await asyncio.sleep(pause)
                pause = min(2 * pause + 0.1, self._interval)

    async def _heartbeat(self) -> None:
        """This returns if the call is cancelled. A send that has only lost its claim goes on, for its late result."""
        ledger, is_due = self._ledger, False
        while self._stored.value.status != CANCELLED:
            await asyncio.sleep(self._interval / 4)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_progress.wait(), self._interval * 3 / 4)
            self._has_progress.clear()
            if not holds_claim(self._stored.value, self._ticket):
                continue
            with suppress(StoreError):
                if is_due or self._progress:
                    reported = self._progress
                    self._stored, _ = await ledger.change(self._stored, events.Renewed(self._ticket, reported))
                    is_due = False
                    if self._progress is reported:  # Saved once, it is no news at the next heartbeat.
                        self._progress = None
                else:  # Every other time it only looks for a cancel, since a read costs far less than a write.
                    is_due = True
                    self._stored = await ledger.read(self._stored.value.id, self._stored) or self._stored
