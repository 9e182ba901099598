"""A read that a rule makes about a call: as that call's user, on its server, and with the checks of any other."""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from .. import expressions, jsontext
from ..catalog import Catalog
from ..catalog.rule_faults import unfit_to_read
from ..errors import Problem
from ..jsontext import Object
from ..pacing import paced
from ..registry.rules import Read
from ..upstream import Completed, Failed, Fault
from . import inline, policy
from .audit import audit_end
from .drafts import Drafts
from .execution import Executor, Prepared
from .extra_headers import open_headers
from .ledger import Ledger
from .record import Record
from .result_text import blocks_of
from .rule_inputs import variables_of


class Unread(Exception):
    """The read gave no result."""

    def __init__(self, reason: str, *, is_outage: bool = False, is_final: bool = False) -> None:
        super().__init__(reason)
        self.is_outage = is_outage
        self.is_final = is_final
        """Trying again cannot help."""


class RuleReads:
    def __init__(self, catalog: Catalog, drafts: Drafts, executor: Executor, ledger: Ledger) -> None:
        self._catalog = catalog
        self._drafts = drafts
        self._executor = executor
        self._ledger = ledger

    async def read(self, call: Record, arguments: Object, rule: Read) -> Mapping[str, Any]:
        """What the rule's other expressions see, `result` included. `arguments` are the call's, opened."""
        clock, variables = self._ledger.clock, variables_of(call, arguments)
        try:
            given = {name: await expressions.evaluate(text, variables) for name, text in rule.arguments.items()}
            prepared = await self._admit(call, rule.tool, given)
        except expressions.RuleError as error:
            raise Unread(f"its Arguments have no value: {error}", is_final=True) from None
        except Problem as problem:
            raise Unread(problem.detail, is_outage=problem.status >= 500, is_final=problem.status < 500) from None
        except Fault as fault:
            raise Unread(fault.failed.message, is_outage=policy.is_passing(fault.failed.cause)) from None
        deadline = clock() + prepared.tool.timeout + inline.QUEUE_SECONDS + 1
        read, last = await inline.attempt(self._executor, prepared, deadline, clock, self._ledger.lease)
        if not read.is_open:
            audit_end(read, durable=False)
        match last.outcome:
            case Completed(result=dict(result), is_error=False):
                return {**variables, "result": await _value_of(result)}
            case Failed(cause=cause, message=message):
                raise Unread(message, is_outage=policy.is_passing(cause))
        raise Unread(f"{rule.tool} reported an error, or gave no result")

    async def _admit(self, call: Record, name: str, arguments: Object) -> Prepared:
        tool = await self._catalog.find_again(call.caller, call.server, name)
        if tool is None or unfit_to_read(tool):
            raise Unread(f"{name} {unfit_to_read(tool)}", is_final=True)
        checked, headers = await tool.checked(arguments, None), open_headers(call, self._ledger.contents.sealer)
        record = self._drafts.draft(call.caller, tool, secrets.token_hex(16), checked, headers)
        return Prepared(replace(record, max_attempts=1), tool, inline=True)


async def _value_of(result: Object) -> Any:
    """Its structured content, or else its text as JSON. Several texts are a list."""
    if (structured := result.get("structuredContent")) is not None:
        return structured
    values = []
    async for block in paced(blocks_of(result), "wording"):
        if isinstance(block, dict) and isinstance(text := block.get("text"), str):
            values.append(text)
            with suppress(ValueError):
                values[-1] = await jsontext.aloads(text, max_depth=64)
    return values[0] if len(values) == 1 else values
