"""Finding tools for a caller, among the shared snapshot and the servers that are listed for each user.

A name must never come to mean another server's tool because its own server is away. A tool that is hidden from the
caller gets the same answer as one that does not exist.
"""

import asyncio
import heapq
import re
import time
from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, takewhile

from ..api.discovery import Omitted, ServerStatus, Unavailable
from ..auth import Caller
from ..errors import Problem
from ..identity import Keyring
from ..pacing import paced
from ..registry import Entry, Rejected, slug
from ..settings import Settings
from ..store import StoreError
from ..text import one_line
from ..upstream import Cause, Failed, Fault, Ran, unsent
from .addresses import Addresses
from .health import Outages
from .listing import Listing
from .personal import PersonalListing, PersonalListings
from .refresh import Snapshots
from .snapshot import Index
from .tools import Server, Tool, denial, holds_any, rule_denial, rule_for, server_denial

REVALIDATE_SECONDS = 5
_SUGGESTIONS = 3
_QUOTE = re.compile(r"(the server answered (?:HTTP|with error) [^\s:]+):.*", re.DOTALL)


class NeedsSignIn(Problem):
    """The name belongs to a server whose tools cannot be listed until its user has signed in."""

    def __init__(self, entry: Entry, failed: Failed) -> None:
        super().__init__("unavailable", f"{entry.name} is unavailable: {failed.message}.")
        self.entry = entry
        self.failed = failed


@dataclass(frozen=True, slots=True)
class View:
    """The servers that one caller may see, and what that caller is told of them."""

    caller: Caller
    servers: list[Server]
    rejected: list[Rejected]
    is_for_model: bool = False

    def for_model(self) -> "View":
        return replace(self, is_for_model=True)

    def offers(self, tool: Tool) -> bool:
        return not denial(self.caller, tool) and (not self.is_for_model or tool.is_for_model)

    def instructions(self) -> dict[str, str]:
        return {server.entry.id: server.instructions for server in self.servers if server.instructions}

    def tools(self) -> list[Tool]:
        return [tool for server in self.servers for tool in server.tools.values() if self.offers(tool)]

    def can_undo(self) -> bool:
        ruled = (server for server in self.servers if any(rule.undo for rule in server.entry.tools.values()))
        return any(tool.rule.undo and self.offers(tool) for server in ruled for tool in server.tools.values())

    def by_public_name(self, name: str) -> Tool | None:
        found = (server.tools.get(name) for server in self.servers)
        return next((tool for tool in found if tool and not denial(self.caller, tool)), None)

    def by_own_name(self, name: str) -> list[Tool]:
        found = (server.by_own_name.get(name) for server in self.servers)
        return [tool for tool in found if tool and not denial(self.caller, tool)]

    def unavailable(self, outages: Outages) -> list[Unavailable]:
        def row(server: Server, reason: str) -> Unavailable:
            if need := server.listing.sign_in:
                return Unavailable(server.entry.id, reason, "sign_in_required", need.scope, need.claims)
            return Unavailable(server.entry.id, reason, "unavailable")

        failing = [row(server, reason) for server in self.servers if (reason := _error_of(server, outages))]
        return [*failing, *(Unavailable(each.id, each.reason, "invalid") for each in self.rejected)]

    def omitted(self) -> list[Omitted]:
        return [
            Omitted(f"{server.entry.id}__{each.tool}", each.reason)
            for server in self.servers
            for each in server.listing.omitted
            if not rule_denial(self.caller, server.entry, rule_for(server.entry, each.tool))
        ]

    def statuses(self, outages: Outages) -> list[ServerStatus]:
        def status(server: Server) -> ServerStatus:
            usable = sum(not denial(self.caller, tool) for tool in server.tools.values())
            entry, error = server.entry, _error_of(server, outages)
            if server.listing.sign_in:
                return ServerStatus(entry.id, entry.name, "needs_sign_in", usable, error)
            return ServerStatus(entry.id, entry.name, "unavailable" if error else "ok", usable, error)

        invalid = [ServerStatus(each.id, each.name, "invalid", 0, each.reason) for each in self.rejected]
        return [*map(status, self.servers), *invalid]


