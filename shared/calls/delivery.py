"""One delivery of the activity: its claim on the record, the heartbeat that renews it, and saving its outcome."""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from ..api.calls import Progress
from ..api.statuses import CANCELLED
from ..store import Stored, StoreError
from ..upstream import Outcome
from . import states
from .execution import Executor, Lane, Prepared
from .ledger import Ledger
from .record import Record

HEARTBEAT_SECONDS = 2
SAVE_TIMEOUT_SECONDS = 120
"""How long an outcome is kept in memory for a store that is down."""


class _ClaimLost(Exception):
    """The call was cancelled, or another delivery has it. Nothing may be sent."""


class Delivery:
    def __init__(self, ledger: Ledger, stored: Stored[Record]) -> None:
        self._ledger = ledger
        self._stored = stored
        self._send = states.next_send(stored.value, ledger.clock(), secrets.token_hex(8))
        self._progress: Progress | None = None
        self._has_progress = asyncio.Event()

    async def run(self, executor: Executor, prepared: Prepared) -> Stored[Record]:
        """Execute the call under a claim, and save the outcome. Returns the latest record."""
        lane = Lane(lambda: self._claim(prepared.record), self._note_progress)
        sending = asyncio.create_task(executor.execute(prepared, lane))
        heartbeat = asyncio.create_task(self._heartbeat())
        try:
            await asyncio.wait([sending, heartbeat], return_when=asyncio.FIRST_COMPLETED)
        finally:
            sending.cancel()
            heartbeat.cancel()
            await asyncio.wait([sending, heartbeat])
        try:
            outcome = sending.result()
        except (asyncio.CancelledError, _ClaimLost):
            return self._stored
        except StoreError:
            # The claim may have been committed. Nothing was sent, so give it back, lest it lapse into "may have run".
            await self._save(lambda call: states.released(call, self._send))
            raise
        return await self.settle(outcome)

    async def settle(self, outcome: Outcome) -> Stored[Record]:
        ledger = self._ledger
        await self._save(lambda call: states.settled(call, self._send, outcome, ledger.clock(), ledger.lease))
        return self._stored

    async def _claim(self, checked: Record) -> None:
        def transition(call: Record) -> Record | None:
            claimed = states.claimed(call, self._send, self._ledger.clock(), self._ledger.lease)
            return claimed and replace(claimed, effect=checked.effect, repeatable=checked.repeatable)

        self._stored, applied = await self._ledger.change(self._stored, transition)
        if not applied:
            raise _ClaimLost

    def _note_progress(self, progress: Progress) -> None:
        self._progress = progress
        self._has_progress.set()

    async def _save(self, transition: Callable[[Record], Record | None]) -> None:
        give_up = time.monotonic() + SAVE_TIMEOUT_SECONDS
        pause = 0.0
        while True:
            try:
                # A transition that does not apply to our copy may apply to the latest.
                self._stored, applied = await self._ledger.change(self._stored, transition)
                if not applied and (latest := await self._ledger.read(self._stored.value.id, self._stored)):
                    self._stored, _ = await self._ledger.change(latest, transition)
                return
            except StoreError:
                if time.monotonic() > give_up:
                    raise
                await asyncio.sleep(pause)
                pause = min(2 * pause + 0.1, HEARTBEAT_SECONDS)

    async def _heartbeat(self) -> None:
        """Returns if the call is cancelled. A send that has only lost its claim goes on, for `late_result`."""
        ledger = self._ledger
        interval = min(HEARTBEAT_SECONDS, ledger.lease / 4)
        while self._stored.value.status != CANCELLED:
            await asyncio.sleep(interval / 4)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_progress.wait(), interval * 3 / 4)
            self._has_progress.clear()
            with suppress(StoreError):
                if states.holds(self._stored.value, self._send):
                    self._stored, _ = await ledger.change(
                        self._stored,
                        lambda call: states.renewed(call, self._send, self._progress, ledger.clock(), ledger.lease),
                    )
