"""Doing long work in slices, between which the event loop serves everyone else."""

import asyncio

SLICE = 2**14
"""About a millisecond's work. The unit is what one character of dense JSON takes to parse."""

_last_turns: dict[asyncio.AbstractEventLoop, asyncio.Lock] = {}


class Pace:
    """Counts one job's work. Jobs take turns, so a pass of the loop has one slice in it however many there are."""

    _work = 0

    async def spend(self, work: int) -> None:
        self._work += work
        if self._work >= SLICE:
            self._work = 0
            async with _turns():
                await asyncio.sleep(0)


def _turns() -> asyncio.Lock:
    loop = asyncio.get_running_loop()
    if (lock := _last_turns.get(loop)) is None:
        _last_turns.clear()  # A lock belongs to one loop, and keeps it alive.
        lock = _last_turns[loop] = asyncio.Lock()
    return lock
