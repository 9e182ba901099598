"""Keeping the snapshot current: in the store, by the timer; and in each process's memory, by ETag."""

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from ..api.limits import MAX_SNAPSHOT_BYTES
from ..identity import Keyring
from ..memory import rare_full_passes
from ..registry import Entry, RegistryError
from ..registry.sources import Source, choose_sources
from ..settings import Settings
from ..singleflight import SingleFlight
from ..store import ANY, Conflict, Documents, Sealer, SealError, Store, Stored, StoreError, Unreadable
from ..store.lists import LISTED
from ..telemetry import audit, log
from ..text import one_line
from ..upstream import Cause, Fault, Upstreams
from .listing import Listing, list_server
from .pins import Pins
from .snapshot import Confirmation, Index, Snapshot, has_newest_seal, seal_entries
from .tools import Server

TIMER_TIMEOUT_SECONDS = 10
REQUEST_TIMEOUT_SECONDS = 3
_STORE_TIMEOUT_SECONDS = 1
_FIRST_RESULTS_SECONDS = 1
_MAX_RACES = 5
_CLOCK_SKEW_SECONDS = 1
_NAME = "current"
_OFFER = attrgetter("tools", "held", "instructions")


def tick_seconds(refresh_seconds: float) -> int:
    """The seconds between the timer's ticks. Cron needs a divisor of 60."""
    return max(tick for tick in (1, 2, 3, 5, 10, 15) if tick <= max(1, refresh_seconds / 4))


def timer_timeout(refresh_seconds: float) -> float:
    return min(TIMER_TIMEOUT_SECONDS, max(REQUEST_TIMEOUT_SECONDS, refresh_seconds))


