"""Twins: writes with the same owner, tool, arguments and headers. Models and agent frameworks send them with no key.

One document for each such write lists the calls that a new one must be compared with. A call is put on the list, by a
conditional write, before it is accepted. So of two twins that arrive together on different instances, the second finds
the first. The list holds only ids: the calls' own records say how they stand.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import ClassVar
from weakref import WeakValueDictionary

from ...api.calls import AWAITING_INPUT
from ...store import Conflict, ConflictInDoubt, Damaged, Documents, Store, Stored, StoreError
from ...telemetry import log
from ..model.events import Stopped
from ..model.phases import Look
from ..model.record import Record, fingerprint_of
from ..model.transitions import apply
from .index import NotAccepted
from .ledger import Ledger

DOUBT_SECONDS = 600
MAX_RESULT_AGE_SECONDS = 60
_MAX_LISTED = 200
_UNIQUE_ID_LENGTH = 20
"""Providers make a `tool_call_id` this long at random. A shorter one, such as `call_0`, may come in every reply."""


@dataclass(frozen=True, slots=True)
class TwinList:
    FORMAT: ClassVar[int] = 1

    calls: dict[str, str | None]
    """Each call's id, oldest first, and the turn that it belongs to."""

    @property
    def call_ids(self) -> list[str]:
        return list(self.calls)


class Twins:
    def __init__(self, store: Store, ledger: Ledger) -> None:
        self.documents = Documents(store, "twins/", TwinList)
        self._ledger = ledger
        self._locks: WeakValueDictionary[str | None, asyncio.Lock] = WeakValueDictionary()

    async def resolve(self, call: Record, *, may_join: bool, may_start: bool = True) -> Record | Stored[Record]:
        """The earlier call that this one joins; or the record to accept, which has failed if it may be a repeat.

        Unless it `may_start`, the call is only compared, and is put on no list.
        """
        name = await fingerprint_of(call.request)
        listed = None  # Most writes have no twin, and guessing so saves a read.
        try:
            if not may_start:
                return await self._resolve(call, may_join, name, await self._read_list(name), may_start=False)
            async with self._locks.setdefault(name, asyncio.Lock()):  # In one process, twins queue and do not race.
                while True:
                    with suppress(Conflict, ConflictInDoubt):
                        return await self._resolve(call, may_join, name, listed)
                    listed = await self._read_list(name)
        except StoreError as error:
            raise NotAccepted(error) from None

    async def note_failure(self, call: Record) -> None:
        """Add a call that may have run to its list of twins.

        Until then a call that came by REST is on no list, which spares it a write.
        """
        if not call.terms.repeatable and _may_be_repeated(call, self._ledger.clock()):
            with suppress(StoreError):
                await self.add(call.fingerprints[-1] or await fingerprint_of(call.request), call.id)

    async def add(self, name: str, call_id: str) -> None:
        """Put a call on the list of that name, unless it is there."""

        def add(listed: TwinList | None) -> TwinList | None:
            calls = listed.calls if listed else {}
            return None if call_id in calls else _listing(calls | {call_id: None})

        await self.documents.change(name, add, await self._read_list(name))

    async def listed(self, name: str) -> list[str]:
        """The ids on the list of that name."""
        return found.value.call_ids if (found := await self._read_list(name)) else []

    async def _resolve(
        self, call: Record, may_join: bool, name: str, listed: Stored[TwinList] | None, *, may_start: bool = True
    ) -> Record | Stored[Record]:
        entries, turn_id = listed.value.calls if listed else {}, call.request.turn_id
        # A model that writes the same call twice in one turn, under two ids, means it.
        others = [each for each, turn in entries.items() if each != call.id and (turn is None or turn != turn_id)]
        records = dict(zip(others, await asyncio.gather(*map(self._read, others)), strict=True))
        earlier = [each for each in records.values() if each and name in each.value.fingerprints]
        earlier = [each for each in earlier if each.value.is_of(call.caller)]
        now = self._ledger.clock()
        joinable = [each for each in earlier if each.value.is_open or _has_just_completed(each.value, now)]
        doubtful = [each for each in earlier if _may_be_repeated(each.value, now)]
        if same := [each for each in earlier if _is_same_tool_call(call, each.value)]:
            return same[-1]
        if may_join and joinable:
            return joinable[-1]
        if doubtful:
            return _as_possible_repeat(call, doubtful[-1].value, now)
        if not may_start:
            return call
        unborn = [each for each, stored in records.items() if stored is None]
        if may_join and unborn:  # It is being accepted just now, or its request died. Under its id, the two are one.
            call = replace(call, id=unborn[0])
        spent = records.keys() - {*unborn, *(each.value.id for each in joinable)}
        kept = {each: turn for each, turn in entries.items() if each not in spent}
        await self.documents.write(name, _listing(kept | {call.id: turn_id}), listed)
        return call

    async def _read_list(self, name: str) -> Stored[TwinList] | None:
        try:
            return await self.documents.read(name)
        except Damaged as error:
            log.warning("%s, and is begun again", error)
            return Stored(TwinList({}), error.etag, ())

    async def _read(self, call_id: str) -> Stored[Record] | None:
        stored = await self._ledger.read(call_id)
        return stored and await self._ledger.recover(stored)


def _listing(calls: dict[str, str | None]) -> TwinList:
    return TwinList(dict(list(calls.items())[-_MAX_LISTED:]))


def _is_same_tool_call(call: Record, earlier: Record) -> bool:
    """Whether a model's reply is being run again, and this call of it is under way or has its result."""
    tool_call_id = call.request.tool_call_id or ""
    is_same = len(tool_call_id) >= _UNIQUE_ID_LENGTH and tool_call_id == earlier.request.tool_call_id
    return is_same and earlier.failure is None


def _has_just_completed(call: Record, now: float) -> bool:
    """Whether it completed so lately that its client has probably timed out, and is trying again for the result."""
    if not (call.result and call.ended):
        return False
    return now - call.ended.at < min(call.ended.at - call.request.created_at, MAX_RESULT_AGE_SECONDS)


def _may_be_repeated(call: Record, now: float) -> bool:
    """Whether a twin might repeat it. A person's finding ends that, and so does a check that found nothing."""
    evidence = call.evidence
    if call.ended is None:
        has_asked = call.status == AWAITING_INPUT and evidence.may_have_run
        return isinstance(call.step, Look) or evidence.resent_since is not None or has_asked
    if evidence.finding and not (evidence.settled_by and evidence.finding.ran):
        return False
    return call.failure is not None and evidence.may_have_run and now - call.ended.at < DOUBT_SECONDS


def _as_possible_repeat(call: Record, earlier: Record, now: float) -> Record:
    ago, ran = max(0, now - earlier.request.created_at), "did run" if earlier.ran else "may have run"
    message = f"the same call was made {ago:.0f} s ago, as {earlier.id}, and {ran}"
    return apply(call, Stopped.because("possible_repeat", message), now) or call
