"""One attempt at a read whose record never leaves memory: a caller's, or the gateway's own for a rule."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ..upstream import Outcome
from . import states
from .execution import Executor
from .record import Record
from .sending import Lane, Prepared

QUEUE_SECONDS = 2
"""How long such a read waits for a saturated server."""


class LastSend(NamedTuple):
    before: Record
    send: states.Send
    outcome: Outcome


async def attempt(
    executor: Executor, prepared: Prepared, deadline: float, clock: Callable[[], float], lease: float
) -> tuple[Record, LastSend]:
    """The record after as many rounds as there is time for."""
    while True:
        before = prepared.record
        send = states.next_send(before, clock())
        outcome = await executor.execute(prepared, Lane(_no_claim, QUEUE_SECONDS, None, deadline - send.started_at))
        call = states.settled(before, send, outcome, clock(), lease) or before
        if call is before or call.round is None or not call.is_running or call.ready_at >= deadline:
            return call, LastSend(before, send, outcome)
        await asyncio.sleep(call.ready_at - clock())
        prepared = replace(prepared, record=call)


async def _no_claim() -> None:
    """Nobody else can see the record."""
