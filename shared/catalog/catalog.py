"""The catalog as one caller sees it."""

import asyncio
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import takewhile

from ..api.discovery import Omitted, ServerStatus, Unavailable
from ..auth import Caller
from ..errors import Problem
from ..registry import Entry, Rejected, slug
from ..registry.variables import MissingVariable, Variables
from ..settings import Settings
from ..store import StoreError
from ..text import one_line
from ..upstream import Sender, sender_for
from .access import denial, holds_any, rule_denial, server_denial
from .listing import Listing
from .names import prefix_of
from .personal import PersonalListing, PersonalListings
from .refresh import Snapshots
from .tools import Server, Tool, rule_for


@dataclass(frozen=True, slots=True)
class View:
    caller: Caller
    servers: list[Server]
    rejected: list[Rejected]
    registry_error: str | None = None
    """Why there are no servers at all."""

    def tools(self) -> list[Tool]:
        return [tool for server in self.servers for tool in server.tools.values() if not denial(self.caller, tool)]

    def unavailable(self) -> list[Unavailable]:
        failing = [(server.entry.id, server.listing.error) for server in self.servers if server.listing.error]
        return [Unavailable(*each) for each in (*failing, *((each.id, each.reason) for each in self.rejected))]

    def omitted(self) -> list[Omitted]:
        return [
            Omitted(f"{server.entry.id}__{each.tool}", each.reason)
            for server in self.servers
            for each in server.listing.omitted
            if not rule_denial(self.caller, rule_for(server.entry, each.tool))
        ]

    def statuses(self) -> list[ServerStatus]:
        def status(server: Server) -> ServerStatus:
            usable = sum(not denial(self.caller, tool) for tool in server.tools.values())
            return ServerStatus(server.entry.id, server.entry.name, server.status, usable, server.listing.error)

        invalid = [ServerStatus(each.id, each.name, "invalid", 0, each.reason) for each in self.rejected]
        return [*map(status, self.servers), *invalid]


