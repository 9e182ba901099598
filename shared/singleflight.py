"""One fetch, however many callers want it at once."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any


class SingleFlight[T]:
    def __init__(self) -> None:
        self._flights: dict[Hashable, asyncio.Task[T]] = {}

    def join(self, key: Hashable, fetch: Callable[[], Coroutine[Any, Any, T]]) -> asyncio.Future[T]:
        """The result of the fetch under way for `key`, or of a new one. A caller who leaves stops it for no one."""
        flight = self._flights.get(key)
        if flight is None:
            flight = self._flights[key] = asyncio.create_task(fetch())
            flight.add_done_callback(lambda _: self._flights.pop(key))
        return asyncio.shield(flight)
