"""The customer data in a turn's record: its pending calls, and the results and errors of those that ended inline."""

from dataclasses import replace

from ..calls import content
from ..store import Contents
from .record import Slot, TurnRecord


async def stowed(turn: TurnRecord, contents: Contents) -> TurnRecord:
    """As it is stored: sealed under the current key, with its large values beside it."""
    return replace(turn, slots=tuple([await stowed_slot(slot, turn.owner, contents) for slot in turn.slots]))


async def stowed_slot(slot: Slot, owner: str, contents: Contents) -> Slot:
    call_id, ended = slot.call_id, slot.ended
    if slot.pending:
        return replace(slot, pending=await content.stowed(slot.pending, contents))
    if ended is None:
        return slot
    result = slot.result if ended.result is None else await contents.keep(ended.result, call_id, owner)
    error = ended.error and replace(ended.error, message=contents.seal(ended.error.message, call_id))
    return replace(
        slot, ended=replace(ended, result=None, error=error), result=result and contents.seal(result, call_id)
    )
