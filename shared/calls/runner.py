"""The activity: the next attempt at a durable call. It may be delivered twice, late, or to a worker that then dies."""

import asyncio
from dataclasses import replace

from ..api.calls import Progress
from ..catalog import Catalog, Tool
from ..registry.variables import MissingVariable
from ..store import Sealer, SealError, Stored
from ..upstream import Fault, Kind, Upstreams
from . import states
from .attempt import Attempt
from .delivery import Delivery
from .extra_headers import open_headers, refused_header
from .ledger import Ledger
from .record import Record


class Runner:
    def __init__(self, ledger: Ledger, catalog: Catalog, upstreams: Upstreams, sealer: Sealer) -> None:
        self._ledger = ledger
        self._catalog = catalog
        self._upstreams = upstreams
        self._sealer = sealer

    async def advance(self, call_id: str, run: int) -> float | None:
        """Make an attempt if one is due. Returns the seconds until the next may be, or None if there is no next."""
        ledger = self._ledger
        stored = await ledger.read(call_id)
        if stored is None:
            return None
        stored, _ = await ledger.change(stored, lambda call: states.aged(call, ledger.clock()))
        before = stored.value
        if before.status == "running" and not self._pause(before):
            stored = await self._attempt(stored)
        call = stored.value
        if call.status != "running":
            return None
        if len(call.attempts) > len(before.attempts) and not call.claim:
            return self._pause(call)
        if run < call.run:
            return None  # It has to wait, and a later orchestration is doing that.
        return self._pause(call) or min(max(0.1, (ledger.clock() - call.ready_at) / 2), ledger.lease * 2 / 3)

    def _pause(self, call: Record) -> float:
        return max(0, (call.claim.until + 0.01 if call.claim else call.ready_at) - self._ledger.clock())

    async def _attempt(self, stored: Stored[Record]) -> Stored[Record]:
        call = stored.value
        delivery = Delivery(self._ledger, stored)
        try:
            tool = await self._tool(call)
            extra = open_headers(call, self._sealer)
            if tool is None:
                return await self._refuse(stored, "not_allowed", "the tool is no longer available to this user")
            if objection := _objection(call, tool, extra):
                return await self._refuse(stored, *objection)
            sender = await self._catalog.sender(tool.entry, call.caller, extra)
            upstream = self._upstreams.of(tool.entry)
        except (MissingVariable, SealError) as error:
            return await delivery.settle(Fault(Kind.BLOCKED, str(error)))
        except Fault as fault:
            return await delivery.settle(fault)
        if upstream.slots.locked():
            return stored  # Waiting here would take an activity slot from the other servers.

        def on_progress(progress: Progress) -> None:
            delivery.progress = replace(progress, message=progress.message and sender.redact(progress.message))
            delivery.has_news.set()

        delivery.repeatable = call.repeatable and tool.repeatable
        attempt = Attempt(replace(call, repeatable=delivery.repeatable), tool, sender, delivery.claim, on_progress)
        async with upstream.slots:
            outcome = await delivery.supervise(asyncio.create_task(attempt.run(upstream)))
        return delivery.stored if outcome is None else await delivery.settle(outcome)

    async def _refuse(self, stored: Stored[Record], code: str, message: str) -> Stored[Record]:
        now = self._ledger.clock()
        return (await self._ledger.change(stored, lambda call: states.refused(call, code, message, now)))[0]

    async def _tool(self, call: Record) -> Tool | None:
        """Access is checked again for each attempt, against the registry as it is now."""
        found = await self._catalog.find_again(call.caller, call.server, call.own_name)
        if not isinstance(found, Tool):  # This instance's snapshot may be older than the one that accepted the call.
            await self._catalog.snapshots.revalidate()
            found = await self._catalog.find_again(call.caller, call.server, call.own_name)
        if isinstance(found, str):
            raise Fault(Kind.UNREACHABLE, found, sent=False)
        return found


def _objection(call: Record, tool: Tool, extra: dict[str, str]) -> tuple[str, str] | None:
    """What has changed in the registry, since the call was accepted, that must stop it."""
    if call.may_have_run and not tool.repeatable:
        return "outcome_unknown", "an earlier attempt may have run, and the tool is now known to be a write"
    if tool.approval and (call.approval is None or call.approval.approver != tool.approval):
        return "not_allowed", "the tool now needs an approval that this call does not have"
    if reason := refused_header(tool.entry, extra):
        return "not_allowed", reason
    return None
