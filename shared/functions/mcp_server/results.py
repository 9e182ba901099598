"""A call as an MCP result."""

from ...api.calls import Call
from ...calls.wording import explain_failure, explain_wait
from ...jsontext import Object

_TWIN_NOTE = (
    "[This is the result of the same call, which had just completed. The tool did not run again. "
    "If it is really wanted twice, wait a minute and call it again.]"
)


def with_twin_note(result: Object) -> Object:
    content = result["content"] if isinstance(result["content"], list) else []
    return result | {"content": [*content, {"type": "text", "text": _TWIN_NOTE}]}


def error_result(text: str) -> Object:
    return {"content": [{"type": "text", "text": text}], "isError": True}


def result_of(call: Call, *, modern: bool) -> Object:
    """The server's own, whole, but for what a client of that protocol version could not read."""
    if call.result is None:
        # A call that has not ended is an error too: clients refuse any other result that lacks the tool's output.
        return error_result(explain_failure(call.error) if call.error else explain_wait(call))
    result: Object = {"content": []} | {key: value for key, value in call.result.items() if key != "resultType"}
    if not modern and not isinstance(result.get("structuredContent", {}), dict | None):
        return result | {"structuredContent": {"result": result["structuredContent"]}}
    return result
