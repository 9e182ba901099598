"""Long work on the event loop, in slices. Tasks that do one kind of work share a slice, however many they are."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from weakref import WeakKeyDictionary

SLICE_SECONDS = 0.003


class _Pace:
    def __init__(self) -> None:
        self.until = 0.0
        self.queue = asyncio.Lock()


_paces: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[str, _Pace]] = WeakKeyDictionary()


async def paced[T](items: Iterable[T], kind: str) -> AsyncIterator[T]:
    """The items. Whenever the slice is spent, the loop has a turn first."""
    pace = _pace(kind)
    for item in items:
        if time.perf_counter() >= pace.until:
            await pause(kind)
        yield item


async def pause(kind: str) -> None:
    """Wait for a new slice. One task of a kind gets one in each turn of the loop."""
    pace = _pace(kind)
    async with pace.queue:
        await asyncio.sleep(0)
        pace.until = time.perf_counter() + SLICE_SECONDS


def _pace(kind: str) -> _Pace:
    return _paces.setdefault(asyncio.get_running_loop(), defaultdict(_Pace))[kind]
