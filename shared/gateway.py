"""The parts, wired together once per process. Making them opens no connection."""

import asyncio

from aiohttp.abc import AbstractResolver

from .auth.local import TrustedHeaders
from .calls import Calls, Engine, Ledger, Runner
from .catalog import Catalog
from .catalog.personal import PersonalListings
from .catalog.refresh import Snapshots
from .errors import SettingsError
from .registry.variables import Variables
from .settings import Settings
from .store import Sealer, Store, open_store
from .upstream import Upstreams


class Gateway:
    def __init__(
        self, settings: Settings, engine: Engine, store: Store | None = None, resolver: AbstractResolver | None = None
    ) -> None:
        if settings.auth != "none":
            raise SettingsError("GATEWAY_AUTH: only none is supported")
        self.settings = settings
        self.engine = engine
        self.store = store or open_store(settings)
        self.authenticator = TrustedHeaders(settings)
        sealer = Sealer.from_settings(settings)
        self.variables = Variables(self.store, sealer)
        self.upstreams = Upstreams(settings, resolver)
        self.snapshots = Snapshots(settings, self.store, sealer, self.upstreams)
        self.catalog = Catalog(settings, self.snapshots, PersonalListings(settings, self.upstreams), self.variables)
        self.ledger = Ledger(self.store, engine, settings.lease_seconds)
        self.calls = Calls(settings, self.catalog, self.upstreams, self.ledger, sealer)
        self.runner = Runner(self.ledger, self.catalog, self.upstreams, sealer)

    async def close(self) -> None:
        await asyncio.gather(
            self.upstreams.close(), self.snapshots.source.close(), self.engine.close(), self.store.close()
        )
