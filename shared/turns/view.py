"""A turn as its caller sees it: the latest state of each call, and in the end the messages."""

import asyncio
from dataclasses import replace

from ..api.calls import Call, CallError, Turn
from ..api.statuses import AWAITING_APPROVAL, COMPLETED, RUNNING, TurnStatus
from ..calls.record import Record
from ..calls.results import Results
from ..calls.wording import with_dropped_nulls
from .providers import PROVIDERS
from .record import Slot, TurnRecord, failed_call

_REMOVED = CallError("expired", "its record is no longer kept", may_have_run=True)


def view(turn: TurnRecord, records: list[Record] | None, now: float) -> Turn:
    """With no messages yet. `records` are those of its durable calls; None if they could not be read."""
    by_id = {record.id: record for record in records or ()}

    def call_in(slot: Slot) -> Call:
        if slot.call_id in by_id:
            return by_id[slot.call_id].as_call(now)
        if slot.ended:
            return slot.ended
        gone = failed_call(slot.call_id, slot.tool, _REMOVED)
        return replace(gone, status=RUNNING, durable=True, error=None) if slot.pending or records is None else gone

    calls = [replace(call_in(slot), tool_call_id=slot.tool_call_id) for slot in turn.slots]
    status: TurnStatus = COMPLETED
    if any(call.is_open for call in calls):
        status = RUNNING if any(call.is_running for call in calls) else AWAITING_APPROVAL
    version = sum(slot.ended is not None for slot in turn.slots) + sum(each.revision + 1 for each in by_id.values())
    return Turn(turn.id, status, version, calls, None)


async def full_view(turn: TurnRecord, records: list[Record], now: float, results: Results) -> Turn:
    """With its messages, if it has ended."""
    seen = view(turn, records, now)
    if seen.is_open:
        return seen
    dropped = {record.id: record.dropped_nulls for record in records}
    answers = await asyncio.gather(*(results.answer(turn.owner, call, turn.max_result_chars) for call in seen.calls))
    pairs = [
        (slot.tool_call_id, with_dropped_nulls(answer, dropped.get(slot.call_id)))
        for slot, answer in zip(turn.slots, answers, strict=True)
    ]
    return replace(seen, messages=PROVIDERS[turn.format].reply(pairs))
