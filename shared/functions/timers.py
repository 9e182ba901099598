"""The timers. One that is past due follows an outage, and takes nothing for granted."""

import azure.functions as func

from ..catalog.refresh import tick_seconds
from ..gateway import Gateway
from .durable import DurableEngine, durable_binding


def blueprint(gateway: Gateway, engine: DurableEngine) -> func.Blueprint:
    functions = func.Blueprint()

    @functions.timer_trigger("timer", f"*/{tick_seconds(gateway.settings.refresh_seconds)} * * * * *")
    async def refresh_registry(timer: func.TimerRequest) -> None:
        await gateway.snapshots.tick(force=timer.past_due)

    @functions.timer_trigger("timer", f"*/{tick_seconds(4 * gateway.settings.lease_seconds)} * * * * *")
    @durable_binding(functions)
    async def sweep_calls(timer: func.TimerRequest, durable: str) -> None:
        engine.binding = durable
        await gateway.ledger.sweep(after_outage=timer.past_due)

    return functions
