"""Finding durable calls. It reads the store's labels, and only the records of the page that it returns."""

import asyncio
import heapq
from datetime import UTC, datetime

from .. import jsontext
from ..api.admin import AttemptSummary, CallPage, CallsQuery, CallSummary
from ..calls.ledger import CALLS
from ..calls.record import Record, timestamp
from ..gateway import Gateway
from ..store import Listed


async def find_calls(gateway: Gateway, query: CallsQuery) -> CallPage:
    """Newest first."""
    wanted = {"user": query.user and jsontext.digest(query.user.lower()), "status": query.status, "code": query.code}
    since, until = (_seconds(moment, default) for moment, default in ((query.since, 0), (query.until, float("inf"))))

    def matches(item: Listed) -> bool:
        tool = item.labels["tool"]
        return (
            all(value in (None, item.labels[label]) for label, value in wanted.items())
            and query.tool in (None, tool, tool.partition("__")[2])
            and since <= float(item.labels["created"]) < until
            and (query.cursor is None or _position(item) < query.cursor)
        )

    page = heapq.nlargest(
        query.limit + 1, [_position(item) async for item in gateway.store.scan(CALLS) if matches(item)]
    )
    records = await asyncio.gather(
        *(gateway.ledger.read(position.partition("-")[2]) for position in page[: query.limit])
    )
    return CallPage(
        [summary(stored.value) for stored in records if stored], page[-2] if len(page) > query.limit else None
    )


def summary(call: Record) -> CallSummary:
    return CallSummary(
        id=call.id,
        tool=call.tool,
        user=call.caller.email,
        workspace=call.caller.workspace,
        request_id=call.caller.request_id,
        status=call.status,
        error=call.error,
        has_late_result=call.late_result is not None,
        decided_by=call.approval.decided_by if call.approval else None,
        created_at=timestamp(call.created_at),
        finished_at=timestamp(call.finished_at) if call.finished_at else None,
        timeline=[
            AttemptSummary(
                timestamp(each.started_at), timestamp(each.ended_at) if each.ended_at else None, each.outcome
            )
            for each in call.attempts
        ],
    )


def _position(item: Listed) -> str:
    return f"{item.labels['created']}-{item.key.removeprefix(CALLS)}"


def _seconds(moment: datetime | None, default: float) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else default
