"""A call as an MCP result."""

from dataclasses import replace

from ...api.calls import Call, McpQuery
from ...calls.wording import Answer, answer_to, explain_failure, problem_as_error
from ...errors import Problem
from ...jsontext import Object
from .invocation import Invocation

_TWIN_NOTE = (
    "[This is the result of the same call, which had just completed. The tool did not run again. "
    "If it is really wanted twice, wait a minute and call it again.]"
)


async def result_of(invocation: Invocation, call: Call, *, modern: bool, is_twin: bool = False) -> Object:
    """The server's own, whole, unless there is none or the address's options ask for the gateway's wording."""
    options, request = invocation.options, invocation.request
    # Frameworks show a model the structured content alone, if there is any, and would hide the note.
    is_worded = call.result is None or (options.errors and call.result.get("isError")) or (is_twin and options.rewords)
    answer = await answer_to(call) if is_worded or options.max_result_chars else None
    if answer and options.max_result_chars and len(answer.text) > options.max_result_chars:
        answer = await request.gateway.results.shorten(request.caller.owner, call, answer, options.max_result_chars)
        is_worded = True
    if answer and is_worded:
        # A call that has not ended is an error too: clients refuse any other result that lacks the tool's output.
        result = _worded(replace(answer, is_error=answer.is_error or call.is_open), options)
    else:
        result = _passed_on(call.result or {}, modern=modern)
    if is_twin:
        content = result["content"] if isinstance(result["content"], list) else []
        return result | {"content": [*content, {"type": "text", "text": _TWIN_NOTE}]}
    return result


def refusal_result(problem: Problem, options: McpQuery) -> Object:
    return _worded(Answer(explain_failure(problem_as_error(problem)), is_error=True), options)


def _worded(answer: Answer, options: McpQuery) -> Object:
    return replace(answer, is_error=answer.is_error and not options.errors).as_result()


def _passed_on(sent: Object, *, modern: bool) -> Object:
    """Less what a client of that protocol version could not read."""
    result: Object = {"content": []} | {key: value for key, value in sent.items() if key != "resultType"}
    if not modern and not isinstance(result.get("structuredContent", {}), dict | None):
        return result | {"structuredContent": {"result": result["structuredContent"]}}
    return result
