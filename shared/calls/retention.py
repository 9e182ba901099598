"""Removing what has been kept long enough. A call's idempotency key is its id, and goes with its record."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from itertools import batched
from typing import Any

from ..api.statuses import FINAL
from ..store import Conflict, Damaged, Documents, Listed, Store, Unreadable
from .ledger import CALLS
from .results import RESULTS

_AT_ONCE = 32
_LAG_SECONDS = 3600
"""A turn may be written for the last time after one of its calls has ended, but not this much later."""


async def remove_expired(store: Store, before: float, groups: Iterable[Documents[Any]]) -> None:
    """Remove what ended before then. What is still open stays, however old it is.

    `groups` are documents with `call_ids`, such as turns. One stays for as long as any of its calls must, and keeps
    all the others with it: a resend must not find a part missing, and run it again.
    """

    def is_expired(item: Listed, before: float = before) -> bool:
        return item.modified < before and item.labels.get("status", FINAL[0]) in FINAL

    async def weigh(documents: Documents[Any], item: Listed) -> list[str]:
        """Remove the group; or return the ids of the calls that it keeps."""
        try:
            stored = await documents.read(item.key.removeprefix(documents.folder))
        except Unreadable as error:
            if isinstance(error, Damaged) and is_expired(item):
                await _remove(store, item)
            return []
        ids: list[str] = stored.value.call_ids if stored else []
        return [] if is_expired(item) and live.isdisjoint(ids) and await _remove(store, item) else ids

    ageing = [
        (documents, item)
        for documents in groups
        async for item in store.scan(documents.folder)
        if item.modified < before + _LAG_SECONDS or not is_expired(item, float("inf"))
    ]
    calls = {item.key.removeprefix(CALLS): item async for item in store.scan(CALLS)}
    live = {call_id for call_id, item in calls.items() if not is_expired(item)}
    kept = set(live)
    for batch in batched(ageing, _AT_ONCE, strict=False):
        kept.update(*await asyncio.gather(*(weigh(*each) for each in batch)))
    expired = [item async for item in store.scan(RESULTS) if is_expired(item) and item.key[len(RESULTS) :] not in kept]
    expired += [item for call_id, item in calls.items() if call_id not in kept]
    for items in batched(expired, _AT_ONCE, strict=False):
        await asyncio.gather(*(_remove(store, item) for item in items))


async def _remove(store: Store, item: Listed) -> bool:
    """False if it has changed since it was listed."""
    with suppress(Conflict):
        await store.delete(item.key, item.etag)
        return True
    return False
