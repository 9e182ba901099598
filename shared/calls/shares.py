"""Fair shares of what an instance has only so many of: HTTP requests, and activities.

One rule serves every party: it may take another seat only while it holds fewer than are still free. So one party gets
at most half, two get a third each, and there is always room for a newcomer. The parties are each owner, each server,
and all silent servers together.
"""

import time
from collections.abc import Collection, Hashable
from contextvars import ContextVar

from ..errors import Problem

REQUESTS = 500
"""What an instance takes at once on Azure. The Bicep sets it."""
ACTIVITIES = 512
"""host.json sets it."""
MAX_REQUESTS_PER_OWNER = 300
SILENT_SECONDS = 2
PEOPLE = ""
"""Stands for the server of a call that waits for a person. It is silent like any other."""

_KEPT_FOR_QUICK_WORK = 0.1

_seated: ContextVar[bool] = ContextVar("seated", default=False)


class Shares:
    def __init__(self, capacity: int) -> None:
        self._seats = self._free = int(capacity * (1 - _KEPT_FOR_QUICK_WORK))
        self._held: dict[Hashable, int] = {}
        """By owner, by server, and by the two together."""
        self._heard_at: dict[str, float] = {}
        """For each server that holds a seat: when it last answered, or else took its first."""

    def seat(self, owner: str, servers: Collection[str]) -> "Seat":
        return Seat(self, owner, servers)

    def note_answer(self, server: str) -> None:
        if server in self._heard_at:
            self._heard_at[server] = time.monotonic()

    def enter(self, owner: str, servers: Collection[str]) -> bool:
        held = self._held
        if 2 * self._free <= self._seats and not all(self._has_room(owner, server) for server in servers):
            return False
        self._free -= 1
        held[owner] = held.get(owner, 0) + 1
        for server in servers:
            if server not in held:
                self._heard_at[server] = time.monotonic()
            held[server] = held.get(server, 0) + 1
            held[owner, server] = held.get((owner, server), 0) + 1
        return True

    def leave(self, owner: str, servers: Collection[str]) -> None:
        self._free += 1
        self._count_down(owner)
        for server in servers:
            self._count_down((owner, server))
            if not self._count_down(server):
                del self._heard_at[server]

    def _count_down(self, party: Hashable) -> int:
        if left := self._held.pop(party) - 1:
            self._held[party] = left
        return left

    def _has_room(self, owner: str, server: str) -> bool:
        held = self._held
        silent = [each for each, at in self._heard_at.items() if time.monotonic() - at > SILENT_SECONDS]
        by_server = sum(held[each] for each in silent) if server in silent else held.get(server, 0)
        # An owner whose share is stuck on some servers can still reach another.
        by_owner = held[owner] if (owner, server) in held else 0
        return max(by_server, by_owner) < self._free


class RequestLimit:
    """A cap on one owner's requests of any kind, including those that wait for the store or for memory."""

    def __init__(self) -> None:
        self._open: dict[str, int] = {}

    def enter(self, owner: str) -> None:
        if (count := self._open.get(owner, 0)) >= MAX_REQUESTS_PER_OWNER:
            raise no_room()
        self._open[owner] = count + 1

    def leave(self, owner: str) -> None:
        if left := self._open.pop(owner) - 1:
            self._open[owner] = left


def no_room() -> Problem:
    return Problem("rate_limited", "This user, or this server, has too many requests waiting.", retry_after=1)


class Seat:
    """A context manager that gives whether there was room. Inside a seat, the same request needs no other."""

    __slots__ = ("_owner", "_servers", "_shares", "_token")

    def __init__(self, shares: Shares, owner: str, servers: Collection[str]) -> None:
        self._shares, self._owner, self._servers = shares, owner, servers

    def __enter__(self) -> bool:
        is_new = not _seated.get() and self._shares.enter(self._owner, self._servers)
        self._token = _seated.set(True) if is_new else None
        return _seated.get()

    def __exit__(self, *error: object) -> None:
        if self._token:
            _seated.reset(self._token)
            self._shares.leave(self._owner, self._servers)
