"""A semaphore that serves its parties in turn, so that one with many waiters cannot starve another."""

import asyncio
from collections import Counter, deque
from collections.abc import Hashable


class FairSemaphore:
    """What is freed goes to the waiting party that holds least; among equals, to the one that has waited longest."""

    def __init__(self, capacity: int, share: int | None = None) -> None:
        """`share` is the most that one party may hold. No single request may be for more."""
        self._free = capacity
        self._share = share or capacity
        self._held: Counter[Hashable] = Counter()
        self._waiting: dict[Hashable, deque[tuple[int, asyncio.Future[None]]]] = {}

    def try_acquire(self, party: Hashable, amount: int = 1) -> bool:
        if amount > self._free or self._held[party] + amount > self._share or (self._waiting and self._next()):
            return False
        self.take(party, amount)
        return True

    async def acquire(self, party: Hashable, amount: int = 1) -> None:
        if self.try_acquire(party, amount):
            return
        granted = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(party, deque()).append(waiter := (amount, granted))
        try:
            self._grant()
            await asyncio.shield(granted)
        except asyncio.CancelledError:
            if granted.done():
                self.release(party, amount)
            else:
                self._waiting[party].remove(waiter)
                if not self._waiting[party]:
                    del self._waiting[party]
                self._grant()
            raise

    def take(self, party: Hashable, amount: int) -> None:
        """At once, even past the capacity. Others then wait until it has been given back."""
        self._free -= amount
        self._held[party] += amount

    def release(self, party: Hashable, amount: int = 1) -> None:
        self._free += amount
        if left := self._held.pop(party) - amount:
            self._held[party] = left
        if self._waiting:
            self._grant()

    def _next(self) -> tuple[Hashable] | None:
        """The party whose turn it is, of those that are not waiting merely for their own share."""
        within = (each for each, queue in self._waiting.items() if self._held[each] + queue[0][0] <= self._share)
        return min(zip(within), key=lambda each: self._held[each[0]], default=None)

    def _grant(self) -> None:
        while (found := self._next()) and self._waiting[party := found[0]][0][0] <= self._free:
            queue = self._waiting.pop(party)
            amount, granted = queue.popleft()
            if queue:
                self._waiting[party] = queue  # At the back.
            self.take(party, amount)
            granted.set_result(None)
