"""The shared snapshot and the per-user listings, put together for one caller."""

import asyncio
from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress

from ..auth import Caller
from ..identity import Keyring
from ..registry import Entry, Rejected, slug
from ..settings import Settings
from ..store import StoreError
from ..upstream import Cause, Fault
from ..upstream.outcomes import unsent
from .access import denial, holds_any, server_denial
from .addresses import Addresses
from .listing import Listing
from .names import has_prefix, prefix_of
from .personal import PersonalListing, PersonalListings
from .refresh import Snapshots
from .resolution import resolve
from .snapshot import Index
from .tools import Server, Tool
from .view import View


class Catalog:
    def __init__(self, settings: Settings, snapshots: Snapshots, personal: PersonalListings, keyring: Keyring) -> None:
        self.snapshots = snapshots
        self._settings = settings
        self._personal = personal
        self._keyring = keyring

    async def view(self, caller: Caller, servers: list[str] | None = None) -> View:
        """The caller's servers in the registry's order; or those of them in `servers`, in that order."""
        index = await self.snapshots.current()
        entries = index.registry.entries
        rejected = [each for each in index.registry.rejected if caller.is_admin or holds_any(caller, each.roles)]
        if not entries and (error := index.snapshot.source_error):
            return View(caller, [], [*rejected, Rejected("registry", error)], error)
        visible = [entry for entry in entries.values() if not server_denial(caller, entry)]
        wanted = None if servers is None else list(dict.fromkeys(map(slug, servers)))
        varying = [entry for entry in visible if entry.may_vary]
        if wanted is not None:  # Only a server with the same prefix can have a claim on their names.
            bare = self._settings.bare_names
            prefixes = {prefix_of(entries[server], bare=bare) for server in wanted if server in entries}
            varying = [entry for entry in varying if prefix_of(entry, bare=bare) in prefixes]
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

    async def addresses(self) -> Addresses:
        return (await self.snapshots.current()).addresses

    async def find(self, caller: Caller, name: str, server: str | None = None) -> Tool:
        """Look up the caller's tool by its public name or its server's own name for it, or raise a `Problem`.

        A hidden tool gets the same answer as a missing one.
        """
        index = await self.snapshots.current()
        tool = index.tools.get(name)
        if tool and server in (None, tool.entry.id) and not tool.entry.may_vary and not denial(caller, tool):
            return tool
        bare = self._settings.bare_names
        likely = [entry for entry in index.registry.entries.values() if has_prefix(name, entry, bare=bare)]
        # Those first, so that a call does not wait for the listing of a per-user server that it is not for.
        if likely and not server and (tool := await self._among(likely, index, caller, name)):
            return tool
        view = await self.view(caller, [server] if server else None)
        holder = index.owners[name][0] if name in index.owners and not server else None
        return await resolve(view, name, holder, named_server=bool(server), bare=bare)

    async def _among(self, likely: list[Entry], index: Index, caller: Caller, name: str) -> Tool | None:
        if len(likely) > 1 or not likely[0].may_vary or server_denial(caller, likely[0]):
            return (await self.view(caller, [entry.id for entry in likely])).by_public_name(name)
        tool = (await self._server(likely[0], index, caller)).tools.get(name)
        return None if tool is None or denial(caller, tool) else tool

    async def _server(self, entry: Entry, index: Index, caller: Caller) -> Server:
        personal = await self._personal_listing(entry, caller) if entry.may_vary else None
        return personal.named(ChainMap({}, index.owners), self._settings) if personal else index.servers[entry.id]

    async def find_again(self, caller: Caller, server_id: str, own_name: str) -> Tool | None:
        """The tool of a call that has been waiting, if the caller may still use it.

        Raises a `Fault` if that cannot be told just now, since the registry or the server is not answering.
        """
        with suppress(Fault):
            if tool := await self._find_again(caller, server_id, own_name):
                return tool
        await self.snapshots.revalidate()  # This instance's snapshot may be older than the one that accepted the call.
        return await self._find_again(caller, server_id, own_name)

    async def _find_again(self, caller: Caller, server_id: str, own_name: str) -> Tool | None:
        index = await self.snapshots.current()
        if not index.registry.entries and index.snapshot.source_error:
            raise unsent(Cause.UNREACHABLE, index.snapshot.source_error)
        entry = index.registry.entries.get(server_id)
        if entry is None or server_denial(caller, entry):
            return None
        server = await self._server(entry, index, caller)
        tool = server.by_own_name.get(own_name)
        if server.listing.needs_sign_in:
            raise Fault(server.listing.needs_sign_in)
        if tool is None and server.listing.error:
            raise unsent(Cause.UNREACHABLE, server.listing.error)
        return None if tool is None or denial(caller, tool) else tool

    async def _personal_listing(self, entry: Entry, caller: Caller) -> PersonalListing | None:
        """None if the shared listing is right for this caller."""
        try:
            credentials = await self._keyring.credentials(entry, caller)
        except (Fault, StoreError) as error:
            return PersonalListing(entry, Listing(error=str(error)))
        return await self._personal.of(entry, credentials) if entry.per_user_tools or credentials.are_personal else None
