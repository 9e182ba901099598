"""Listing servers more often than the timer does, for as long as somebody is reading how they are doing.

Each server is listed by itself, so one that hangs holds up no other. What is news goes into the snapshot, where every
instance and every caller finds it.
"""

import asyncio
import time
from typing import NamedTuple

from ..auth import Caller
from ..upstream import Cause
from .catalog import Catalog
from .health import Health
from .refresh import Snapshots
from .snapshot import Index
from .tools import Server, server_denial

LOOK_SECONDS = 8
"""A listing is believed for this long, however often readers ask."""
_BYTES_A_SECOND = 2**20
"""A catalog that is too large to be listed that often at this rate is believed for longer."""
_WAIT_SECONDS = 0.5
_SILENT = (Cause.UNREACHABLE, Cause.CONNECT_TIMEOUT)


class _Look(NamedTuple):
    began_at: float
    task: asyncio.Task[None]


class Lookout:
    """This instance's latest look at each shared server."""

    def __init__(self, catalog: Catalog, snapshots: Snapshots, health: Health) -> None:
        self._catalog = catalog
        self._snapshots = snapshots
        self._health = health
        self._looks: dict[str, _Look] = {}
        self._starting = asyncio.Lock()

    async def look(self, caller: Caller | None = None) -> Index:
        """List again the caller's servers that are due, or all that are, and return the index with the quick answers.

        A slow answer serves a later reader. Nobody waits for a server that was silent the last time.
        """
        servers, now = (await self._catalog.current()).servers.values(), time.time()
        due_before = now - max(LOOK_SECONDS, sum(each.listing.size for each in servers) / _BYTES_A_SECOND)
        awaited = []
        for server in servers:
            listing, last = server.listing, self._looks.get(server.entry.id)
            if listing.cause == Cause.OVERSIZED or (caller and server_denial(caller, server.entry)):
                continue
            is_free = last is None or (last.task.done() and last.began_at < due_before)
            if is_free and 0 < listing.checked_at < due_before:
                last = self._looks[server.entry.id] = _Look(now, asyncio.create_task(self._look_at(server)))
            if last and now - last.began_at < _WAIT_SECONDS and listing.cause not in _SILENT:
                awaited.append(last.task)
        if awaited:
            await asyncio.wait(awaited, timeout=_WAIT_SECONDS)
        return self._snapshots.index

    async def close(self) -> None:
        tasks = [each.task for each in self._looks.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _look_at(self, server: Server) -> None:
        async with self._starting:  # Or all their answers would be read in one turn of the loop.
            await asyncio.sleep(0)
        found = await self._snapshots.list_again(server)
        old, new = server.listing, found.listing
        if not new.error:
            self._health.note_reached(server.entry)
        if (not new.error, new.cause, new.held) != (not old.error, old.cause, old.held):
            await self._snapshots.amend(found)
