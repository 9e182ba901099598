"""From what the model wrote to calls that are ready to start. One that is wrong fails alone."""

from functools import partial

from ..api.calls import Call, CallError, CallRequest, TurnRequest
from ..api.limits import DEFAULT_RESULT_CHARS, MAX_CALLS_PER_TURN
from ..api.requests import read_json
from ..auth import Caller
from ..calls import Calls, Prepared
from ..errors import Problem
from ..jsontext import Object
from ..store import StoreError
from ..telemetry import audit
from ..text import one_line
from .builtins import Builtins
from .definitions import own_arguments
from .providers import PROVIDERS, Written
from .record import failed_call


def written_calls(request: TurnRequest) -> list[Written]:
    written = list(filter(None, map(PROVIDERS[request.format].read, request.tool_calls)))
    if len(written) > MAX_CALLS_PER_TURN:
        raise Problem("too_large", f"A turn is limited to {MAX_CALLS_PER_TURN} calls.")
    if (request.tool_calls and not written) or not all(isinstance(each.id, str) and each.id for each in written):
        raise Problem(
            "invalid_request", f"tool_calls: they must be tool calls in the {request.format} format, each with its id."
        )
    return written


class Planner:
    def __init__(self, calls: Calls, builtins: Builtins) -> None:
        self._calls = calls
        self._builtins = builtins

    async def plan(
        self, caller: Caller, turn: TurnRequest, written: Written, call_id: str, wait: float
    ) -> Prepared | Call:
        """The call, ready to start; or already ended, if it was refused or is built in."""
        name = one_line(written.name, 512) if isinstance(written.name, str) else ""
        try:
            if not name:
                raise Problem("unknown_tool", "The call names no tool.")
            request = CallRequest(tool=name, arguments=_arguments(written), durable=turn.durable)
            resolved = await self._builtins.resolve(caller, request, turn.max_result_chars or DEFAULT_RESULT_CHARS)
            if isinstance(resolved, Call):
                return resolved
            return await self._calls.prepare(
                caller, resolved, wait, call_id, partial(own_arguments, PROVIDERS[turn.format])
            )
        except (Problem, StoreError) as error:
            failure = problem_as_error(error)
            audit("refusal", **caller.facts(), route="create_turn", outcome=failure.code, tool=name)
            return failed_call(call_id, name, failure)


def problem_as_error(problem: Problem | StoreError) -> CallError:
    if isinstance(problem, StoreError):
        return CallError("unavailable", str(problem), may_have_run=False)
    return CallError(
        problem.code,
        problem.detail,
        problem.code in ("acceptance_unknown", "internal_error"),
        problem.members.get("retry_after"),
    )


def _arguments(written: Written) -> Object | None:
    arguments = written.arguments
    if isinstance(arguments, str):
        arguments = (
            read_json(arguments, "The text of the arguments, which may have been cut off,")
            if arguments.strip()
            else None
        )
    if not isinstance(arguments, dict | None):
        raise Problem("invalid_request", "The arguments are not a JSON object.")
    return arguments
