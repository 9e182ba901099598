"""Servers whose tools depend on who asks. They are listed as the user, and kept in this process alone."""

import asyncio
import math
import time
from collections import ChainMap, OrderedDict
from dataclasses import dataclass, field, replace
from operator import attrgetter

from ..registry import Entry
from ..settings import Settings
from ..singleflight import SingleFlight
from ..upstream import Cause, Credentials, Identity, Upstreams
from . import names
from .health import Health
from .listing import Listing, list_server
from .pins import Pins
from .refresh import REQUEST_TIMEOUT_SECONDS, TIMER_TIMEOUT_SECONDS
from .tools import Server, build_server

MAX_CACHED_BYTES = 48 * 2**20
MAX_CACHED_LISTINGS = 20_000
_CONTENT = attrgetter("size", "instructions", "omitted", "tools")
_RETRY_SECONDS = 15
_FAILING_TIMEOUT_SECONDS = 0.1

type _Key = tuple[str, str, Identity]
"""The server's id and `Url`, and who is asking."""


@dataclass(slots=True, eq=False)
class _Shared:
    """One list of tools and what is built from it, for all the users who were given that list."""

    listing: Listing
    users: int = 0
    server: Server | None = None
    named_among: tuple[names.Owners, dict[str, tuple[str, str]]] | None = None
    claims: dict[str, tuple[str, str]] = field(default_factory=dict)


@dataclass(slots=True)
class PersonalListing:
    entry: Entry
    listing: Listing
    shared: _Shared = field(default_factory=lambda: _Shared(Listing()))

    def named(self, owners: ChainMap[str, tuple[str, str]], settings: Settings) -> Server:
        """Build the server, with public names that `owners` does not have yet, and add those to its first map."""
        shared, (personal, common) = self.shared, owners.maps
        server, among = shared.server, shared.named_among
        is_built = server and server.entry == self.entry and server.listing.held == self.listing.held
        if server and is_built and among and among[0] is common and among[1] == personal:
            personal.update(shared.claims)
            return Server(server.entry, self.listing, server.tools, server.by_own_name, server.derived)
        shared.named_among = common, dict(personal)
        offered = [(self.entry, tool["name"]) for tool in self.listing.tools]
        public = names.assign(owners, offered, bare=settings.bare_names)
        shared.claims = dict(personal)
        shared.server = build_server(self.entry, self.listing, public, settings, server)
        return shared.server


class PersonalListings:
    def __init__(self, settings: Settings, upstreams: Upstreams, pins: Pins, health: Health) -> None:
        self._health = health
        self._pins = pins
        self._settings = settings
        self._upstreams = upstreams
        self._cache: OrderedDict[_Key, PersonalListing] = OrderedDict()
        self._shared: dict[str, list[_Shared]] = {}
        self._bytes = 0
        self._flights: SingleFlight[PersonalListing] = SingleFlight()

    async def of(self, entry: Entry, credentials: Credentials) -> PersonalListing:
        key = (entry.id, entry.url, credentials.identity)
        cached = self._cache.get(key)
        if cached and cached.listing.sign_in:  # The user may have done so just now, on any instance.
            cached = None
        if cached and cached.entry == entry:
            self._cache.move_to_end(key)
            lifetime = min(self._settings.refresh_seconds, _RETRY_SECONDS if cached.listing.error else math.inf)
            if time.time() - cached.listing.checked_at < lifetime:
                return cached
        renewal = self._flights.join((key, id(entry)), lambda: self._list(key, entry, credentials, cached))
        # A slow listing goes on without this request, and serves a later one. So no request waits for it twice.
        usable = cached if cached and cached.entry == entry else None
        is_failing = usable and usable.listing.error
        await asyncio.wait([renewal], timeout=_FAILING_TIMEOUT_SECONDS if is_failing else REQUEST_TIMEOUT_SECONDS)
        if renewal.done():
            return renewal.result()
        if usable and is_failing:
            return usable
        reason = f"no answer in {REQUEST_TIMEOUT_SECONDS:.0f} s"
        late = (usable.listing if usable else Listing()).failed(reason, Cause.UNREACHABLE)
        return self._keep(key, entry, replace(late, is_late=True))

    def forget(self, server_id: str, owner: str | None = None) -> None:
        for key in [key for key in self._cache if key[0] == server_id and owner in (None, key[2].person[0])]:
            self._release(self._cache.pop(key))

    async def _list(
        self, key: _Key, entry: Entry, credentials: Credentials, old: PersonalListing | None
    ) -> PersonalListing:
        previous = old.listing if old else Listing()
        like = next((each.listing for each in reversed(self._shared.get(entry.id, [])) if each.listing.tools), None)
        listing = await list_server(self._upstreams, entry, credentials, previous, TIMER_TIMEOUT_SECONDS, like)
        self._health.note_users_listing(entry, listing, str(credentials.identity.person[0]))
        return self._keep(key, entry, await self._pins.screen(entry, listing, previous, is_per_user=True))

    def _keep(self, key: _Key, entry: Entry, listing: Listing) -> PersonalListing:
        known = self._shared.setdefault(entry.id, [])
        shared = next((each for each in known if _is_same(each.listing, listing)), None)
        if shared is None:
            known.append(shared := _Shared(listing))
            self._bytes += _size(listing)
        shared.users += 1
        if old := self._cache.pop(key, None):
            self._release(old)
        same = shared.listing
        listing = replace(listing, tools=same.tools, omitted=same.omitted, instructions=same.instructions)
        self._cache[key] = fresh = PersonalListing(entry, listing, shared)
        while self._bytes > MAX_CACHED_BYTES or len(self._cache) > MAX_CACHED_LISTINGS:
            self._release(self._cache.popitem(last=False)[1])
        return fresh

    def _release(self, dropped: PersonalListing) -> None:
        dropped.shared.users -= 1
        if not dropped.shared.users:
            self._shared[dropped.entry.id].remove(dropped.shared)
            self._bytes -= _size(dropped.shared.listing)


def _is_same(first: Listing, second: Listing) -> bool:
    return bool(_CONTENT(first) == _CONTENT(second))


def _size(listing: Listing) -> int:
    return listing.size + len(listing.instructions or "")
