"""The parts, wired together once per process. Making them opens no connection."""

import asyncio
import time

from aiohttp.abc import AbstractResolver

from .auth import authenticator_for
from .calls import Calls, Engine, Ledger, Runner
from .calls.ledger import CALLS
from .calls.retention import remove_ended
from .catalog import Catalog
from .catalog.personal import PersonalListings
from .catalog.refresh import Snapshots
from .registry.editor import Editor
from .registry.variables import Variables
from .settings import Settings
from .store import Sealer, Store, open_store
from .upstream import Upstreams


class Gateway:
    def __init__(
        self, settings: Settings, engine: Engine, store: Store | None = None, resolver: AbstractResolver | None = None
    ) -> None:
        self.settings = settings
        self.engine = engine
        self.store = store or open_store(settings)
        self.authenticator = authenticator_for(settings)
        sealer = Sealer.from_settings(settings)
        self.variables = Variables(self.store, sealer)
        self.upstreams = Upstreams(settings, resolver)
        self.snapshots = Snapshots(settings, self.store, sealer, self.upstreams)
        self.catalog = Catalog(settings, self.snapshots, PersonalListings(settings, self.upstreams), self.variables)
        self.editor = Editor(settings, self.snapshots.source)
        self.ledger = Ledger(self.store, engine, settings.lease_seconds)
        self.calls = Calls(settings, self.catalog, self.upstreams, self.ledger, sealer)
        self.runner = Runner(self.ledger, self.catalog, self.upstreams, sealer)

    async def sweep(self, *, after_outage: bool) -> None:
        await self.ledger.sweep(after_outage=after_outage)

    async def remove_old_records(self) -> None:
        before = time.time() - self.settings.retention_hours * 3600
        await remove_ended(self.store, CALLS, before)
        await self.variables.reseal()
        await self.engine.purge(before)

    async def close(self) -> None:
        await asyncio.gather(
            self.upstreams.close(), self.snapshots.source.close(), self.engine.close(), self.store.close()
        )