class Catalog:
    def __init__(
        self, settings: Settings, snapshots: Snapshots, personal: PersonalListings, variables: Variables
    ) -> None:
        self.snapshots = snapshots
        self._settings = settings
        self._personal = personal
        self._variables = variables

    async def view(self, caller: Caller, servers: list[str] | None = None) -> View:
        """The caller's servers in the registry's order; or those of them in `servers`, in that order."""
        index = await self.snapshots.current()
        entries = index.registry.entries
        rejected = [each for each in index.registry.rejected if caller.is_admin or holds_any(caller, each.roles)]
        if not entries and (error := index.snapshot.source_error):
            return View(caller, [], [*rejected, Rejected("registry", error)], error)
        visible = [entry for entry in entries.values() if not server_denial(caller, entry)]
        wanted = None if servers is None else list(dict.fromkeys(map(slug, servers)))
        varying = [entry for entry in visible if _may_vary(entry)]
        if wanted is not None:  # Only a server with the same prefix can have a claim on their names.
            prefixes = {self._prefix(entries[server]) for server in wanted if server in entries}
            varying = [entry for entry in varying if self._prefix(entry) in prefixes]
        found: Mapping[str, Server] = index.servers
        if varying:
            owners = ChainMap({}, index.owners)
            personal = await asyncio.gather(*(self._personal_listing(entry, caller) for entry in varying))
            found = {**found, **{each.entry.id: each.named(owners, self._settings) for each in personal if each}}
        if wanted is None:
            return View(caller, [found[entry.id] for entry in visible], rejected)
        allowed = {entry.id for entry in visible}
        chosen = [found[server] for server in wanted if server in allowed]
        reasons = {each.id: each for each in rejected}
        absent = [
            reasons.get(server, Rejected(server, "there is no such server"))
            for server in wanted
            if server not in allowed
        ]
        return View(caller, chosen, absent)

    async def find(self, caller: Caller, name: str, server: str | None = None) -> Tool:
        """By its public name, or by its server's own name for it. A hidden tool gets the answer of a missing one."""
        index = await self.snapshots.current()
        tool = index.tools.get(name)
        if tool and server in (None, tool.entry.id) and not _may_vary(tool.entry) and not denial(caller, tool):
            return tool
        holder = index.owners.get(name, ("", ""))[0]
        if not server and (
            likely := [each.id for each in index.registry.entries.values() if self._has_prefix(each, name)]
        ):
            # So that a call does not wait for the listing of a per-user server that it is not for.
            for each in (await self.view(caller, likely)).servers:
                if (tool := each.tools.get(name)) and not denial(caller, tool):
                    return tool
        view = await self.view(caller, [server] if server else None)
        tools = view.tools()
        matches = [tool for tool in tools if tool.name == name]
        # A name whose own tool is down, dropped, held or hidden does not pass to another server's tool.
        if not matches and (server or all(each.entry.id != holder for each in view.servers)):
            matches = [tool for tool in tools if tool.own_name == name]
        if len(matches) == 1 and (rival := self._silent_rival(view, matches[0])):
            raise self._absence(view, name, rival)
        if len(matches) == 1:
            return matches[0]
        if matches:
            names = [tool.name for tool in matches]
            raise Problem("ambiguous_tool", f"Several servers have {name}: use {' or '.join(names)}.", candidates=names)
        raise self._absence(view, name, slug(server) if server else holder)

    async def find_again(self, caller: Caller, server_id: str, own_name: str) -> Tool | str | None:
        """For a call that has been waiting: the tool; or why its server cannot say; or None if it is not allowed."""
        index = await self.snapshots.current()
        entry = index.registry.entries.get(server_id)
        if entry is None:
            return None if index.registry.entries else index.snapshot.source_error
        if server_denial(caller, entry):
            return None
        personal = await self._personal_listing(entry, caller) if _may_vary(entry) else None
        server = personal.named(ChainMap({}, index.owners), self._settings) if personal else index.servers[server_id]
        tool = next((tool for tool in server.tools.values() if tool.own_name == own_name), None)
        if tool is None:
            return server.listing.error
        return None if denial(caller, tool) else tool

    async def sender(self, entry: Entry, caller: Caller, extra: Mapping[str, str]) -> Sender:
        """Raises `MissingVariable`, or `StoreError` if the variables cannot be read."""
        own = await self._variables.own_values(entry, caller) if entry.variables else {}
        return sender_for(entry, caller, self._settings.variables, own, extra)

    async def _personal_listing(self, entry: Entry, caller: Caller) -> PersonalListing | None:
        """None if the shared listing is right for this caller."""
        try:
            sender = await self.sender(entry, caller, {})
        except (MissingVariable, StoreError) as error:
            return PersonalListing(entry, Listing(error=str(error)))
        return await self._personal.of(entry, sender) if entry.per_user_tools or sender.has_own_credentials else None

    def _prefix(self, entry: Entry) -> str:
        return prefix_of(entry, bare=self._settings.tool_names == "bare")

    def _has_prefix(self, entry: Entry, name: str) -> bool:
        return name.startswith(f"{self._prefix(entry) or entry.id}__")

    def _silent_rival(self, view: View, tool: Tool) -> str | None:
        """Per-user names are not stored. So while an earlier per-user server is down, a write's name may be its."""
        if tool.effect != "read" and _may_vary(tool.entry):
            for server in takewhile(lambda server: server.entry.id != tool.entry.id, view.servers):
                is_down = server.status == "unavailable" and server.listing.checked_at
                if is_down and _may_vary(server.entry) and self._prefix(server.entry) == self._prefix(tool.entry):
                    return server.entry.id
        return None

    def _absence(self, view: View, name: str, server_id: str) -> Problem:
        for server in view.servers:
            if server.status == "unavailable" and (
                server.entry.id == server_id or self._has_prefix(server.entry, name)
            ):
                return Problem("unavailable", f"{server.entry.name} is unavailable: {server.listing.error}.")
        if view.registry_error:
            return Problem("unavailable", f"The registry is unavailable: {view.registry_error}.")
        near = _near_names(name, view.tools(), lambda tool: tool.name if "__" in name else tool.own_name)
        hint = f" Did you mean {' or '.join(near)}?" if near else ""
        return Problem("unknown_tool", f"There is no tool named {one_line(name, 100)}.{hint}", suggestions=near)


def _may_vary(entry: Entry) -> bool:
    return entry.per_user_tools or bool(entry.variables)


def _near_names(name: str, tools: list[Tool], spelling: Callable[[Tool], str]) -> list[str]:
    public = {spelling(tool): tool.name for tool in tools}
    return [public[near] for near in get_close_matches(name[:100], public, n=3, cutoff=0.6)]
