"""Delivering calls' events at least once, whatever crashes.

    1. An empty item is written, `outbox/<call id>-<event id>`.
    2. The event is added to the call's record, by the same conditional write as the change that causes it.
    3. The event is sent in the background, if the record has it.
    4. The item is deleted. After a failure, its labels say instead when a sweep should try again.

So every event that is still to be delivered has an item, and an item whose change was never written sends nothing.
Delivering only reads the record, and so cannot disturb a claim or a waiter.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, replace
from typing import Self

from ..store import ANY, Documents, Listed, Store, Stored, StoreError
from ..telemetry import log
from . import events
from .open_index import ORPHAN_SECONDS, NotAccepted
from .record import Event, Record
from .webhook import TIMEOUT_SECONDS, Webhook

OUTBOX = "outbox/"
FIRST_RETRY_SECONDS = 5
LONGEST_RETRY_SECONDS = 900
GIVE_UP_SECONDS = 24 * 3600
MAX_IN_FLIGHT = 8
MAX_QUEUED = 1000
"""In one process. The rest wait in the store for a later sweep."""


@dataclass(frozen=True, slots=True)
class Delivery:
    """An item of the outbox."""

    call_id: str
    event_id: str
    since: float
    due: float
    failures: int = 0
    cause: str = "none"
    """Of the last failure."""

    @classmethod
    def listed(cls, item: Listed) -> Self:
        call_id, _, event_id = item.key.removeprefix(OUTBOX).partition("-")
        label = item.labels.get
        since, due = float(label("since", item.modified)), float(label("due", 0))
        return cls(call_id, event_id, since, due, int(label("failures", 0)), label("cause", "none"))

    @property
    def key(self) -> str:
        return f"{OUTBOX}{self.call_id}-{self.event_id}"

    @property
    def labels(self) -> dict[str, str]:
        times = {"since": f"{self.since:.3f}", "due": f"{self.due:.3f}"}
        return times | {"failures": str(self.failures), "cause": self.cause}


class Outbox:
    def __init__(self, store: Store, calls: Documents[Record], webhook: Webhook, clock: Callable[[], float]) -> None:
        self.webhook = webhook
        self._store = store
        self._calls = calls
        self._clock = clock
        self._slots = asyncio.Semaphore(MAX_IN_FLIGHT)
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def create(
        self, call: Record, create: Callable[[Record], Awaitable[tuple[Stored[Record], bool]]]
    ) -> tuple[Stored[Record], bool]:
        """Store a new call by `create`, with the events that it starts with."""
        caused = events.caused_by(None, call, secrets.token_hex(12), self._clock())
        try:
            deliveries = [await self._add(call.id, event) for event in caused]
        except StoreError as error:
            raise NotAccepted(error) from None
        stored, created = await create(replace(call, events=caused))
        for delivery in deliveries:
            if created:
                self._start(delivery)
            else:  # A resend. The first request has its own events.
                with suppress(StoreError):
                    await self._store.delete(delivery.key)
        return stored, created

    async def change(
        self, call_id: str, decide: Callable[[Record | None], Record | None], guess: Stored[Record] | None
    ) -> tuple[Stored[Record] | None, bool]:
        """As `Documents.change`, with the events that the change causes.

        Those are known only once `decide` has seen the latest record. So a change whose events have no items is put
        off while they are written, and then decided again.
        """
        nonce = secrets.token_hex(12)
        added: dict[str, Delivery] = {}
        missing: list[Event] = []

        def with_events(before: Record | None) -> Record | None:
            if (after := decide(before)) is None:
                return None
            caused = events.caused_by(before, after, nonce, self._clock())
            missing.extend(event for event in caused if event.id not in added)
            return None if missing else replace(after, events=(*(before.events if before else ()), *caused))

        latest, applied = await self._calls.change(call_id, with_events, guess)
        while missing:
            event = missing.pop()
            added[event.id] = await self._add(call_id, event)
            if not missing:
                latest, applied = await self._calls.change(call_id, with_events, latest)
        for event in latest.value.events if latest else ():
            if event.id in added:
                self._start(added[event.id])
        return latest, applied

    async def sweep(self) -> None:
        """Start the deliveries that are due, without waiting for them."""
        async for item in self._store.scan(OUTBOX):
            delivery = Delivery.listed(item)
            if delivery.due <= self._clock():
                self._start(delivery)

    async def waiting_longer_than(self, seconds: float) -> list[Delivery]:
        """The deliveries of events that happened at least that long ago, oldest first."""
        found = [Delivery.listed(item) async for item in self._store.scan(OUTBOX)]
        old = sorted((each for each in found if each.since <= self._clock() - seconds), key=lambda each: each.since)
        return [each for each in old if each.failures or await self._find(each)]

    async def close(self) -> None:
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self.webhook.close()

    async def _add(self, call_id: str, event: Event) -> Delivery:
        """A sweep leaves the item alone for as long as this process's own try may take."""
        delivery = Delivery(call_id, event.id, since=event.at, due=event.at + TIMEOUT_SECONDS)
        await self._store.put(delivery.key, b"", ANY, delivery.labels)
        return delivery

    def _start(self, delivery: Delivery) -> None:
        if delivery.key not in self._tasks and len(self._tasks) < MAX_QUEUED:
            # It outlives the request, and so must not share its memory lease or its span.
            self._tasks[delivery.key] = asyncio.create_task(self._run(delivery), context=Context())

    async def _run(self, delivery: Delivery) -> None:
        try:
            async with self._slots:
                await self._deliver(delivery)
        except StoreError as error:
            log.warning("%s is passed over for now: %s", delivery.key, error)
            if self._clock() > delivery.since + GIVE_UP_SECONDS:
                with suppress(StoreError):
                    await self._give_up(delivery, "its call cannot be read")
        finally:
            del self._tasks[delivery.key]

    async def _deliver(self, delivery: Delivery) -> None:
        if (found := await self._find(delivery)) is None:
            if delivery.failures:
                await self._give_up(delivery, "its call is no longer kept")
            elif self._clock() > delivery.since + ORPHAN_SECONDS:  # Until then, its change may yet be written.
                await self._store.delete(delivery.key)
        elif (cause := await self.webhook.send(delivery.event_id, events.payload(*found))) is None:
            await self._store.delete(delivery.key)
        elif self._clock() > delivery.since + GIVE_UP_SECONDS:
            await self._give_up(delivery, cause)
        else:
            log.warning("Event %s of call %s was not delivered: %s", delivery.event_id, delivery.call_id, cause)
            delay = min(FIRST_RETRY_SECONDS * 2**delivery.failures, LONGEST_RETRY_SECONDS)
            later = replace(delivery, due=self._clock() + delay, failures=delivery.failures + 1, cause=cause)
            await self._store.put(later.key, b"", ANY, later.labels)

    async def _find(self, delivery: Delivery) -> tuple[Record, Event] | None:
        if (stored := await self._calls.read(delivery.call_id)) is None:
            return None
        return next(((stored.value, event) for event in stored.value.events if event.id == delivery.event_id), None)

    async def _give_up(self, delivery: Delivery, why: str) -> None:
        await self._store.delete(delivery.key)
        log.error("Event %s of call %s is given up: %s", delivery.event_id, delivery.call_id, why)