class Catalog:
    """Answers every question that a request has about servers and tools."""

    def __init__(self, settings: Settings, snapshots: Snapshots, personal: PersonalListings, keyring: Keyring) -> None:
        self._settings = settings
        self._snapshots = snapshots
        self._personal = personal
        self._keyring = keyring
        self._trusted_until = 0.0

    async def current(self) -> Index:
        """Return the shared index. It is believed for a few seconds at a time, so that a request reads no store."""
        if time.monotonic() >= self._trusted_until:
            await self._snapshots.catch_up()
            self._trusted_until = time.monotonic() + REVALIDATE_SECONDS
        return self._snapshots.index

    async def addresses(self) -> Addresses:
        return (await self.current()).addresses

    async def narrowed(self, caller: Caller, toolset: str) -> Caller:
        """Return the caller within a toolset, or raise a `Problem`. A slip must not give a model every tool."""
        index, name = await self.current(), toolset.strip().lower()
        if caller.toolset not in (None, name):
            raise Problem("invalid_request", "X-Toolset and the address name different toolsets. Give only one.")
        if name in index.toolsets:
            return replace(caller, toolset=name)
        if error := _registry_error(index):
            raise Problem("unavailable", f"The registry is unavailable: {error}.")
        known = sorted(index.toolsets)
        choice = f"Name one of {', '.join(known)}" if known else "No entry has Toolsets"
        raise Problem("invalid_request", f"There is no toolset {one_line(name, 100)!r}. {choice}.", toolsets=known)

    async def view(self, caller: Caller, servers: list[str] | None = None) -> View:
        """Return the caller's servers in the registry's order, or those of them in `servers`, in that order."""
        return await self._view(await self.current(), caller, servers)

    async def find(self, caller: Caller, name: str, server: str | None = None) -> Tool:
        """Look up the caller's tool by its public name or its server's own name for it, or raise a `Problem`.

        The search widens in three steps, so that a call waits for no per-user listing that it does not need.
        """
        index = await self.current()
        tool = index.tools.get(name)
        if tool and server in (None, tool.entry.id) and not tool.entry.may_vary and not denial(caller, tool):
            return tool
        if not server and (tool := await self._find_by_prefix(index, caller, name)):
            return tool
        view = await self._view(index, caller, [server] if server else None)
        return await _resolve(index, view, name, named_server=bool(server))

    async def find_again(self, caller: Caller, server_id: str, own_name: str) -> Tool | None:
        """Look up the tool of a call that has been waiting. Return None if the caller may no longer use it.

        Raises a `Fault` if that cannot be told just now, since the registry or the server is not answering.
        """
        with suppress(Fault):
            if tool := await self._find_on_server(caller, server_id, own_name):
                return tool
        await self._snapshots.revalidate()  # This instance's snapshot may be older than the one that accepted the call.
        return await self._find_on_server(caller, server_id, own_name)

    async def _find_by_prefix(self, index: Index, caller: Caller, name: str) -> Tool | None:
        """Look for a public name on only those servers whose prefix it has."""
        likely = [entry for entry in index.registry.entries.values() if _has_prefix(index, entry, name)]
        match likely:
            case []:
                return None
            case [entry] if entry.may_vary and not server_denial(caller, entry):
                view = View(caller, [await self._server(index, caller, entry)], [])
            case _:
                view = await self._view(index, caller, [entry.id for entry in likely])
        return view.by_public_name(name)

    async def _find_on_server(self, caller: Caller, server_id: str, own_name: str) -> Tool | None:
        index = await self.current()
        if error := _registry_error(index):
            raise unsent(Cause.UNREACHABLE, error)
        entry = index.registry.entries.get(server_id)
        if entry is None or server_denial(caller, entry):
            return None
        server = await self._server(index, caller, entry)
        tool = server.by_own_name.get(own_name)
        if failed := _sign_in_failure(server.listing):
            raise Fault(failed)
        if tool is None and server.listing.error:
            raise unsent(Cause.UNREACHABLE, _listing_error(server))
        return None if tool is None or denial(caller, tool) else tool

    async def _view(self, index: Index, caller: Caller, servers: list[str] | None) -> View:
        rejected = [each for each in index.registry.rejected if caller.is_admin or holds_any(caller, each.roles)]
        if error := _registry_error(index):
            return View(caller, [], [*rejected, Rejected("registry", error)])
        visible = {entry.id: entry for entry in index.registry.entries.values() if not server_denial(caller, entry)}
        varying = [entry for entry in visible.values() if entry.may_vary]
        wanted = list(visible)
        if servers is not None:
            wanted = list(dict.fromkeys(map(slug, servers)))
            prefixes = {index.prefixes.get(server) for server in wanted}
            # Only a server with the same prefix can have a claim on their names.
            varying = [entry for entry in varying if index.prefixes[entry.id] in prefixes]
            reasons = {each.id: each for each in rejected}
            absent = [server for server in wanted if server not in visible]
            rejected = [reasons.get(server, Rejected(server, "there is no such server")) for server in absent]
        found = await self._servers(index, caller, varying)
        return View(caller, [found[server] for server in wanted if server in visible], rejected)

    async def _servers(self, index: Index, caller: Caller, varying: list[Entry]) -> Mapping[str, Server]:
        """Return the shared servers by id, with the caller's own in place of those that are listed in `varying`."""
        if not varying:
            return index.servers
        owners = ChainMap({}, index.snapshot.owners)
        listings = await asyncio.gather(*(self._personal_listing(caller, entry) for entry in varying))
        return index.servers | {each.entry.id: each.named(owners, self._settings) for each in listings if each}

    async def _server(self, index: Index, caller: Caller, entry: Entry) -> Server:
        """Return one server as the caller sees it, without listing any other."""
        personal = await self._personal_listing(caller, entry) if entry.may_vary else None
        if personal is None:
            return index.servers[entry.id]
        return personal.named(ChainMap({}, index.snapshot.owners), self._settings)

    async def _personal_listing(self, caller: Caller, entry: Entry) -> PersonalListing | None:
        """List a server as the caller. Return None if the shared listing is right for this caller."""
        try:
            credentials = await self._keyring.credentials(entry, caller)
        except (Fault, StoreError) as error:
            return PersonalListing(entry, Listing(error=str(error)))
        return await self._personal.of(entry, credentials) if entry.per_user_tools or credentials.are_personal else None


