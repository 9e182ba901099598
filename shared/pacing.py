"""Long work on the event loop, in slices. Tasks that do one kind of work share a slice, however many they are."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from weakref import WeakKeyDictionary

SLICE_SECONDS = 0.003
_PASSES_BETWEEN_SLICES = 4
"""A durable call takes some hundred passes of the loop, and should not meet a slice in each. An idle pass is cheap."""
SLICE = 2**14
"""For `Pace`: about a millisecond's work. The unit is what one character of dense JSON takes to parse."""


class _Kind:
    def __init__(self) -> None:
        self.until = 0.0
        self.queue = asyncio.Lock()


_kinds: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[str, _Kind]] = WeakKeyDictionary()
_timeout: ContextVar[tuple[object, asyncio.Timeout | None]] = ContextVar("timeout", default=(None, None))


class Pace:
    """For a job that counts its work in place of timing it, such as reading a text."""

    _work = 0

    async def spend(self, work: int) -> None:
        self._work += work
        if self._work >= SLICE:
            self._work = 0
            await pause("counted")


async def paced[T](items: Iterable[T], kind: str) -> AsyncIterator[T]:
    """The items. Whenever the slice is spent, the loop has a turn first."""
    state = _state_of(kind)
    for item in items:
        if time.perf_counter() >= state.until:
            await pause(kind)
        yield item


async def pause(kind: str) -> None:
    """Wait for a new slice. The tasks of a kind get theirs one after another."""
    state, (task, timeout) = _state_of(kind), _timeout.get()
    left = None
    if (
        timeout
        and task is asyncio.current_task()
        and not timeout.expired()
        and (deadline := timeout.when()) is not None
    ):
        left = deadline - asyncio.get_running_loop().time()
        timeout.reschedule(None)
    async with state.queue:
        for _ in range(_PASSES_BETWEEN_SLICES):
            await asyncio.sleep(0)
        state.until = time.perf_counter() + SLICE_SECONDS
    if timeout and left is not None:
        timeout.reschedule(asyncio.get_running_loop().time() + left)


@asynccontextmanager
async def timeout_less_pauses(seconds: float) -> AsyncIterator[None]:
    """A timeout that stands still while this task waits for a slice, since that wait is no fault of a server's."""
    async with asyncio.timeout(seconds) as timeout:
        token = _timeout.set((asyncio.current_task(), timeout))
        try:
            yield
        finally:
            _timeout.reset(token)


def _state_of(kind: str) -> _Kind:
    return _kinds.setdefault(asyncio.get_running_loop(), defaultdict(_Kind))[kind]