class Amendment(NamedTuple):
    """One server's listing, made between two refreshes."""

    entry: Entry
    previous: Listing
    listing: Listing
    asked_at: float

    def applies_to(self, index: Index) -> bool:
        """Whether the entry is still the same, and nobody has listed the server since this listing was asked for.

        A listing can carry over what `previous` offered, so that must not have been out of date either.
        """
        known = index.servers.get(self.entry.id)
        if known is None or known.entry != self.entry:
            return False
        return known.listing.checked_at < self.asked_at and _OFFER(known.listing) == _OFFER(self.previous)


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
        self._documents = Documents(store, "snapshot/", Snapshot, lambda _: LISTED)
        self._stored: Stored[Snapshot] | None = None
        self._confirmations = Documents(store, "confirmation/", Confirmation)
        self._confirmed: Stored[Confirmation] | None = None
        self.index = Index()
        self._is_stored = False
        """Whether the index is of what is in the store, apart from its times."""
        self._looked_at = self._refreshed_after = -math.inf
        """By this process's own clock: when it last read the store, and so how old the snapshot can be."""
        self._reading = asyncio.Lock()
        self._store_is_up = False  # Until it has answered.
        self.store_error: StoreError | None = None
        """Why the latest read or write of the snapshot failed, if it did. Work goes on from memory meanwhile."""
        self._flights: SingleFlight[None] = SingleFlight()
        self._refreshes = 0
        self._reported: set[str] = set()
        self._amendments: list[Amendment] = []
        self._amending = asyncio.Lock()

    async def catch_up(self) -> None:
        """Bring the index up to date for a request. If the store or the sources fail, the one in memory stays."""
        timeout_seconds = _STORE_TIMEOUT_SECONDS if self.index.snapshot.refreshed_at else REQUEST_TIMEOUT_SECONDS
        with suppress(TimeoutError):
            await asyncio.wait_for(self._flights.join("revalidate", self.revalidate), timeout_seconds)
        if self._is_overdue():
            async with self._reading:  # A large snapshot has arrived, and is being indexed.
                pass
        if self._is_overdue():
            await self._flights.join("refresh", lambda: self._refresh(time.time(), REQUEST_TIMEOUT_SECONDS))

    async def revalidate(self) -> None:
        known, asked_at = self._stored, time.monotonic()
        is_readable = True
        try:
            with rare_full_passes():
                stored = await self._documents.read(_NAME, known)
        except Unreadable as error:
            log.warning("The snapshot must be made again: %s", error)
            stored, is_readable = Stored(replace(self.index.snapshot, refreshed_at=0), error.etag, ()), False
        except StoreError as error:
            self._store_is_up, self.store_error = False, error
            log.warning("The snapshot could not be read, so the copy in memory stays: %s", error)
            return
        self._store_is_up, self.store_error = True, None
        if stored is not known:
            async with self._reading:
                if self._stored is known:
                    own = self._kept_over(stored.value) if stored and known else None
                    index = await self._parse(own or stored.value) if stored else self.index
                    if self._stored is known:  # Otherwise a write of our own has overtaken this read.
                        self._stored = stored and replace(stored, value=index.snapshot)
                        self._is_stored = bool(stored and is_readable and index.snapshot.refreshed_at and not own)
                        self._adopt(index)
        if self._age() > self._settings.refresh_seconds / 2:
            await self._read_confirmation()
        self._looked_at = asked_at

    def _kept_over(self, stored: Snapshot) -> Snapshot | None:
        """What only this instance has, if the store's snapshot was amended from an earlier read of the registry."""
        own = self.index.snapshot
        return replace(own, owners=stored.owners) if not self._is_stored and stored.read_at < own.read_at else None

    async def _read_confirmation(self) -> None:
        before, stored, known = self.index, self._stored, self._confirmed
        if stored and self._is_stored:
            with suppress(StoreError):  # Without it the snapshot only looks older than it is.
                found = await self._confirmations.read(_NAME, known)
                if found and found is not known and found.value.etag == stored.etag:
                    index = await self._parse(found.value.applied_to(before.snapshot))
                    if self.index is before:
                        self._confirmed = found
                        self._adopt(index)

    def _adopt(self, index: Index) -> None:
        """A time that is still to come is another clock's. All that is known then is that it is since the last look."""
        if index is not self.index:
            is_ahead = _is_ahead(index.snapshot.refreshed_at)
            self.index, self._refreshed_after = index, self._looked_at if is_ahead else time.monotonic()

    async def tick(self, *, force: bool = False) -> None:
        """Refresh the snapshot if that is due, for the timer. A server that is failing is tried on every tick."""
        if self._refreshes and not force:  # A request is doing it, and a second would hold every listing again.
            return
        await self.revalidate()
        interval = self._settings.refresh_seconds
        lifetime = 0 if force else interval - tick_seconds(interval) / 2
        due_before = time.time() - lifetime
        listings = [server.listing for server in self.index.servers.values()]
        if self._age() > lifetime or any(_is_due(each, due_before) for each in listings):
            await self._refresh(due_before, timer_timeout(interval))

    async def refresh(self, *, everything: bool) -> Index:
        """Refresh the snapshot now, for a request.

        Without `everything`, only changed and failing servers are listed.
        """
        await self.revalidate()
        if everything:  # With less time than the timer has, a slow server would be taken for a dead one.
            await self._refresh(time.time(), timer_timeout(self._settings.refresh_seconds))
        else:
            await self._refresh(0, REQUEST_TIMEOUT_SECONDS)
        return self.index

    async def list_again(self, server: Server) -> Amendment:
        """List one server as the timer would, and leave the snapshot as it is."""
        asked_at, timeout_seconds = time.time(), timer_timeout(self._settings.refresh_seconds)
        listing = await self._list(server.entry, server.listing, timeout_seconds)
        return Amendment(server.entry, server.listing, listing, asked_at)

    async def amend(self, amendment: Amendment) -> None:
        """Put a listing in the snapshot. Those that arrive during one write go into the next together.

        The registry is not read, so the snapshot keeps its age, and the next refresh is not put off.
        """
        self._amendments.append(amendment)
        async with self._amending:
            amendments, self._amendments = self._amendments, []
            for _ in range(_MAX_RACES if amendments else 0):
                await self.revalidate()
                before, over = self.index, self._stored
                newer = {each.entry.id: each.listing for each in amendments if each.applies_to(before)}
                if not newer:
                    return
                _make_room(listings := before.snapshot.listings | newer)
                index = await self._parse(replace(before.snapshot, listings=listings))
                if self.index is before:
                    with suppress(Conflict):
                        await self._publish(index, over)
                        return

    async def _refresh(self, due_before: float, timeout_seconds: float) -> None:
        for _ in range(_MAX_RACES):
            self._refreshes += 1
            try:
                with rare_full_passes():
                    await self._rebuild(due_before, timeout_seconds)
                break
            except Conflict:  # The winner may know of a revocation that we do not, so the registry is read again.
                await self.revalidate()
            finally:
                self._refreshes -= 1
        outcome = "stale" if self.index.snapshot.source_error else "read"
        audit("refresh", outcome=outcome, servers=len(self.index.servers), tools=len(self.index.tools))
        problems = set(self.index.problems())
        for problem in sorted(problems - self._reported):
            log.warning("%s", one_line(problem, 1000))
        self._reported = problems

    async def _rebuild(self, due_before: float, timeout_seconds: float) -> None:
        started, over, before = time.monotonic(), self._stored, self.index
        snapshot = await self._read_registry(before, timeout_seconds)
        index = await self._carry_over(before, await self._parse(snapshot))
        if before.snapshot.source and index.documents != before.documents:
            over = await self._publish(index, over)  # A revocation does not wait for slow servers.
        timeout_seconds = max(_FIRST_RESULTS_SECONDS, timeout_seconds - (time.monotonic() - started))
        listings = dict(index.snapshot.listings)

        async def list_one(server: Server) -> None:
            listings[server.entry.id] = await self._list(server.entry, server.listing, timeout_seconds)
            _make_room(listings)

        lists = []
        try:
            for server in index.servers.values():
                if _is_due(server.listing, due_before):
                    lists.append(asyncio.create_task(list_one(server)))
                    await asyncio.sleep(0)  # Or all their answers would be read in one turn of the loop.
            if lists and (await asyncio.wait(lists, timeout=_FIRST_RESULTS_SECONDS))[1]:
                if timeout_seconds > REQUEST_TIMEOUT_SECONDS:  # Nor do the quick servers.
                    over = await self._publish(index := await self._with_listings(index, listings), over)
                await asyncio.wait(lists)
            await asyncio.gather(*lists)
            await self._publish(await self._with_listings(index, listings), over)
        finally:
            for task in lists:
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

    async def _carry_over(self, before: Index, after: Index) -> Index:
        """A changed entry is listed again, and keeps its tools meanwhile only if it is still the same server."""
        listings = {}
        for server_id, server in after.servers.items():
            old = before.registry.entries.get(server_id)
            if old == server.entry:
                listings[server_id] = server.listing
            elif old and old.url == server.entry.url:
                listings[server_id] = replace(server.listing, checked_at=0)
        return await after.followed_by(replace(after.snapshot, listings=listings), self._settings, self._sealer)

    async def _list(self, entry: Entry, previous: Listing, timeout_seconds: float) -> Listing:
        try:
            credentials = await self._keyring.credentials(entry, None)
        except Fault as fault:
            return previous.failed(fault.failed.message, fault.failed.cause)
        listing = await list_server(self._upstreams, entry, credentials, previous, timeout_seconds)
        return await self._pins.screen(entry, listing, previous, is_per_user=False)

    async def _with_listings(self, index: Index, listings: dict[str, Listing]) -> Index:
        snapshot = replace(index.snapshot, listings=dict(listings), refreshed_at=time.time())
        return await index.followed_by(snapshot, self._settings, self._sealer)

    async def _publish(self, index: Index, over: Stored[Snapshot] | None) -> Stored[Snapshot] | None:
        is_unchanged = self._store_is_up and self._is_unchanged(index)
        if is_unchanged:
            await self.revalidate()  # In place of the conditional write, which would have shown a lost race.
        if self._stored is not over:
            raise Conflict
        is_stored, before = False, self.index
        if self._store_is_up:
            try:
                if over and is_unchanged:
                    confirmation = Confirmation.of(index.snapshot, over.etag)
                    self._confirmed = await self._confirmations.write(
                        _NAME, confirmation, Stored(confirmation, ANY, ())
                    )
                else:
                    over = self._stored = await self._documents.write(_NAME, index.snapshot, over)
                is_stored = True
            except StoreError as error:
                self._store_is_up, self.store_error = False, error
                log.warning("The snapshot could not be written, so only this instance has it: %s", error)
        is_overtaken = self.index is not before and self.index.snapshot.read_at > index.snapshot.read_at
        if self._stored is not over or is_overtaken:  # A refresh that could not be stored wins too.
            raise Conflict
        self._is_stored = is_stored
        self._adopt(index)
        return over

    def _is_unchanged(self, index: Index) -> bool:
        """Whether the stored snapshot differs from this one only in its times, and is sealed with the newest key."""
        if not (self._stored and self._is_stored and index.tools is self.index.tools):
            return False
        old, new = self._stored.value, index.snapshot
        is_same = Confirmation.of(new, "").applied_to(old) == replace(new, entries=old.entries)
        return is_same and has_newest_seal(old, self._sealer)

    async def _parse(self, snapshot: Snapshot) -> Index:
        try:
            return await self.index.followed_by(snapshot, self._settings, self._sealer)
        except SealError as error:
            log.warning("The snapshot must be made again: %s", error)
            return await self._parse(replace(snapshot, entries=None, refreshed_at=0))

    def _age(self) -> float:
        return max(time.time() - self.index.snapshot.refreshed_at, time.monotonic() - self._refreshed_after)

    def _is_overdue(self) -> bool:
        """The grace is for a timer that is running, but waiting on a silent server."""
        return self._age() > 3 * self._settings.refresh_seconds + TIMER_TIMEOUT_SECONDS


def _is_ahead(moment: float) -> bool:
    return moment > time.time() + _CLOCK_SKEW_SECONDS


def _is_due(listing: Listing, due_before: float) -> bool:
    return listing.error is not None or listing.checked_at <= due_before or _is_ahead(listing.checked_at)


def _make_room(listings: dict[str, Listing]) -> None:
    """The largest gives way, so that a server cannot crowd out smaller ones."""
    while sum(each.size for each in listings.values()) > MAX_SNAPSHOT_BYTES:
        largest = max(listings, key=lambda server: listings[server].size)
        reason = f"all servers' tools are over the limit of {MAX_SNAPSHOT_BYTES // 2**20} MiB, and its are the largest"
        listings[largest] = Listing().failed(reason, Cause.OVERSIZED)
