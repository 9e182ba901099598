"""The parts, wired together once per process. Making them opens no connection."""

import asyncio
import time
from collections.abc import Callable

from aiohttp.abc import AbstractResolver

from .auth import authenticator_for
from .calls import Admission, Calls, Engine, Executor, Ledger, Runner
from .calls.builtins import Builtins
from .calls.lanes import Lanes
from .calls.results import Results
from .calls.retention import remove_expired
from .calls.twins import Twins
from .catalog import Catalog
from .catalog.personal import PersonalListings
from .catalog.pins import Pins
from .catalog.refresh import Snapshots
from .catalog.search import Search
from .registry.editor import Editor
from .registry.variables import Variables
from .settings import Settings
from .store import Sealer, Store, open_store
from .turns import Turns
from .upstream import Keyring, Upstreams


class Gateway:
    def __init__(
        self,
        settings: Settings,
        engine: Engine,
        store: Store | None = None,
        resolver: AbstractResolver | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.settings = settings
        self.engine = engine
        self.store = store or open_store(settings)
        self.authenticator = authenticator_for(settings)
        sealer = Sealer.from_settings(settings)
        self.variables = Variables(self.store, sealer)
        self.upstreams = Upstreams(settings, resolver)
        self.keyring = Keyring(settings, self.variables)
        self.pins = Pins(self.store)
        self.snapshots = Snapshots(settings, self.store, sealer, self.upstreams, self.keyring, self.pins)
        self.personal = PersonalListings(settings, self.upstreams, self.pins)
        self.catalog = Catalog(settings, self.snapshots, self.personal, self.keyring)
        self.editor = Editor(settings, self.snapshots.source)
        self.search = Search(settings)
        self.ledger = ledger = Ledger(self.store, engine, settings.lease_seconds, clock)
        self.twins = Twins(self.store, ledger, sealer)
        ledger.on_end.append(self.twins.note_end)
        results, lanes = Results(self.store, ledger), Lanes()
        builtins = Builtins(self.catalog, self.search, results)
        admission = Admission(settings, self.catalog, builtins, lanes, self.twins, ledger, sealer)
        executor = Executor(self.upstreams, self.keyring, sealer, clock)
        self.calls = Calls(admission, executor, lanes, ledger, sealer)
        self.runner = Runner(ledger, admission, executor)
        self.turns = Turns(self.store, ledger, self.calls, results)

    async def sweep(self, *, after_outage: bool) -> None:
        await self.ledger.sweep(after_outage=after_outage)
        await self.turns.sweep(after_outage=after_outage)

    async def remove_old_records(self) -> None:
        before = self.ledger.clock() - self.settings.retention_hours * 3600
        await remove_expired(self.store, before, [self.turns.documents, self.twins.documents])
        await self.variables.reseal()
        await self.engine.purge(before)

    async def close(self) -> None:
        await asyncio.gather(
            self.upstreams.close(), self.snapshots.source.close(), self.engine.close(), self.store.close()
        )
