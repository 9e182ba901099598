"""The customer data in a turn's record: its pending calls, and the results and errors of those that ended inline."""

from dataclasses import replace

from ..calls import content
from ..store import Contents
from ..store.contents import ERASED
from .record import Slot, TurnRecord


def sealed(turn: TurnRecord, contents: Contents) -> TurnRecord:
    """The turn as it is stored, with its content sealed with the current key.

    Any large value that has not been `stowed` stays inside it.
    """

    def seal(value: object, call_id: str) -> str:
        return ERASED if turn.is_erased else contents.seal(value, call_id)

    def seal_slot(slot: Slot) -> Slot:
        if slot.pending:
            return replace(slot, pending=None if turn.is_erased else content.sealed(slot.pending, contents))
        if (ended := slot.ended) is None:
            return slot
        result = slot.result if ended.result is None else ended.result
        error = ended.error and replace(ended.error, message=seal(ended.error.message, slot.call_id))
        bare = replace(ended, result=None, error=error)
        return replace(slot, ended=bare, result=None if result is None else seal(result, slot.call_id))

    return replace(turn, slots=tuple(map(seal_slot, turn.slots)))


async def stowed(turn: TurnRecord, contents: Contents) -> TurnRecord:
    """Write the turn's large values beside it in the store, and return the turn that refers to them."""
    return replace(turn, slots=tuple([await stowed_slot(slot, turn.owner, contents) for slot in turn.slots]))


async def stowed_slot(slot: Slot, owner: str, contents: Contents) -> Slot:
    if slot.pending:
        return replace(slot, pending=await content.stowed(slot.pending, contents))
    if slot.ended is None or slot.ended.result is None:
        return slot
    result = await contents.keep(slot.ended.result, slot.call_id, owner)
    return replace(slot, ended=replace(slot.ended, result=None), result=result)
