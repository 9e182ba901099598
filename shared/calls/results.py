"""Results too long for a model's context: a preview and a handle, and the pages behind it."""

from dataclasses import dataclass, replace
from typing import ClassVar

from ..api.calls import Call
from ..auth import Caller
from ..errors import Problem
from ..store import Documents, Store, StoreError
from .ledger import Ledger
from .record import ID
from .wording import READ_RESULT, Answer, answer_to, with_dropped_nulls

RESULTS = "results/"

_NOTICE_CHARACTERS = 200


@dataclass(frozen=True, slots=True)
class KeptText:
    """For an inline call, which has no record to read from."""

    FORMAT: ClassVar[int] = 1

    owner: str
    text: str


class Results:
    def __init__(self, store: Store, ledger: Ledger) -> None:
        self._documents = Documents(store, RESULTS, KeptText)
        self._ledger = ledger

    async def answer(self, owner: str, call: Call, limit: int) -> Answer:
        """What the model is told, in about `limit` characters. The handle is the call's id."""
        answer = answer_to(call)
        if len(answer.text) <= limit or call.result is None or call.tool == READ_RESULT:
            return answer
        try:
            if not call.durable:
                await self._documents.create(call.id, KeptText(owner, answer.text))
        except StoreError:
            return replace(answer, text=f"{answer.text[: _page_size(limit)]}\n[Cut short. The rest could not be kept.]")
        return replace(answer, text=_page(answer.text, call.id, 0, limit))

    async def read(self, caller: Caller, handle: str, offset: int, limit: int, wait: float) -> Answer:
        """For its owner alone. It waits for a call that is still running."""
        if stored := await self._ledger.read_own(caller, handle):
            (stored,) = await self._ledger.wait([stored], wait, lambda calls: not calls[0].is_running)
            answer = answer_to(stored.value.as_call(self._ledger.clock()))
            page = replace(
                answer, text=_page(answer.text, handle, offset, limit), images=() if offset else answer.images
            )
            return page if offset else with_dropped_nulls(page, stored.value.dropped_nulls)
        kept = await self._documents.read(handle) if ID.fullmatch(handle) else None
        if kept and kept.value.owner == caller.owner:
            return Answer(_page(kept.value.text, handle, offset, limit))
        raise Problem("unknown_call", "No result has that handle; it may have been removed.")


def _page_size(limit: int) -> int:
    return max(limit - _NOTICE_CHARACTERS, limit // 2, 1)


def _page(text: str, handle: str, offset: int, limit: int) -> str:
    if len(text) - offset <= limit:
        return text[offset:] or f"[There is nothing at that offset. The result has {len(text)} characters.]"
    end = offset + _page_size(limit)
    more = f'For more, call {READ_RESULT} with handle "{handle}" and offset {end}.'
    return f"{text[offset:end]}\n[Characters {offset} to {end} of {len(text)}. {more}]"
