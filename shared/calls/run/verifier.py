"""The step `Look`: finding out by a `Verify` read whether a write in doubt took effect.

A look needs no claim, since any number of workers may read. The first to save what it found moves the record on.
"""

import asyncio
import math
from contextlib import suppress
from dataclasses import dataclass, replace

from ... import expressions
from ...catalog import Catalog, Tool
from ...identity import Keyring
from ...rules.baselines import MOVED, Baselines
from ...rules.reads import RuleReads, Unread
from ...store import SealError, Stored, StoreError
from ...telemetry import log_unexpected
from ...upstream import Fault
from ..ledger.ledger import Ledger
from ..model.events import Looked, Postponed
from ..model.phases import Look
from ..model.record import Record
from ..showing import Viewer


@dataclass(slots=True)
class Verifier:
    ledger: Ledger
    viewer: Viewer
    catalog: Catalog
    reads: RuleReads
    baselines: Baselines
    keyring: Keyring

    async def look(self, stored: Stored[Record]) -> Stored[Record]:
        call, step = stored.value, stored.value.step
        assert isinstance(step, Look)
        heartbeat = asyncio.create_task(self._heartbeat(stored))
        try:
            looked = await self._look(
                call, Looked(step.looks, self.ledger.clock(), self.viewer.text(step.doubt.message, call.id))
            )
        finally:
            heartbeat.cancel()
        return (await self.ledger.change(stored, looked))[0]

    async def _look(self, call: Record, looked: Looked) -> Looked:
        try:
            tool = await self.catalog.find_again(
                call.caller.without_toolset, call.request.server, call.request.own_name
            )
            if tool is None or (verify := tool.rule.verify) is None:
                raise Unread("the tool, or its Verify, is no longer there for this user", is_final=True)
            looked = replace(looked, after_seconds=verify.after_seconds)
            arguments = await self.ledger.contents.open(call.request.arguments, call.id, call.caller.owner)
            await self._check_destination(call, tool)
            reading = await self.reads.read(call, arguments, tool, verify, math.inf)
            await self._check_destination(call, tool)
            return replace(looked, found=await self.baselines.finds(call, arguments, tool, verify, reading))
        except Fault as fault:
            return replace(looked, failure=fault.failed.message, is_outage=True)
        except SealError as error:
            return replace(looked, failure=f"its arguments cannot be read: {error}", is_final=True)
        except expressions.RuleError as error:
            return replace(looked, failure=f"Found has no value: {error}")
        except Unread as unread:
            return replace(looked, failure=str(unread), is_outage=unread.is_outage, is_final=unread.is_final)
        except StoreError:
            raise
        except Exception as error:  # noqa: BLE001 - nothing else would ever end the check
            log_unexpected(error)
            return replace(looked, failure="the gateway met an error of its own")

    async def _check_destination(self, call: Record, tool: Tool) -> None:
        if await self.keyring.destination(tool.entry, call.caller) != call.evidence.safeguards.sent_to:
            raise Unread(MOVED, is_final=True)

    async def _heartbeat(self, stored: Stored[Record]) -> None:
        """A slow read must not make its orchestration look dead, and be started again beside itself."""
        ledger = self.ledger
        while True:
            await asyncio.sleep(ledger.lease / 3)
            with suppress(StoreError):
                stored, _ = await ledger.change(stored, Postponed(ledger.clock(), ledger.lease))
