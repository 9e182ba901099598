"""The durable lane: the activity that makes a call's next send. It may be delivered twice, late, or to a worker that
then dies."""

from ..store import Stored
from ..upstream import Fault
from . import states
from .admission import Admission, Objection
from .delivery import Delivery
from .execution import Executor
from .ledger import Ledger
from .record import Record


class Runner:
    def __init__(self, ledger: Ledger, admission: Admission, executor: Executor) -> None:
        self._ledger = ledger
        self._admission = admission
        self._executor = executor

    async def advance(self, call_id: str, run: int) -> float | None:
        """Make a send if one is due. Returns the seconds until the next may be, or None if there is no next."""
        ledger = self._ledger
        stored = await ledger.read(call_id)
        if stored is None:
            return None
        stored, _ = await ledger.change(stored, lambda call: states.aged(call, ledger.clock()))
        before = stored.value
        if before.is_running and not self._pause(before):
            stored = await self._send(stored)
        call = stored.value
        if not call.is_running:
            return None
        if call.ready_at != before.ready_at and not call.claim:
            return self._pause(call)
        if run < call.run:
            return None  # It has to wait, and a later orchestration is doing that.
        return self._pause(call) or min(max(0.1, (ledger.clock() - call.ready_at) / 2), ledger.lease * 2 / 3)

    def _pause(self, call: Record) -> float:
        return max(0, (call.claim.until + 0.01 if call.claim else call.ready_at) - self._ledger.clock())

    async def _send(self, stored: Stored[Record]) -> Stored[Record]:
        ledger, delivery = self._ledger, Delivery(self._ledger, stored)
        try:
            checked = await self._admission.readmit(stored.value)
        except Fault as fault:
            return await delivery.settle(fault.failed)
        if isinstance(checked, Objection):
            now = ledger.clock()
            return (await ledger.change(stored, lambda call: states.refused(call, checked.code, checked.message, now)))[
                0
            ]
        return await delivery.run(self._executor, checked)
