"""The snapshot: the registry and every shared tool list, as one stored document, and parsed for use."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

from .. import jsontext
from ..api.admin import Condition
from ..memory import spare_collector
from ..pacing import paced
from ..registry import Entry, Registry
from ..registry.entries import check_each
from ..settings import Settings
from ..store import Sealer
from . import names
from .addresses import Addresses
from .listing import NOT_LISTED, Listing
from .rule_faults import faults_in_server
from .tools import Server, Tool, build_server

_PLACE = "snapshot"


@dataclass(frozen=True, slots=True, kw_only=True)
class Snapshot:
    FORMAT: ClassVar[int] = 1

    refreshed_at: float = 0
    source: str | None = None
    """Where the entries were read; None if they never have been."""
    read_at: float = 0
    source_error: str | None = None
    entries: str | None = None
    """The source's documents, sealed: headers and addresses can hold keys."""
    listings: dict[str, Listing] = field(default_factory=dict)
    owners: dict[str, tuple[str, str]] = field(default_factory=dict)
    """Each public name, with the server and tool that it has been given to."""


@dataclass(frozen=True, slots=True)
class Confirmation:
    """What a refresh that finds nothing changed stores in place of the snapshot, so that nobody reads that again."""

    FORMAT: ClassVar[int] = 1

    etag: str
    """Of the snapshot that it confirms."""
    refreshed_at: float
    read_at: float
    listings: dict[str, tuple[float, float]]
    """Each one's `listed_at` and `checked_at`."""

    @classmethod
    def of(cls, snapshot: Snapshot, etag: str) -> "Confirmation":
        times = {server: (each.listed_at, each.checked_at) for server, each in snapshot.listings.items()}
        return cls(etag, snapshot.refreshed_at, snapshot.read_at, times)

    def applied_to(self, snapshot: Snapshot) -> Snapshot:
        listings = dict(snapshot.listings)
        for server in listings.keys() & self.listings.keys():
            listed_at, checked_at = self.listings[server]
            listings[server] = replace(listings[server], listed_at=listed_at, checked_at=checked_at)
        return replace(snapshot, refreshed_at=self.refreshed_at, read_at=self.read_at, listings=listings)


def seal_entries(documents: list[Any], sealer: Sealer) -> str:
    return sealer.seal(documents, _PLACE)


def has_newest_seal(snapshot: Snapshot, sealer: Sealer) -> bool:
    return not snapshot.entries or sealer.renew(snapshot.entries, _PLACE) == snapshot.entries


def is_shared(entry: Entry, settings: Settings) -> bool:
    """Whether the gateway can list the server as itself, for everyone."""
    return entry.enabled and not entry.is_listed_per_user and entry.variables <= settings.variables.keys()


@dataclass(eq=False)
class Index:
    """A snapshot, ready for look-ups."""

    snapshot: Snapshot = field(default_factory=Snapshot)
    documents: list[Any] = field(default_factory=list)
    registry: Registry = field(default_factory=Registry)
    prefixes: dict[str, str] = field(default_factory=dict)
    """The prefix of each entry's public names, by the server's id. It is empty where names are bare."""
    servers: dict[str, Server] = field(default_factory=dict)
    tools: dict[str, Tool] = field(default_factory=dict)

    @cached_property
    def addresses(self) -> Addresses:
        return Addresses(self.registry.entries.values())

    @cached_property
    def toolsets(self) -> frozenset[str]:
        return frozenset().union(*(entry.all_toolsets for entry in self.registry.entries.values()))

    @cached_property
    def rules_version(self) -> str:
        """A digest that changes whenever an entry does. It is of the sealed entries, so it gives away no secret."""
        return jsontext.digest(self.snapshot.entries)

    async def followed_by(self, snapshot: Snapshot, settings: Settings, sealer: Sealer) -> "Index":
        """The index of a later snapshot. Whatever has not changed is taken over from this one."""
        documents: list[Any] = sealer.open(snapshot.entries, _PLACE) if snapshot.entries else []
        registry = self.registry
        if documents != self.documents:
            registry = Registry()
            async for _ in paced(check_each(registry, documents, settings.environment), "index"):
                pass
        entries, stored = registry.entries, await self._sharing(snapshot.listings)
        snapshot = replace(snapshot, listings=stored)
        listings = {each: stored.get(each, NOT_LISTED) for each in entries if is_shared(entries[each], settings)}
        if registry is self.registry and snapshot.owners is self.snapshot.owners and self._has_tools_of(listings):
            servers = {server: replace(self.servers[server], listing=each) for server, each in listings.items()}
            return replace(self, snapshot=snapshot, servers=servers)
        owners = await names.still_reserved(snapshot.owners, entries, listings, bare=settings.bare_names)
        public = await names.assign_shared(owners, entries, listings, bare=settings.bare_names)
        prefixes = {server: names.prefix_of(entry, bare=settings.bare_names) for server, entry in entries.items()}
        index = Index(replace(snapshot, owners=owners), documents, registry, prefixes)
        async for server, listing in paced(listings.items(), "index"):
            index.servers[server] = build_server(entries[server], listing, public, settings, self.servers.get(server))
            index.tools.update(index.servers[server].tools)
        return index

    async def _sharing(self, listings: dict[str, Listing]) -> dict[str, Listing]:
        """With this index's own lists of tools where they are equal, so that one copy is kept."""
        shared = dict(listings)
        async for server, listing in paced(listings.items(), "index"):
            own = self.snapshot.listings.get(server)
            if own and own.tools is listing.tools:
                continue
            if own and own.tools == listing.tools:
                shared[server] = replace(listing, tools=own.tools)
            else:
                async for tool in paced(listing.tools, "index"):
                    spare_collector(tool)
        return shared

    def _has_tools_of(self, listings: dict[str, Listing]) -> bool:
        pairs = ((self.servers[server].listing, each) for server, each in listings.items())
        return all(ours.tools is theirs.tools and ours.held == theirs.held for ours, theirs in pairs)

    def condition(self, server_id: str) -> tuple[Condition, int, str | None]:
        """An entry's status, its number of tools, and its error."""
        if server := self.servers.get(server_id):
            return "unavailable" if server.listing.error else "ok", len(server.tools), server.listing.error
        if entry := self.registry.entries.get(server_id):
            return "per_user" if entry.enabled else "disabled", 0, None
        reason = next((each.reason for each in self.registry.rejected if each.id == server_id), None)
        return ("invalid", 0, reason) if reason else ("unavailable", 0, NOT_LISTED.error)

    def problems(self) -> list[str]:
        """All that an operator should hear of."""
        found = [f"registry: {self.snapshot.source_error}"] if self.snapshot.source_error else []
        found += [f"{rejected.name} is left out: {rejected.reason}" for rejected in self.registry.rejected]
        found += [*self.registry.warnings, *self.registry.notices]
        for server in self.servers.values():
            name, listing = server.entry.name, server.listing
            if listing.error and listing.checked_at:
                found.append(f"{name} is unavailable: {listing.error}")
            found += [f"{name}: the tool {each.tool} is left out: {each.reason}" for each in listing.omitted]
            found += [f"{name}: the tool {tool} is held for review" for tool in sorted(listing.held)]
            if not listing.error:
                found += [f"{name}: {fault}" for fault in faults_in_server(server)]
        return found
