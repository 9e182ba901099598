"""Undoing writes. Each undo is an ordinary durable call, whose id comes from the write that it undoes."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace

from ..api.calls import FAILED, Call, NotUndone, Undone
from ..auth import Caller
from ..errors import Problem
from ..model_tools.wording import problem_as_error
from ..rules import undo
from ..store import Stored, StoreError
from ..telemetry import audit
from .admit.admission import Origin
from .ledger.watcher import sibling_id
from .model.events import UndoBegun
from .model.log import UndoNote
from .model.prepared import Prepared
from .model.record import Record
from .service import Calls
from .undo_plan import Plan, is_same_record, plan_undo

_AT_ONCE = 16

type _Outcome = Stored[Record] | Call | NotUndone
"""The undo's record; or its refusal by admission, as a failed call; or why none could be asked for."""


@dataclass(slots=True)
class Undoer:
    calls: Calls

    async def of_call(self, caller: Caller, call_id: str, wait: float, conversation: str | None = None) -> Undone:
        """Undo the caller's own call, or the writes of their script."""
        if (stored := await self.calls.ledger.read_own(caller, call_id)) is None:
            raise Problem("unknown_call", "You have no such call. Only durable calls are kept, and only for a time.")
        return await self._undo(
            caller, await self._writes([stored]) if stored.value.script else [stored], wait, conversation
        )

    async def of_turn(self, caller: Caller, records: list[Stored[Record]], wait: float) -> Undone:
        return await self._undo(caller, await self._writes(records), wait, None)

    async def _writes(self, records: list[Stored[Record]]) -> list[Stored[Record]]:
        found = []
        for each in records:
            found += await self.calls.watcher.read(each.value.script.calls) if each.value.script else [each]
        return [each for each in found if each.value.terms.effect != "read"]

    async def _undo(
        self, caller: Caller, writes: list[Stored[Record]], wait: float, conversation: str | None
    ) -> Undone:
        """Start the undos, newest first on each record, and answer when none is running or the wait is over."""
        at_once, deadline = asyncio.Semaphore(_AT_ONCE), self.calls.ledger.clock() + wait
        started: list[tuple[str, frozenset[str], asyncio.Task[_Outcome]]] = []
        tasks: dict[str, asyncio.Task[_Outcome]] = {}

        async def start(
            write: Stored[Record], plan: Plan | NotUndone, later: asyncio.Task[_Outcome] | None
        ) -> _Outcome:
            first = await later if later else None
            async with at_once:
                try:
                    return await self._start(caller, write, plan, first)
                except (Problem, StoreError) as error:
                    return self._refused(caller, write.value, plan, error)

        async with asyncio.TaskGroup() as group:
            for write in sorted(writes, key=lambda each: ended.at if (ended := each.value.ended) else 0, reverse=True):
                plan, server, later = (
                    await plan_undo(self.calls, caller, write.value, conversation),
                    write.value.request.server,
                    None,
                )
                if isinstance(plan, Plan):
                    same = (
                        task
                        for at, record, task in reversed(started)
                        if at == server and is_same_record(record, plan.record)
                    )
                    later = next(same, None)
                tasks[write.value.id] = task = group.create_task(start(write, plan, later))
                started += [(server, plan.record, task)] if isinstance(plan, Plan) else []
        outcomes = [tasks[each.value.id].result() for each in writes]
        return await self._answer(caller, outcomes, deadline - self.calls.ledger.clock())

    async def _start(
        self, caller: Caller, write: Stored[Record], plan: Plan | NotUndone, first: _Outcome | None
    ) -> _Outcome:
        """`first` is what has become of the undo that must go before this one."""
        ledger, last = self.calls.ledger, None
        if earlier := write.value.logged(UndoNote):
            if (last := await ledger.read(earlier[-1].call)) is None:
                return NotUndone(write.value.id, "no_undo", "It has been undone already.")
            if not undo.may_be_made_again(last.value):
                return last
        if isinstance(plan, NotUndone):
            return plan
        undo_id = _undo_id(write.value)
        if (stored := await ledger.read(undo_id)) is None:
            if plan.obstacle:
                raise Problem("unknown_tool", plan.obstacle)
            if isinstance(first, Call):
                raise Problem("conflict", "A later write to the same record could not be undone first.")
            undoing = replace(plan.undoing, after=first.value.id if isinstance(first, Stored) else None)
            holds = undo.holds_after(last.value) if last else ()
            admitted = await self.calls.admission.admit(
                caller, plan.request, 0, Origin("rest", call_id=undo_id, undoing=undoing, holds=holds)
            )
            assert isinstance(admitted, Prepared)
            if admitted.inline:  # Its user has to sign in first.
                return replace(await self.calls.run(admitted, 0), undoes=write.value.id)
            stored, _ = await ledger.accept(admitted.record)
        with suppress(StoreError):  # The undo's own worker notes it too.
            await ledger.change(write, UndoBegun(undo_id))
        return stored

    def _refused(self, caller: Caller, write: Record, plan: Plan | NotUndone, error: Problem | StoreError) -> Call:
        failure, tool = problem_as_error(error), plan.request.tool if isinstance(plan, Plan) else write.request.tool
        if failure.code == "invalid_arguments" and isinstance(plan, Plan) and plan.undoing.unshown:
            failure = replace(failure, message="the arguments that the rule gives do not fit the tool")
        facts = error.facts if isinstance(error, Problem) else {}
        audit("refusal", **caller.facts(), route="undo", outcome=failure.code, **facts)
        return Call(
            id=_undo_id(write),
            tool=tool,
            server=write.request.server,
            status=FAILED,
            durable=False,
            attempts=0,
            duration_ms=0,
            result=None,
            error=failure,
            undoes=write.id,
        )

    async def _answer(self, caller: Caller, outcomes: list[_Outcome], seconds: float) -> Undone:
        stored = [each for each in outcomes if isinstance(each, Stored)]
        records = await self.calls.wait(caller.owner, stored, seconds, _are_at_rest)
        shown = iter(await self.calls.viewer.show_many(records, caller))
        calls = [
            each if isinstance(each, Call) else next(shown) for each in outcomes if not isinstance(each, NotUndone)
        ]
        return Undone(calls, [each for each in outcomes if isinstance(each, NotUndone)])


def _are_at_rest(undos: list[Record]) -> bool:
    """Whether each undo has ended, waits for a person, or is in line behind one that does."""
    unended = {each.id for each in undos if each.is_open}
    return all(each.request.undoing and each.request.undoing.after in unended for each in undos if each.is_running)


def _undo_id(write: Record) -> str:
    """The undos of calls that were made together are listed together, as those calls are."""
    return sibling_id(("undo", write.id[:16]), (write.id, write.request.created_at, len(write.logged(UndoNote))))
