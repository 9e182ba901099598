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
from .catalog.pins import Pins
from .catalog.refresh import Snapshots
from .catalog.search import Search
from .registry.editor import Editor
from .registry.variables import Variables
from .settings import Settings
from .store import Sealer, Store, open_store
from .turns import Builtins, Planner, Results, Turns
from .turns.record import TURNS
from .turns.results import RESULTS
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
        self.pins = Pins(self.store)
        self.snapshots = Snapshots(settings, self.store, sealer, self.upstreams, self.pins)
        self.personal = PersonalListings(settings, self.upstreams, self.pins)
        self.catalog = Catalog(settings, self.snapshots, self.personal, self.variables)
        self.editor = Editor(settings, self.snapshots.source)
        self.ledger = Ledger(self.store, engine, settings.lease_seconds)
        self.calls = Calls(settings, self.catalog, self.upstreams, self.ledger, sealer)
        self.search = Search(settings)
        self.results = Results(self.store, self.calls, self.ledger)
        self.builtins = Builtins(self.catalog, self.search, self.results)
        self.turns = Turns(self.store, self.ledger, self.calls, Planner(self.calls, self.builtins), self.results)
        self.runner = Runner(self.ledger, self.catalog, self.upstreams, sealer)

    async def sweep(self, *, after_outage: bool) -> None:
        await self.ledger.sweep(after_outage=after_outage)
        await self.turns.sweep(after_outage=after_outage)

    async def remove_old_records(self) -> None:
        before = time.time() - self.settings.retention_hours * 3600
        for folder in (TURNS, RESULTS, CALLS):
            await remove_ended(self.store, folder, before)
        await self.variables.reseal()
        await self.engine.purge(before)

    async def close(self) -> None:
        await asyncio.gather(
            self.upstreams.close(), self.snapshots.source.close(), self.engine.close(), self.store.close()
        )
