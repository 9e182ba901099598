"""The budget of memory for large values in flight: one for the process, since its memory is one.

Whatever handles one result at a time, such as a request, an activity or a call in a turn, does so inside a `Lease`.
Before it reads a large value it calls `cover`, which waits for room. A lease holds one reservation, and never waits
while it holds another, so waiters cannot deadlock. Small values cost nothing, and never wait.
"""

import asyncio
from collections.abc import Hashable
from contextvars import ContextVar
from typing import Self
from weakref import WeakKeyDictionary

from .api.limits import MEMORY_BUDGET_BYTES, SMALL_VALUE_BYTES
from .fairness import FairSemaphore

_SHARE_BYTES = MEMORY_BUDGET_BYTES // 3


class _Budget:
    def __init__(self) -> None:
        self.bytes = FairSemaphore(MEMORY_BUDGET_BYTES, _SHARE_BYTES)
        self.overdraft = FairSemaphore(1)


_budgets: WeakKeyDictionary[asyncio.AbstractEventLoop, _Budget] = WeakKeyDictionary()
_current: ContextVar["Lease | None"] = ContextVar("lease", default=None)


def _budget() -> _Budget:
    loop = asyncio.get_running_loop()
    return _budgets.get(loop) or _budgets.setdefault(loop, _Budget())


class Lease:
    """A context manager. What has been covered inside it is given back when it ends."""

    party: Hashable = None
    size = 0
    is_overdrawn = False
    is_open = True

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        _current.reset(self._token)
        self.is_open = False
        self.resize(0)

    def resize(self, size: int) -> None:
        if size > self.size:
            _budget().bytes.take(self.party, size - self.size)
        elif size < self.size:
            _budget().bytes.release(self.party, self.size - size)
        self.size = size
        if self.is_overdrawn and not size:
            self.is_overdrawn = False
            _budget().overdraft.release(None)


async def cover(size: int, party: Hashable) -> None:
    """Wait for room for a value of at most `size` bytes, in place of the lease's last. `party` has a share."""
    lease = _current.get()
    if lease is None or size <= max(SMALL_VALUE_BYTES, lease.size):
        return
    lease.resize(0)
    await _budget().bytes.acquire(party, size := min(size, _SHARE_BYTES))
    lease.resize(0)  # Another task of the same lease may have been served meanwhile.
    lease.party, lease.size = party, size
    if not lease.is_open:
        lease.resize(0)


async def settle(data: bytes | bytearray) -> None:
    """The covered value has been read, and is about to be parsed. Hold what it will really take.

    Dense JSON takes many times its length. If that is more than there is room for, one lease at a time may overdraw.
    """
    lease = _current.get()
    if lease is None or not lease.size:
        return
    size = weight(data)
    if size > lease.size and not lease.is_overdrawn:
        if _budget().bytes.try_acquire(lease.party, size - lease.size):
            lease.size = size
        else:
            await _budget().overdraft.acquire(None)
            lease.is_overdrawn = True
    lease.resize(size if lease.is_open else 0)


def weight(data: bytes | bytearray) -> int:
    """Roughly what this JSON takes once it is parsed."""
    return len(data) + 40 * data.count(b",") + 100 * (data.count(b"{") + data.count(b"["))
