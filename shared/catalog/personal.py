"""Servers whose tools depend on who asks. They are listed as the user, and kept in this process alone."""

import asyncio
import math
import time
from collections.abc import Hashable
from dataclasses import dataclass

from cachetools import LRUCache

from ..registry import Entry
from ..settings import Settings
from ..singleflight import SingleFlight
from ..upstream import Credentials, Upstreams
from . import names
from .listing import Listing, list_server
from .pins import Pins
from .refresh import REQUEST_TIMEOUT_SECONDS
from .tools import Server, build_server

MAX_CACHED_TOOLS = 50_000
_RETRY_SECONDS = 15
_FAILING_TIMEOUT_SECONDS = 0.1


@dataclass(slots=True)
class PersonalListing:
    entry: Entry
    listing: Listing
    server: Server | None = None

    def named(self, owners: names.Owners, settings: Settings) -> Server:
        """With names that give way to those in `owners`, to which they are added."""
        offered = [(self.entry, tool["name"]) for tool in self.listing.tools]
        public = names.assign(owners, offered, bare=settings.bare_names)
        self.server = build_server(self.entry, self.listing, public, settings, self.server)
        return self.server


class PersonalListings:
    def __init__(self, settings: Settings, upstreams: Upstreams, pins: Pins) -> None:
        self._pins = pins
        self._settings = settings
        self._upstreams = upstreams
        self._cache: LRUCache[Hashable, PersonalListing] = LRUCache(
            MAX_CACHED_TOOLS, getsizeof=lambda each: len(each.listing.tools) + 1
        )
        self._flights: SingleFlight[PersonalListing] = SingleFlight()

    async def of(self, entry: Entry, credentials: Credentials) -> PersonalListing:
        key = (entry.id, entry.url, credentials.identity)
        cached = self._cache.get(key)
        if not (cached and cached.entry == entry):
            return await self._flights.join((key, id(entry)), lambda: self._list(key, entry, credentials, cached))
        lifetime = min(self._settings.refresh_seconds, _RETRY_SECONDS if cached.listing.error else math.inf)
        if time.time() - cached.listing.checked_at < lifetime:
            return cached
        renewal = self._flights.join((key, id(entry)), lambda: self._list(key, entry, credentials, cached))
        # A server that was failing gets only a moment: if it still hangs, its listing goes on without this request.
        await asyncio.wait([renewal], timeout=_FAILING_TIMEOUT_SECONDS if cached.listing.error else None)
        return renewal.result() if renewal.done() else cached

    def forget(self, server_id: str) -> None:
        for key in [key for key, each in self._cache.items() if each.entry.id == server_id]:
            del self._cache[key]

    async def _list(
        self, key: Hashable, entry: Entry, credentials: Credentials, old: PersonalListing | None
    ) -> PersonalListing:
        previous = old.listing if old else Listing()
        listing = await list_server(self._upstreams, entry, credentials, previous, REQUEST_TIMEOUT_SECONDS)
        listing = await self._pins.screen(entry, listing, previous, is_per_user=True)
        self._cache[key] = fresh = PersonalListing(entry, listing, old.server if old else None)
        return fresh
