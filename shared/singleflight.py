"""One fetch, however many callers want it at once."""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine, Hashable
from functools import partial
from typing import Any


class SingleFlight[T]:
    def __init__(self) -> None:
        self._flights: dict[Hashable, asyncio.Task[T]] = {}
        self._waiting: Counter[asyncio.Task[T]] = Counter()

    def join(self, key: Hashable, fetch: Callable[[], Coroutine[Any, Any, T]]) -> asyncio.Future[T]:
        """The result of the fetch under way for `key`, or of a new one. A caller who leaves stops it for no one."""
        flight = self._flights.get(key)
        if flight is None:
            flight = self._flights[key] = asyncio.create_task(fetch())
            flight.add_done_callback(partial(self._forget, key))
        return asyncio.shield(flight)

    async def wait(self, key: Hashable, fetch: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """As `join`, but the last caller to leave stops the fetch, so that a hung one does not hold up the next."""
        result = self.join(key, fetch)
        flight = self._flights[key]
        self._waiting[flight] += 1
        try:
            return await result
        finally:
            self._waiting[flight] -= 1
            if not self._waiting[flight]:
                del self._waiting[flight]
                self._forget(key, flight)
                flight.cancel()

    def _forget(self, key: Hashable, flight: asyncio.Task[T]) -> None:
        if self._flights.get(key) is flight:
            del self._flights[key]
