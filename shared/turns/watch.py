"""A turn as its caller sees it: the latest state of each call, and in the end the messages."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace

from ..api.calls import Call, CallError, Turn
from ..calls import Calls, Ledger
from ..calls.record import Record
from ..store import Stored, StoreError
from .providers import PROVIDERS
from .record import Slot, TurnRecord, failed_call
from .results import Results

_REMOVED = CallError("expired", "its record is no longer kept", may_have_run=True)


class Watch:
    def __init__(self, turn: TurnRecord, ledger: Ledger, calls: Calls, results: Results) -> None:
        self._turn = turn
        self._ledger = ledger
        self._calls = calls
        self._results = results
        self._records: dict[str, Stored[Record]] = {}
        self._is_unread = False

    async def until_idle(self, deadline: float) -> Turn:
        """When no call is running: each has ended, or is held for approval."""
        try:
            await self._read()
        except StoreError:  # The turn has been accepted, so a refusal would be false.
            self._is_unread = True
        await asyncio.gather(
            *(self._follow(name, deadline, lambda call: call.status != "running") for name in self._open())
        )
        return await self._view()

    async def until_changed(self, after: int | None, deadline: float) -> Turn:
        """When the version is not `after`; with none given, when every call has ended."""
        await self._read()
        await asyncio.gather(*(self._follow(name, 0, lambda call: True) for name in self._open()))
        if after is None:
            await asyncio.gather(
                *(self._follow(name, deadline, lambda call: not call.is_open) for name in self._open())
            )
        elif after == self._version() and self._open():
            waits = [asyncio.create_task(self._next_change(name, deadline)) for name in self._open()]
            try:
                await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for wait in waits:
                    wait.cancel()
        if self._turn.is_open and after in (None, self._version()):
            await asyncio.sleep(deadline - time.monotonic())
        return await self._view()

    async def cancel(self) -> Turn:
        await self._read()
        for stored in await asyncio.gather(*map(self._ledger.cancel, self._records.values())):
            self._records[stored.value.id] = stored
        return await self._view()

    async def _read(self) -> None:
        found = await asyncio.gather(*(self._ledger.read(slot.call_id) for slot in self._turn.slots if not slot.ended))
        self._records = {stored.value.id: stored for stored in found if stored}

    def _open(self) -> list[str]:
        return [name for name, stored in self._records.items() if stored.value.is_open]

    async def _follow(self, name: str, deadline: float, until: Callable[[Record], bool]) -> None:
        self._records[name] = await self._ledger.wait(self._records[name], deadline - time.monotonic(), until)

    async def _next_change(self, name: str, deadline: float) -> None:
        revision = self._records[name].value.revision
        await self._follow(name, deadline, lambda call: call.revision != revision)

    def _version(self) -> int:
        ended = sum(slot.ended is not None for slot in self._turn.slots)
        return ended + sum(stored.value.revision + 1 for stored in self._records.values())

    def _call(self, slot: Slot) -> Call:
        if stored := self._records.get(slot.call_id):
            return self._calls.seen(stored.value)
        if slot.ended:
            return slot.ended
        gone = failed_call(slot.call_id, slot.tool, _REMOVED)
        return replace(gone, status="running", durable=True, error=None) if slot.pending or self._is_unread else gone

    async def _view(self) -> Turn:
        turn = self._turn
        calls = [replace(self._call(slot), tool_call_id=slot.tool_call_id) for slot in turn.slots]
        if any(call.is_open for call in calls):
            is_running = any(call.status == "running" for call in calls)
            return Turn(turn.id, "running" if is_running else "awaiting_approval", self._version(), calls, None)
        answers = await asyncio.gather(
            *(self._results.answer(turn.owner, call, turn.max_result_chars) for call in calls)
        )
        messages = PROVIDERS[turn.format].reply(
            [(slot.tool_call_id, each) for slot, each in zip(turn.slots, answers, strict=True)]
        )
        return Turn(turn.id, "completed", self._version(), calls, messages)
