"""What needs a person. It is polled, so it waits for no slow server, and reads few records."""

import asyncio
import math
from collections import Counter

from ..api.admin import CallsInDoubt, CallsQuery, CallSummary, ChangedTools, HistoryBucket, Overview, QuotaUse
from ..api.calls import (
    AWAITING_APPROVAL,
    AWAITING_INPUT,
    CANCELLED,
    COMPLETED,
    DID_NOT_RUN,
    FAILED,
    IN_DOUBT,
    RAN,
    TOOL_ERROR,
)
from ..auth import Caller
from ..calls.ledger.history import PAGE_SECONDS
from ..calls.model.record import timestamp
from ..gateway import Gateway
from ..limits.quotas import NearlySpent
from ..store import StoreError
from .finder import search, up_to_date
from .servers import server_rows

_BUCKETS = 24
_NEWEST_IN_DOUBT = CallsQuery(in_doubt=True, limit=10, quotes=False)
_STORE_SECONDS = 8
_COLUMNS = (COMPLETED, TOOL_ERROR, FAILED, IN_DOUBT, CANCELLED, RAN, DID_NOT_RUN)
"""The outcomes that have a column of their own in the history. Any other is `open`."""


async def overview(gateway: Gateway, reader: Caller, hours: int) -> Overview:
    """Gather what needs a person, with a history of the last `hours`. If the store fails, nothing is counted."""
    index = await gateway.lookout.look()
    rows = await server_rows(gateway, index, index.documents, with_duplicates=True)
    quotas: list[NearlySpent] = []
    counts: Counter[str] = Counter()
    pages: list[tuple[int, dict[str, int]]] = []
    doubts: list[CallSummary] = []
    history, now, store_error = gateway.ledger.history, gateway.ledger.clock(), None
    try:
        async with asyncio.timeout(_STORE_SECONDS):
            await up_to_date(gateway)
            counts = await history.totals()
            pages = [each async for each in history.counts(now - hours * 3600, math.inf)]
            if counts[IN_DOUBT]:
                doubts = (await search(gateway, reader, _NEWEST_IN_DOUBT)).calls
            quotas = await gateway.quotas.nearly_spent(index.registry.entries.values())
    except StoreError as error:
        store_error = str(error)
    except TimeoutError:
        store_error = f"the calls could not be counted in {_STORE_SECONDS} s"
    return Overview(
        source_error=index.snapshot.source_error,
        servers=[row for row in rows if row.status in ("unavailable", "invalid") or row.error or row.warnings],
        changed=[ChangedTools(row.id, row.held_count) for row in rows if row.held_count],
        in_doubt=CallsInDoubt(counts[IN_DOUBT], doubts),
        awaiting_approval=counts[AWAITING_APPROVAL],
        awaiting_input=counts[AWAITING_INPUT],
        quotas=[_use(each) for each in quotas],
        history=_history(pages, now, hours),
        store_error=store_error,
    )


def _history(pages: list[tuple[int, dict[str, int]]], now: float, hours: int) -> list[HistoryBucket]:
    """Buckets start at multiples of their width, so that they stand still between polls. The last is under way."""
    width = hours * 3600 / _BUCKETS
    last = math.floor(now / width)
    buckets: dict[int, Counter[str]] = {number: Counter() for number in range(last - _BUCKETS + 1, last + 1)}
    for page, counts in pages:
        if (number := min(last, math.floor(page * PAGE_SECONDS / width))) in buckets:
            for outcome, count in counts.items():
                buckets[number][outcome if outcome in _COLUMNS else "open"] += count
    return [HistoryBucket(timestamp(number * width), **counts) for number, counts in buckets.items()]


def _use(quota: NearlySpent) -> QuotaUse:
    workspace, _, email = (quota.owner or "").rpartition("\n")
    scope = f"{email}{f' in {workspace}' if workspace else ''}" if email else "all users"
    return QuotaUse(quota.server, scope, quota.used, quota.limit, timestamp(quota.renews_at))
