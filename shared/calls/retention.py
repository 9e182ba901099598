"""Removing what has been kept long enough. A call's idempotency key is its id, and goes with its record."""

import asyncio
from contextlib import suppress

from ..api.calls import OPEN_STATUSES
from ..store import Conflict, Listed, Store

_AT_ONCE = 32


async def remove_ended(store: Store, folder: str, before: float) -> None:
    """What is still open stays, however old it is."""

    async def remove(item: Listed) -> None:
        with suppress(Conflict):
            await store.delete(item.key, item.etag)

    batch = []
    async for item in store.scan(folder):
        if item.modified < before and item.labels.get("status") not in OPEN_STATUSES:
            batch.append(item)
        if len(batch) == _AT_ONCE:
            await asyncio.gather(*map(remove, batch))
            batch.clear()
    await asyncio.gather(*map(remove, batch))
