"""Keeping the snapshot current: in the store, by the timer; and in each process's memory, by ETag."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace

from ..registry import Entry, RegistryError
from ..registry.sources import Source, choose_sources
from ..settings import Settings
from ..singleflight import SingleFlight
from ..store import Conflict, Documents, Sealer, SealError, Store, Stored, StoreError, Unreadable
from ..telemetry import audit, log
from ..text import one_line
from ..upstream import Fault, Keyring, Upstreams
from .listing import NOT_LISTED, Listing, list_server
from .pins import Pins
from .snapshot import Index, Snapshot, seal_entries

REVALIDATE_SECONDS = 5
TIMER_TIMEOUT_SECONDS = 10
REQUEST_TIMEOUT_SECONDS = 3
_STORE_TIMEOUT_SECONDS = 1
_FIRST_RESULTS_SECONDS = 1
_MAX_RACES = 5
_NAME = "current"


def tick_seconds(refresh_seconds: float) -> int:
    """How often the timer looks. Cron needs a divisor of 60."""
    return max(tick for tick in (1, 2, 3, 5, 10, 15) if tick <= max(1, refresh_seconds / 4))


class Snapshots:
    def __init__(
        self, settings: Settings, store: Store, sealer: Sealer, upstreams: Upstreams, keyring: Keyring, pins: Pins
    ) -> None:
        self._keyring = keyring
        self._pins = pins
        self.source, self._stand_in = choose_sources(settings)
        self._settings = settings
        self._sealer = sealer
        self._upstreams = upstreams
        self._documents = Documents(store, "snapshot/", Snapshot)
        self._stored: Stored[Snapshot] | None = None
        self._index = Index(Snapshot(), settings, sealer, None)
        self._trusted_until = 0.0
        self._store_is_up = False  # Until it has answered.
        self._flights: SingleFlight[None] = SingleFlight()
        self._reported: set[str] = set()

    async def current(self) -> Index:
        """From memory, nearly always. If the store or the sources fail, memory is what there is."""
        if time.monotonic() < self._trusted_until:
            return self._index
        timeout_seconds = _STORE_TIMEOUT_SECONDS if self._index.snapshot.refreshed_at else REQUEST_TIMEOUT_SECONDS
        with suppress(TimeoutError):
            await asyncio.wait_for(self._flights.join("revalidate", self.revalidate), timeout_seconds)
        # The grace is for a timer that is running, but waiting on a silent server.
        if self._age() > 3 * self._settings.refresh_seconds + TIMER_TIMEOUT_SECONDS:
            await self._flights.join("refresh", lambda: self._refresh(time.time(), REQUEST_TIMEOUT_SECONDS))
        self._trusted_until = time.monotonic() + REVALIDATE_SECONDS
        return self._index

    async def revalidate(self) -> None:
        known = self._stored
        try:
            stored = await self._documents.read(_NAME, known)
        except Unreadable as error:
            log.warning("The snapshot must be made again: %s", error)
            stored = Stored(replace(self._index.snapshot, refreshed_at=0), error.etag, ())
        except StoreError as error:
            self._store_is_up = False
            log.warning("The snapshot could not be read, so the copy in memory stays: %s", error)
            return
        self._store_is_up = True
        if stored is not known and self._stored is known:  # Otherwise a write of our own has overtaken this read.
            self._stored = stored
            if stored:
                self._index = self._parse(stored.value)

    async def tick(self, *, force: bool = False) -> None:
        """The timer's work. A server that is failing is tried on every tick."""
        await self.revalidate()
        interval = self._settings.refresh_seconds
        due_before = time.time() - (0 if force else interval - tick_seconds(interval) / 2)
        listings = [server.listing for server in self._index.servers.values()]
        if self._index.snapshot.refreshed_at < due_before or any(_is_due(each, due_before) for each in listings):
            await self._refresh(due_before, min(TIMER_TIMEOUT_SECONDS, max(REQUEST_TIMEOUT_SECONDS, interval)))

    async def refresh(self, *, everything: bool) -> Index:
        """For a request that needs it now. Without `everything`, only changed and failing servers are listed."""
        await self.revalidate()
        await self._refresh(time.time() if everything else 0, REQUEST_TIMEOUT_SECONDS)
        return self._index

    async def _refresh(self, due_before: float, timeout_seconds: float) -> None:
        for _ in range(_MAX_RACES):
            try:
                await self._rebuild(due_before, timeout_seconds)
                break
            except Conflict:  # The winner may know of a revocation that we do not, so the registry is read again.
                await self.revalidate()
        outcome = "stale" if self._index.snapshot.source_error else "read"
        audit("refresh", outcome=outcome, servers=len(self._index.servers), tools=len(self._index.tools))
        problems = set(self._index.problems())
        for problem in sorted(problems - self._reported):
            log.warning("%s", one_line(problem, 1000))
        self._reported = problems

    async def _rebuild(self, due_before: float, timeout_seconds: float) -> None:
        started, over, before = time.monotonic(), self._stored, self._index
        index = self._carry_over(before, self._parse(await self._read_registry(before, timeout_seconds)))
        if before.snapshot.source and index.documents != before.documents:
            over = await self._publish(index, over)  # A revocation does not wait for slow servers.
        timeout_seconds = max(_FIRST_RESULTS_SECONDS, timeout_seconds - (time.monotonic() - started))
        lists = {
            server.entry.id: asyncio.create_task(self._list(server.entry, server.listing, timeout_seconds))
            for server in index.servers.values()
            if _is_due(server.listing, due_before)
        }
        try:
            if lists and (await asyncio.wait(lists.values(), timeout=_FIRST_RESULTS_SECONDS))[1]:
                if timeout_seconds > REQUEST_TIMEOUT_SECONDS:  # Nor do the quick servers.
                    over = await self._publish(self._with_listings(index, lists), over)
                await asyncio.wait(lists.values())
            await self._publish(self._with_listings(index, lists), over)
        finally:
            for task in lists.values():
                task.cancel()

    async def _read_registry(self, before: Index, timeout_seconds: float) -> Snapshot:
        """The source; failing that, what it last said; and only if it never has spoken, its stand-in."""
        snapshot = replace(before.snapshot, refreshed_at=time.time())
        try:
            return await self._read(self.source, snapshot, timeout_seconds)
        except RegistryError as error:
            reason = str(error)
        if snapshot.source == self.source.name:
            return replace(snapshot, source_error=reason, entries=seal_entries(before.documents, self._sealer))
        if self._stand_in and self._store_is_up:  # With the store down too, a better snapshot may be in it.
            with suppress(RegistryError):
                return replace(await self._read(self._stand_in, snapshot, timeout_seconds), source_error=reason)
        return replace(snapshot, source=None, source_error=reason, entries=None)

    async def _read(self, source: Source, snapshot: Snapshot, timeout_seconds: float) -> Snapshot:
        try:
            async with asyncio.timeout(timeout_seconds):
                entries = seal_entries(await source.read(), self._sealer)
        except TimeoutError:
            raise RegistryError(f"{source.name} did not answer in {timeout_seconds:.0f} s") from None
        return replace(snapshot, source=source.name, read_at=time.time(), source_error=None, entries=entries)

    def _carry_over(self, before: Index, after: Index) -> Index:
        """A changed entry is listed again, and keeps its tools meanwhile only if it is still the same server."""
        listings = {}
        for server_id, server in after.servers.items():
            old = before.registry.entries.get(server_id)
            if old == server.entry:
                listings[server_id] = server.listing
            elif old and old.url == server.entry.url:
                listings[server_id] = replace(server.listing, checked_at=0)
        return Index(replace(after.snapshot, listings=listings), self._settings, self._sealer, after)

    async def _list(self, entry: Entry, previous: Listing, timeout_seconds: float) -> Listing:
        try:
            credentials = await self._keyring.credentials(entry, None)
        except Fault as fault:
            return previous.failed(fault.failed.message, fault.failed.cause)
        listing = await list_server(self._upstreams, entry, credentials, previous, timeout_seconds)
        return await self._pins.screen(entry, listing, previous, is_per_user=False)

    def _with_listings(self, index: Index, lists: dict[str, asyncio.Task[Listing]]) -> Index:
        done = {server: task.result() for server, task in lists.items() if task.done()}
        snapshot = replace(index.snapshot, listings=index.snapshot.listings | done, refreshed_at=time.time())
        return Index(snapshot, self._settings, self._sealer, index)

    async def _publish(self, index: Index, over: Stored[Snapshot] | None) -> Stored[Snapshot] | None:
        if self._stored is not over:
            raise Conflict
        index.snapshot = replace(index.snapshot, owners=index.owners)
        if self._store_is_up:
            try:
                over = self._stored = await self._documents.write(_NAME, index.snapshot, over)
            except StoreError as error:
                self._store_is_up = False
                log.warning("The snapshot could not be written, so only this instance has it: %s", error)
        self._index = index
        return over

    def _parse(self, snapshot: Snapshot) -> Index:
        try:
            return Index(snapshot, self._settings, self._sealer, self._index)
        except SealError as error:
            log.warning("The snapshot must be made again: %s", error)
            return self._parse(replace(snapshot, entries=None, refreshed_at=0))

    def _age(self) -> float:
        return time.time() - self._index.snapshot.refreshed_at


def _is_due(listing: Listing, due_before: float) -> bool:
    return listing is NOT_LISTED or listing.error is not None or listing.checked_at <= due_before
