"""The snapshot: the registry and every shared tool list, as one stored document, and parsed for use."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from ..api.admin import Condition
from ..registry import Entry, Registry, check_entries
from ..settings import Settings
from ..store import Sealer
from . import names
from .listing import NOT_LISTED, Listing
from .tools import Server, Tool, build_server, unmatched_rules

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


def seal_entries(documents: list[Any], sealer: Sealer) -> str:
    return sealer.seal(documents, _PLACE)


def is_shared(entry: Entry, settings: Settings) -> bool:
    """Whether the gateway can list the server as itself, for everyone."""
    return entry.enabled and not entry.per_user_tools and entry.variables <= settings.variables.keys()


class Index:
    """A snapshot, ready for look-ups. Whatever has not changed is taken over from the `earlier` one."""

    def __init__(self, snapshot: Snapshot, settings: Settings, sealer: Sealer, earlier: "Index | None") -> None:
        self.snapshot = snapshot
        self.documents: list[Any] = sealer.open(snapshot.entries, _PLACE) if snapshot.entries else []
        unchanged = earlier and earlier.documents == self.documents
        self.registry: Registry = (
            earlier.registry if earlier and unchanged else check_entries(self.documents, settings.environment)
        )
        entries = self.registry.entries
        listings = {
            server: snapshot.listings.get(server, NOT_LISTED)
            for server in entries
            if is_shared(entries[server], settings)
        }
        bare = settings.bare_names
        self.owners = names.still_reserved(snapshot.owners, entries, bare=bare)
        offered = [(entries[server], tool["name"]) for server, listing in listings.items() for tool in listing.tools]
        public = names.assign(self.owners, offered, bare=bare)
        built = earlier.servers if earlier else {}
        self.servers: dict[str, Server] = {
            server: build_server(entries[server], listing, public, settings, built.get(server))
            for server, listing in listings.items()
        }
        self.tools: dict[str, Tool] = {
            name: tool for server in self.servers.values() for name, tool in server.tools.items()
        }

    def condition(self, server_id: str) -> tuple[Condition, int, str | None]:
        """An entry's status, its number of tools, and its error."""
        if server := self.servers.get(server_id):
            return server.status, len(server.tools), server.listing.error
        if entry := self.registry.entries.get(server_id):
            return "per_user" if entry.enabled else "disabled", 0, None
        reason = next((each.reason for each in self.registry.rejected if each.id == server_id), None)
        return ("invalid", 0, reason) if reason else ("unavailable", 0, NOT_LISTED.error)

    def problems(self) -> list[str]:
        """All that an operator should hear of."""
        found = [f"registry: {self.snapshot.source_error}"] if self.snapshot.source_error else []
        found += [f"{rejected.name} is left out: {rejected.reason}" for rejected in self.registry.rejected]
        found += self.registry.warnings
        for server in self.servers.values():
            name, listing = server.entry.name, server.listing
            if listing.error and listing.checked_at:
                found.append(f"{name} is {server.status}: {listing.error}")
            found += [f"{name}: the tool {each.tool} is left out: {each.reason}" for each in listing.omitted]
            found += [f"{name}: the tool {tool} is held for review" for tool in sorted(listing.held)]
            if not listing.error:
                found += [
                    f"{name}: the rule {rule!r} matches no tool" for rule in unmatched_rules(server.entry, listing)
                ]
        return found