async def _resolve(index: Index, view: View, name: str, *, named_server: bool) -> Tool:
    """Return the tool that `name` means in this view, or raise the `Problem` that says why there is none."""
    # A public name stays with the server that was given it, whether or not that offers the tool just now.
    owners = index.snapshot.owners
    holder = owners[name][0] if name in owners and not named_server else None
    if tool := view.by_public_name(name):
        matches = [tool]
    elif any(server.entry.id == holder for server in view.servers):
        matches = []
    else:
        matches = view.by_own_name(name)
    if len(matches) > 1:
        names = [tool.name for tool in matches]
        raise Problem("ambiguous_tool", f"Several servers have {name}: use {' or '.join(names)}.", candidates=names)
    if matches:
        if rival := _silent_rival(index, view, matches[0]):
            raise _unavailable(rival)
        return matches[0]
    for server in view.servers:
        is_meant = named_server or server.entry.id == holder or _has_prefix(index, server.entry, name)
        if is_meant and server.is_unlisted:
            raise _unavailable(server)
    if error := _registry_error(index):
        raise Problem("unavailable", f"The registry is unavailable: {error}.")
    raise await _unknown(view, name)


def _error_of(server: Server, outages: Outages) -> str | None:
    outage = outages.of(server.entry, server.listing)
    return _listing_error(server) or (outage.error if outage else None)


def _listing_error(server: Server) -> str:
    """What a server said to the gateway, and not to this user, is left out. Admins have it in the list of servers."""
    error = server.listing.error or ""
    return error if server.entry.is_listed_per_user else _QUOTE.sub(r"\1", error)


def _has_prefix(index: Index, entry: Entry, name: str) -> bool:
    """Whether the name starts as this server's do. A server with no prefix falls back on its id in a clash."""
    return name.startswith(f"{index.prefixes[entry.id] or entry.id}__")


def _registry_error(index: Index) -> str | None:
    """Say why there are no servers at all, if the reason is that the registry cannot be read."""
    return None if index.registry.entries else index.snapshot.source_error


def _silent_rival(index: Index, view: View, tool: Tool) -> Server | None:
    """Find an earlier per-user server that is down and may own this write's name. Per-user names are not stored."""
    if tool.effect != "read" and tool.entry.may_vary:
        for server in takewhile(lambda server: server.entry.id != tool.entry.id, view.servers):
            is_down = server.is_unlisted and server.listing.checked_at
            if is_down and server.entry.may_vary and index.prefixes[server.entry.id] == index.prefixes[tool.entry.id]:
                return server
    return None


def _sign_in_failure(listing: Listing) -> Failed | None:
    if listing.sign_in is None:
        return None
    return Failed(Cause.SIGN_IN, listing.error or "", Ran.NOT_SENT, sign_in=listing.sign_in)


def _unavailable(server: Server) -> Problem:
    if failed := _sign_in_failure(server.listing):
        return NeedsSignIn(server.entry, failed)
    detail = f"{server.entry.name} is unavailable: {_listing_error(server)}."
    return Problem("unavailable", detail, retry_after=1) if server.listing.is_late else Problem("unavailable", detail)


async def _unknown(view: View, name: str) -> Problem:
    from rapidfuzz import fuzz, process

    scores: dict[str, float] = {}
    async for server in paced(view.servers, "near names"):
        tools = list(server.tools.values())
        spellings = list(server.tools) if "__" in name else [tool.own_name for tool in tools]
        ranked = process.extract(name[:100], spellings, scorer=fuzz.ratio, score_cutoff=60, limit=None)
        allowed = ((tools[index].name, score) for _, score, index in ranked if not denial(view.caller, tools[index]))
        scores.update(islice(allowed, _SUGGESTIONS))
    near = heapq.nlargest(_SUGGESTIONS, scores, key=scores.__getitem__)
    hint = f" Did you mean {' or '.join(near)}?" if near else ""
    if signed_out := [server.entry.name for server in view.servers if server.listing.sign_in]:
        hint += f" For the rest of their tools, the user has to sign in to {' and '.join(signed_out)}."
    return Problem("unknown_tool", f"There is no tool named {one_line(name, 100)}.{hint}", suggestions=near)
