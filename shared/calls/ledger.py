"""Durable calls in the store: accepting one, changing it, waiting for it, and getting it going again."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Protocol
from weakref import WeakValueDictionary

from .. import jsontext
from ..auth import Caller
from ..store import Documents, Store, Stored, StoreError
from . import states
from .audit import audit_end
from .open_index import OpenIndex
from .record import ID, Record

CALLS = "calls/"

_SHORTEST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 5


class Engine(Protocol):
    async def start(self, call_id: str, run: int) -> None:
        """Start an orchestration, or log why not. A call that has none becomes overdue, and gets another."""

    async def purge(self, before: float) -> None:
        """Remove the history of the orchestrations that began before then and have ended."""

    async def close(self) -> None: ...


def labels_of(call: Record) -> dict[str, str]:
    """Enough to find a call by, without reading it."""
    return {
        "user": jsontext.digest(call.caller.email.lower()),
        "tool": call.tool,
        "status": call.status,
        "code": call.error.code if call.error else "none",
        "created": f"{call.created_at:.3f}",
    }


class Ledger:
    def __init__(self, store: Store, engine: Engine, lease: float, clock: Callable[[], float]) -> None:
        self.lease = lease
        self.clock = clock
        self.on_end: list[Callable[[Record], Awaitable[None]]] = []
        """Hooks, awaited when a change has ended a call and before those who wait for it here are told."""
        self._engine = engine
        self._documents = Documents(store, CALLS, Record, labels_of)
        self.needing_approval = OpenIndex(store, "open/held/", self._documents, clock)
        self._others = OpenIndex(store, "open/running/", self._documents, clock)
        self._changes: WeakValueDictionary[str, asyncio.Future[Stored[Record]]] = WeakValueDictionary()

    async def accept(self, call: Record) -> tuple[Stored[Record], bool]:
        """Store the call and start it, unless one has its id. Returns the stored call, and whether it is this one."""
        stored, created = await self._index_of(call).create(call)
        if created and call.is_running:
            await self._engine.start(call.id, call.run)
        elif created and not call.is_open:
            audit_end(call, durable=True)
        return stored, created

    async def read(self, call_id: str, known: Stored[Record] | None = None) -> Stored[Record] | None:
        return await self._documents.read(call_id, known) if ID.fullmatch(call_id) else None

    async def read_own(self, caller: Caller, call_id: str) -> Stored[Record] | None:
        """For what a model can reach, where being an admin or an approver counts for nothing."""
        stored = await self.read(call_id)
        return stored if stored and stored.value.caller.owner == caller.owner else None

    async def change(
        self, stored: Stored[Record], transition: Callable[[Record], Record | None]
    ) -> tuple[Stored[Record], bool]:
        """Apply one of `states` to the latest record. Returns the record, and whether the transition applied."""
        before = stored.value

        def decide(call: Record | None) -> Record | None:
            nonlocal before
            if call is None or (after := transition(call)) is None:
                return None
            before = call
            return replace(after, revision=call.revision + (_visible(after) != _visible(call)))

        latest, applied = await self._documents.change(before.id, decide, stored)
        if latest is None:
            raise StoreError(f"the record of call {before.id} is gone")
        if applied:
            await self._follow_up(before, latest)
        return latest, applied

    async def recover(self, stored: Stored[Record], *, even_if_not_due: bool = False) -> Stored[Record]:
        """Anyone who reads an open call also sees to it that it is moving."""

        def transition(call: Record) -> Record | None:
            aged = states.aged(call, now := self.clock())
            return states.restarted(aged or call, now, self.lease, even_if_not_due=even_if_not_due) or aged

        return (await self.change(stored, transition))[0]

    async def cancel(self, stored: Stored[Record]) -> Stored[Record]:
        return (await self.change(stored, lambda call: states.cancelled(call, self.clock())))[0]

    async def wait(
        self, watched: list[Stored[Record]], seconds: float, until: Callable[[list[Record]], bool]
    ) -> list[Stored[Record]]:
        """The records when they satisfy `until` or the time is up; the last ones seen if the store is failing.

        A change that this process makes is seen at once, and any other by reading. Each pause is a fifth of the wait so
        far, so that calls to a server that hangs cost the store little.
        """
        loop = asyncio.get_running_loop()
        started = loop.time()
        read_at = started + _SHORTEST_PAUSE_SECONDS
        changes = [self._next_change(stored) for stored in watched]
        watched = list(watched)
        while True:
            for index, stored in enumerate(watched):
                with suppress(StoreError):
                    watched[index] = await self.recover(stored)
            if until([stored.value for stored in watched]) or loop.time() >= started + seconds:
                return watched
            pause = min(read_at, started + seconds) - loop.time()
            done, _ = await asyncio.wait([*changes, loop.create_future()], timeout=pause, return_when="FIRST_COMPLETED")
            for index, change in enumerate(changes):
                if change in done:
                    watched[index], changes[index] = change.result(), self._next_change(watched[index])
            if not done or loop.time() >= read_at:
                watched = await asyncio.gather(*map(self._reread, watched))
                waited = loop.time() - started
                read_at = loop.time() + min(max(_SHORTEST_PAUSE_SECONDS, waited / 5), _LONGEST_PAUSE_SECONDS)

    async def sweep(self, *, after_outage: bool = False) -> None:
        """Recover the open calls that nobody is asking about. After an outage, none waits to become overdue."""
        for index in (self._others, self.needing_approval):
            async for stored in index.scan():
                with suppress(StoreError):
                    await self.recover(stored, even_if_not_due=after_outage)

    def _next_change(self, stored: Stored[Record]) -> asyncio.Future[Stored[Record]]:
        return self._changes.setdefault(stored.value.id, asyncio.get_running_loop().create_future())

    async def _reread(self, stored: Stored[Record]) -> Stored[Record]:
        with suppress(StoreError):
            return (stored.value.is_open and await self.read(stored.value.id, stored)) or stored
        return stored

    async def _follow_up(self, before: Record, stored: Stored[Record]) -> None:
        after = stored.value
        has_ended = before.is_open and not after.is_open
        if has_ended:
            audit_end(after, durable=True)
            for hook in self.on_end:
                await hook(after)
        if after.revision != before.revision and (changed := self._changes.pop(after.id, None)):
            changed.set_result(stored)
        if after.is_running and (after.run != before.run or not before.is_running):
            await self._engine.start(after.id, after.run)
        if has_ended:
            await self._index_of(after).remove(after.id)

    def _index_of(self, call: Record) -> OpenIndex[Record]:
        return self.needing_approval if call.approval else self._others


def _visible(call: Record) -> tuple[object, ...]:
    return call.status, len(call.attempts), call.progress, call.late_result is None
