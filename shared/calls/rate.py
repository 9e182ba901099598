"""A limit on each user's calls.

Each instance keeps a bucket that holds a minute's worth and refills evenly. With Redis, a call must also fit in a
window of one minute that all instances share.
"""

import math
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from .. import jsontext
from ..errors import Problem
from .counters import Counter, Counters, RedisDown

if TYPE_CHECKING:
    from limits.aio.storage import Storage


class RateLimit:
    def __init__(self, per_minute: int, environment: str, counters: Counters) -> None:
        self._per_minute = per_minute
        self._environment = environment
        self._counters = counters
        self._full_at: dict[str, float] = {}
        self._prune_at = 0.0

    async def spend(self, owner: str, now: float) -> None:
        if not self._per_minute:
            return
        if now > self._prune_at:  # A full bucket need not be remembered.
            self._full_at = {each: full_at for each, full_at in self._full_at.items() if full_at > now}
            self._prune_at = now + 60
        full_at = max(self._full_at.get(owner, now), now) + 60 / self._per_minute
        if (early := round(full_at - now - 60, 6)) > 0:
            raise self._refusal(math.ceil(early))
        self._full_at[owner] = full_at
        if self._counters.has_redis:
            with suppress(RedisDown):
                if seconds := await self._counters.on_redis(partial(self._spend_shared, owner)):
                    self._full_at[owner] = self._full_at.get(owner, now) - 60 / self._per_minute
                    raise self._refusal(seconds)

    async def _spend_shared(self, owner: str, redis: "Storage") -> int:
        """The seconds to wait, or 0 if the call fits."""
        counter = Counter(f"{self._environment}/rate/{jsontext.digest(owner)}", self._per_minute, 60)
        return await counter.seconds_left(redis) if await counter.add(redis, 1) > counter.limit else 0

    def _refusal(self, seconds: int) -> Problem:
        detail = f"This user is over the limit of {self._per_minute} calls a minute."
        return Problem("rate_limited", detail, retry_after=seconds)
