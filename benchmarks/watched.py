"""`serve` under a cap on memory, with a ticker on its event loop that shows how long the loop is held.

Arguments: the file that the ticker writes to, and then the gateway's own.
"""

import asyncio
import mmap
import resource
import sys
import time
from pathlib import Path

CAP_BYTES = 2 * 10**9
TICK_SECONDS = 0.005


class Ticker:
    """Its figures lie in shared memory, so that another process can read them while the loop is stalled."""

    def __init__(self, path=None):
        if path:
            with Path(path).open("a+b") as file:
                file.truncate(16)
                memory = mmap.mmap(file.fileno(), 16)
        else:
            memory = bytearray(16)
        self._figures = memoryview(memory).cast("d")  # The time of the last tick, and the longest hold.

    async def run(self):
        self._figures[0] = time.monotonic()
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self._figures[1] = self.longest_hold()
            self._figures[0] = time.monotonic()

    def longest_hold(self):
        """In seconds, with one that is still going on."""
        return max(self._figures[1], time.monotonic() - self._figures[0] - TICK_SECONDS)

    def reset(self):
        self._figures[1] = 0


def launch(ticker):
    from shared.cli import main

    async def beside_ticker(coroutine):
        ticking = asyncio.create_task(ticker.run())
        try:
            return await coroutine
        finally:
            ticking.cancel()

    run = asyncio.run
    asyncio.run = lambda coroutine, **options: run(beside_ticker(coroutine), **options)
    main()


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
    launch(Ticker(sys.argv.pop(1)))
