"""Finding durable calls. It reads the store's labels, and only the records of the page that it returns."""

from dataclasses import replace
from datetime import UTC, datetime

from ..api.admin import AttemptSummary, CallPage, CallsQuery, CallSummary
from ..auth import Caller
from ..calls import content
from ..calls.listing import CALLS, position_of, read_in_order
from ..calls.record import Record, timestamp
from ..gateway import Gateway
from ..store import Listed
from ..store.contents import user_label

_LABELS = {"user", "tool", "status", "code", "created"}


async def find_calls(gateway: Gateway, reader: Caller, query: CallsQuery) -> CallPage:
    """Newest first."""
    wanted = {"user": query.user and user_label(query.user)["user"], "status": query.status, "code": query.code}
    since, until = (_seconds(moment, default) for moment, default in ((query.since, 0), (query.until, float("inf"))))

    def matches(item: Listed) -> bool:
        if not item.labels.keys() >= _LABELS:  # It is damaged, and the doctor names it.
            return False
        tool = item.labels["tool"]
        return (
            all(value in (None, item.labels[label]) for label, value in wanted.items())
            and query.tool in (None, tool, tool.partition("__")[2])
            and (query.in_doubt is None or _may_be_in_doubt(item, query.in_doubt))
            and since <= float(item.labels["created"]) < until
            and (query.cursor is None or position_of(item) < query.cursor)
        )

    positions = sorted([position_of(item) async for item in gateway.store.scan(CALLS) if matches(item)], reverse=True)
    rows: list[CallSummary] = []
    last = None
    async for position, stored in read_in_order(positions, gateway.ledger.read):
        if query.in_doubt in (None, stored.value.is_in_doubt):  # Format 1 has no label for that.
            if len(rows) == query.limit:
                return CallPage(rows, last)
            rows.append(_row(gateway, stored.value, reader))
            last = position
    return CallPage(rows, None)


async def describe_call(gateway: Gateway, reader: Caller, call_id: str, *, with_content: bool) -> CallSummary:
    call, contents = (await gateway.calls.find(reader, call_id)).value, gateway.ledger.contents
    row = _row(gateway, call, reader, with_content=with_content)
    if not with_content:
        return row
    result = call.late_result if call.result is None else call.result
    arguments = await content.open_arguments(call, contents, None)
    opened = None if result is None else await content.open_result(result, call.id, contents, reader.owner)
    return replace(row, arguments=arguments, result=opened)


def _row(gateway: Gateway, call: Record, reader: Caller, *, with_content: bool = False) -> CallSummary:
    if with_content or content.quotes_others(call):
        content.audit_read(call, reader)
    return _summary(content.without_content(call, gateway.ledger.contents))


def _summary(call: Record) -> CallSummary:
    return CallSummary(
        id=call.id,
        tool=call.tool,
        user=call.caller.email,
        workspace=call.caller.workspace,
        request_id=call.caller.request_id,
        status=call.status,
        error=call.error,
        is_error=call.is_error or (isinstance(call.result, dict) and bool(call.result.get("isError"))),
        in_doubt=call.is_in_doubt,
        settled_by=call.settled_by,
        resolution=call.resolution,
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


def _may_be_in_doubt(item: Listed, wanted: bool) -> bool:
    if "doubt" in item.labels:
        return (item.labels["doubt"] == "yes") == wanted
    return not wanted or item.labels["code"] != "none"


def _seconds(moment: datetime | None, default: float) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else default
