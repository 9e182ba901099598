"""The function app."""

import gc
import logging
from typing import Any

import azure.durable_functions as df
import azure.functions as func

from ..gateway import Gateway
from ..settings import Settings
from . import durable, http, timers
from .routes import ROUTES


def settle_memory() -> None:
    """Call once the app has loaded. What exists by then lives for ever, so the collector need not walk it again."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(10_000)


class GatewayApp(df.DFApp):
    def __init__(self, settings: Settings, **parts: Any) -> None:
        """`parts` go to `Gateway`, in place of those that the settings describe."""
        # Callers bring Entra tokens, which are checked in code; function keys would only be a second secret.
        super().__init__(http_auth_level=func.AuthLevel.ANONYMOUS)
        logging.getLogger("azure").setLevel(logging.WARNING)  # The SDKs log every request at INFO.
        engine = durable.DurableEngine()
        self.gateway = Gateway(settings, engine, **parts)
        self.register_functions(http.blueprint(self.gateway, engine, ROUTES))
        self.register_functions(durable.blueprint(self.gateway, engine))
        self.register_functions(timers.blueprint(self.gateway, engine))
