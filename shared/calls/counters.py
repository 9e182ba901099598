"""Counts of calls in fixed windows, kept by `limits`: in this instance's memory, or in Redis for all instances.

A window opens with its first call. Unlike a moving window, it lets a call be taken off the count again.
`limits` and `redis` are slow to import, so they are loaded on first use, and off the event loop.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..telemetry import log

if TYPE_CHECKING:
    from limits.aio.storage import Storage
    from redis.asyncio import ConnectionPool

TIMEOUT_SECONDS = 0.5
PAUSE_SECONDS = 5.0
"""How long Redis is left alone after it has failed."""
_MAX_CONNECTIONS = 16


@dataclass(frozen=True, slots=True)
class Counter:
    key: str
    limit: int
    seconds: int

    async def add(self, storage: "Storage", amount: int) -> int:
        count = await storage.incr(self.key, self.seconds, amount)
        if count < 0:  # The window has ended since the call was counted.
            count = await storage.incr(self.key, self.seconds, -amount)
        return count

    async def seconds_left(self, storage: "Storage") -> int:
        """The seconds until the window ends. Redis rounds to whole seconds, so this errs on the late side."""
        return min(self.seconds, max(1, math.ceil(await storage.get_expiry(self.key) - time.time() + 0.5)))


class RedisDown(Exception):
    """Its message never has the address, or anything that Redis or its client said, which might quote it."""


class Counters:
    def __init__(self, redis_url: str | None) -> None:
        self._url = redis_url
        self._memory: Storage | None = None
        self._redis: Storage | None = None
        self._pool: ConnectionPool | None = None
        self._loading = asyncio.Lock()
        self._paused_until: float | None = None

    @property
    def has_redis(self) -> bool:
        return self._url is not None

    async def memory(self) -> "Storage":
        if self._memory is None:
            async with self._loading:
                self._memory = self._memory or await asyncio.to_thread(_open_memory)
        return self._memory

    async def on_redis[T](self, work: Callable[["Storage"], Awaitable[T]]) -> T:
        """Do `work` on Redis.

        Raises `RedisDown` if there is no Redis, if it fails or is slow, or if it has failed lately.
        """
        if self._paused_until is not None:
            if time.monotonic() < self._paused_until:
                raise RedisDown("it has failed lately")
            self._paused_until = time.monotonic() + PAUSE_SECONDS  # Only this call waits to see whether it is back.
        return await self._try(work)

    async def check_redis(self) -> None:
        """Raises `RedisDown` unless it can count just now. It is tried even during a pause."""
        await self._try(lambda redis: redis.incr("doctor", 1))

    async def close(self) -> None:
        if self._pool:
            await self._pool.disconnect()

    async def _try[T](self, work: Callable[["Storage"], Awaitable[T]]) -> T:
        if self._url is None:
            raise RedisDown("GATEWAY_REDIS_URL is not set")
        try:
            if self._redis is None:
                async with self._loading:
                    if self._redis is None:
                        self._redis, self._pool = await asyncio.to_thread(_open_redis, self._url)
            async with asyncio.timeout(TIMEOUT_SECONDS):
                result = await work(self._redis)
        except Exception as error:  # noqa: BLE001 - Whatever is wrong with Redis, calls must go on.
            reason = f"no answer in {TIMEOUT_SECONDS} s" if isinstance(error, TimeoutError) else type(error).__name__
            if self._paused_until is None:
                log.warning("Redis has failed (%s), so this instance counts calls for itself", reason)
            self._paused_until = time.monotonic() + PAUSE_SECONDS
        else:
            if self._paused_until is not None:
                log.info("Redis is answering again")
            self._paused_until = None
            return result
        raise RedisDown(reason)


def _open_memory() -> "Storage":
    from limits.aio.storage import MemoryStorage

    return MemoryStorage()


def _open_redis(url: str) -> tuple["Storage", "ConnectionPool"]:
    """Opens no connection. `limits` cannot close a pool, so it is given one of ours."""
    from limits.aio.storage import RedisStorage
    from redis.asyncio import BlockingConnectionPool

    pool: Any = BlockingConnectionPool.from_url(url, max_connections=_MAX_CONNECTIONS, socket_keepalive=True)
    storage = RedisStorage("async+redis://", implementation="redispy", key_prefix="tool-gateway", connection_pool=pool)
    return storage, pool
