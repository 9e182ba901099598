"""From what the model wrote to calls that are ready to start. One that is wrong fails alone."""

import asyncio
from dataclasses import replace

from .. import jsontext
from ..api.calls import Call, CallRequest, TurnRequest, read_json
from ..api.limits import MAX_CALLS_PER_TURN
from ..auth import Caller
from ..calls.admit.admission import Origin
from ..calls.admit.screen import Adapt
from ..calls.ledger.index import NotAccepted
from ..calls.model.phases import Dialect
from ..calls.model.prepared import Prepared
from ..calls.service import Calls
from ..catalog import Tool
from ..errors import Problem
from ..jsontext import Object
from ..model_tools.builtins import CALL_TOOL
from ..model_tools.wording import problem_as_error
from ..store import Stored, StoreError
from ..telemetry import audit
from ..text import one_line
from .definitions import own_arguments
from .providers import PROVIDERS, Written
from .record import Slot, failed_call

type Plan = tuple[Slot, Prepared | None]
"""A slot, and its call if that is still to start."""


def written_calls(request: TurnRequest) -> list[Written]:
    written = list(filter(None, map(PROVIDERS[request.format].read, request.tool_calls)))
    if len(written) > MAX_CALLS_PER_TURN:
        raise Problem("too_large", f"A turn is limited to {MAX_CALLS_PER_TURN} calls.")
    if (request.tool_calls and not written) or not all(map(_is_a_call, written)):
        raise Problem("invalid_request", f"tool_calls: they must be tool calls in the {request.format} format.")
    return [replace(each, id=each.id or "") for each in written]


def _is_a_call(written: Written) -> bool:
    """Some providers give a call no id. An item that has no name either is something else."""
    return isinstance(written.name if written.id is None else written.id, str)


def adapter(dialect: Dialect, dropped: list[str]) -> Adapt:
    def adapt(tool: Tool, arguments: Object) -> Object:
        if not tool.is_for_model:
            raise Problem("unknown_tool", f"{tool.name} is for an app's own use, and not for a model's.")
        arguments, dropped[:] = own_arguments(PROVIDERS[dialect.format], tool, arguments, dialect.strict)
        return arguments

    return adapt


async def plan(
    calls: Calls, caller: Caller, turn: TurnRequest, origin: Origin, written: dict[str, Written], wait: float
) -> list[Plan]:
    """Admit each call. `written` has them by the ids that they get if they are durable."""

    async def admit(call_id: str, each: Written) -> Plan:
        name = one_line(each.name, 512) if isinstance(each.name, str) else ""
        # The arguments of the tool that calls others are free-form.
        dialect = Dialect(turn.format, None if turn.strict and name == CALL_TOOL else turn.strict)
        try:
            if not name:
                raise Problem("unknown_tool", "The call names no tool.")
            request = CallRequest(
                tool=name,
                arguments=await _arguments(each),
                durable=turn.durable,
                conversation=turn.conversation,
                can_ask_user=turn.can_ask_user,
                max_result_chars=turn.max_result_chars,
            )
            own = origin._replace(call_id=call_id, dialect=dialect, tool_call_id=each.id)
            admitted = await calls.admission.admit(caller, request, wait, own)
        except NotAccepted:
            raise
        except (Problem, StoreError) as error:
            return Slot(each.id, call_id, name, caller=each.caller).ended_as(
                refusal(caller, call_id, name, error)
            ), None
        call = admitted.value if isinstance(admitted, Stored) else admitted.record
        slot = Slot(each.id, call.id, call.request.tool, caller=each.caller)
        if isinstance(admitted, Stored):
            return slot, None
        if admitted.inline and not call.is_open:  # Its user has to sign in first.
            return slot.ended_as(await calls.run(admitted, wait)), None
        return replace(slot, pending=call), admitted

    # A call that is written twice under one `tool_call_id` is one call, even if it is spelt in two ways.
    # Some providers give different calls one id, so the id alone does not decide. One with no id stands alone.
    spellings = [await jsontext.adigest(each) if each.id else call_id for call_id, each in written.items()]
    distinct = dict(zip(spellings, written.items(), strict=True))
    plans = dict(zip(distinct, await asyncio.gather(*(admit(*each) for each in distinct.values())), strict=True))
    meanings: dict[object, Plan] = {}
    return [meanings.setdefault(_meaning(*plans[each]), plans[each]) for each in spellings]


def refusal(caller: Caller, call_id: str, tool: str, error: Problem | StoreError) -> Call:
    """Audit the refusal of one of a turn's calls, and make it that call's failure."""
    failure = problem_as_error(error)
    facts = (error.facts if isinstance(error, Problem) else {}) | {"tool": tool}
    audit("refusal", **caller.facts(), route="create_turn", outcome=failure.code, **facts)
    return failed_call(call_id, tool, failure)


def _meaning(slot: Slot, prepared: Prepared | None) -> object:
    if prepared is None or not slot.tool_call_id or prepared.record.terms.effect == "read":
        return slot.call_id
    return slot.tool_call_id, prepared.record.request.fingerprint


async def _arguments(written: Written) -> Object | None:
    arguments = written.arguments
    if isinstance(arguments, str):
        arguments = (
            await read_json(arguments, "The text of the arguments, which may have been cut off,")
            if arguments.strip()
            else None
        )
    if not isinstance(arguments, dict | None):
        raise Problem("invalid_request", "The arguments are not a JSON object.")
    return arguments
