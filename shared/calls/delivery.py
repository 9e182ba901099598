"""One delivery of the activity, and its hold on the record: the claim, the beat that renews it, and the last word."""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from ..api.calls import Progress
from ..jsontext import Object
from ..store import Stored, StoreError
from ..upstream import Fault
from . import states
from .attempt import audit_attempt
from .ledger import Ledger
from .record import Record

BEAT_SECONDS = 2
SAVE_PATIENCE_SECONDS = 120
"""How long an outcome is held in memory for a store that is down."""


class _ClaimLost(Exception):
    """The call was cancelled, or another delivery has it. Nothing may be sent."""


class Delivery:
    def __init__(self, ledger: Ledger, stored: Stored[Record]) -> None:
        self.stored = stored
        self.repeatable = stored.value.repeatable
        self.progress: Progress | None = None
        self.has_news = asyncio.Event()
        self._ledger = ledger
        self._token = secrets.token_hex(8)
        self._number = len(stored.value.attempts) + 1
        self._started_at = ledger.clock()

    async def claim(self) -> None:
        def transition(call: Record) -> Record | None:
            now = self._ledger.clock()
            claimed = states.claimed(call, self._token, self._number, now + self._ledger.lease, now)
            return claimed and replace(claimed, repeatable=self.repeatable)

        self.stored, applied = await self._ledger.change(self.stored, transition)
        if not applied:
            raise _ClaimLost

    async def supervise(self, attempt: asyncio.Task[Object | Fault]) -> Object | Fault | None:
        """The attempt's outcome; None if it was cancelled or never got its claim."""
        beating = asyncio.create_task(self._beat())
        try:
            await asyncio.wait([attempt, beating], return_when=asyncio.FIRST_COMPLETED)
        finally:
            attempt.cancel()
            beating.cancel()
            await asyncio.wait([attempt, beating])
        try:
            return attempt.result()
        except (asyncio.CancelledError, _ClaimLost):
            return None
        except StoreError:
            # The claim may have been committed. Nothing was sent, so give it back, lest it lapse into "may have run".
            await self._save(lambda call: states.released(call, self._token))
            raise

    async def settle(self, outcome: Object | Fault) -> Stored[Record]:
        ledger = self._ledger
        audit_attempt(self.stored.value, self._number, outcome, ledger.clock() - self._started_at)
        await self._save(
            lambda call: states.settled(
                call, self._token, self._number, outcome, self._started_at, ledger.clock(), ledger.lease
            )
        )
        return self.stored

    async def _save(self, transition: Callable[[Record], Record | None]) -> None:
        give_up = time.monotonic() + SAVE_PATIENCE_SECONDS
        pause = 0.0
        while True:
            try:
                # A transition that does not apply to our copy may apply to the latest.
                self.stored, applied = await self._ledger.change(self.stored, transition)
                if not applied and (latest := await self._ledger.read(self.stored.value.id, self.stored)):
                    self.stored, _ = await self._ledger.change(latest, transition)
                return
            except StoreError:
                if time.monotonic() > give_up:
                    raise
                await asyncio.sleep(pause)
                pause = min(2 * pause + 0.1, BEAT_SECONDS)

    async def _beat(self) -> None:
        """Returns if the call is cancelled. An attempt that has only lost its claim goes on, for `late_result`."""
        ledger = self._ledger
        interval = min(BEAT_SECONDS, ledger.lease / 4)
        while self.stored.value.status != "cancelled":
            await asyncio.sleep(interval / 4)
            with suppress(TimeoutError):
                await asyncio.wait_for(self.has_news.wait(), interval * 3 / 4)
            self.has_news.clear()
            with suppress(StoreError):
                if states.holds(self.stored.value, self._token):
                    self.stored, _ = await ledger.change(
                        self.stored,
                        lambda call: states.renewed(call, self._token, ledger.clock() + ledger.lease, self.progress),
                    )
