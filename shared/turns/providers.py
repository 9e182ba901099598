"""What differs between the model APIs: the shape of a definition, of a call, and of the message that answers it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..api.calls import ProviderName
from ..calls.wording import Answer
from ..jsontext import Object

_MAX_AZURE_DESCRIPTION = 1024


@dataclass(frozen=True, slots=True)
class Written:
    """A call as the model wrote it. Nothing about it has been checked."""

    id: Any
    name: Any
    arguments: Any


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Provider:
    define: Callable[[str, str, Object, bool | None], Object]
    """From a name, a description, a schema, and whether that is strict (None if nobody asked)."""
    read: Callable[[Object], Written | None]
    """None for an item that is not a tool call."""
    reply: Callable[[Sequence[tuple[str, Answer]]], list[Object]]
    max_tools: int | None = None
    strict_requires_all: bool = False
    strict_budget: tuple[int, int, int] | None = None
    """In one request: strict tools, their optional parameters, and their unions."""
    has_plain_keys: bool = False
    """Whether a parameter's name must match `[A-Za-z0-9_.-]{1,64}`."""


def _define_chat(name: str, description: str, schema: Object, strict: bool | None) -> Object:
    if len(description) > _MAX_AZURE_DESCRIPTION:  # The rest goes where there is no such limit.
        cut = _MAX_AZURE_DESCRIPTION - 1
        schema = schema | {"description": f"…{description[cut:]} {schema.get('description', '')}".strip()}
        description = description[:cut] + "…"
    flag = {} if strict is None else {"strict": strict}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema, **flag}}


def _read_chat(item: Object) -> Written | None:
    if item.get("type", "function") not in ("function", "custom"):
        return None
    function = item["function"] if isinstance(item.get("function"), dict) else {}
    return Written(item.get("id"), function.get("name"), function.get("arguments"))


def _reply_chat(answers: Sequence[tuple[str, Answer]]) -> list[Object]:
    """A tool message takes only text. An image sent as the user's message would speak with the user's authority."""
    return [{"role": "tool", "tool_call_id": call_id, "content": answer.as_text()} for call_id, answer in answers]


def _define_responses(name: str, description: str, schema: Object, strict: bool | None) -> Object:
    # Left out, `strict` would be on.
    return {"type": "function", "name": name, "description": description, "parameters": schema, "strict": bool(strict)}


def _read_responses(item: Object) -> Written | None:
    is_call = item.get("type", "function_call") == "function_call"
    return Written(item.get("call_id"), item.get("name"), item.get("arguments")) if is_call else None


def _reply_responses(answers: Sequence[tuple[str, Answer]]) -> list[Object]:
    def output(answer: Answer) -> str | list[Object]:
        images = [{"type": "input_image", "image_url": f"data:{kind};base64,{data}"} for kind, data in answer.images]
        return [{"type": "input_text", "text": answer.text}, *images] if images else answer.text

    return [
        {"type": "function_call_output", "call_id": call_id, "output": output(answer)} for call_id, answer in answers
    ]


def _define_anthropic(name: str, description: str, schema: Object, strict: bool | None) -> Object:
    return {"name": name, "description": description, "input_schema": schema, **({"strict": True} if strict else {})}


def _read_anthropic(item: Object) -> Written | None:
    is_call = item.get("type", "tool_use") == "tool_use"
    return Written(item.get("id"), item.get("name"), item.get("input")) if is_call else None


def _reply_anthropic(answers: Sequence[tuple[str, Answer]]) -> list[Object]:
    def result(call_id: str, answer: Answer) -> Object:
        images = [
            {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}
            for kind, data in answer.images
        ]
        content = [{"type": "text", "text": answer.text}, *images]
        return {"type": "tool_result", "tool_use_id": call_id, "content": content, "is_error": answer.is_error}

    return [{"role": "user", "content": [result(*each) for each in answers]}] if answers else []


PROVIDERS: dict[ProviderName, Provider] = {
    "openai": Provider(
        define=_define_chat, read=_read_chat, reply=_reply_chat, max_tools=128, strict_requires_all=True
    ),
    "openai-responses": Provider(
        define=_define_responses, read=_read_responses, reply=_reply_responses, max_tools=128, strict_requires_all=True
    ),
    "anthropic": Provider(
        define=_define_anthropic,
        read=_read_anthropic,
        reply=_reply_anthropic,
        strict_budget=(20, 24, 16),
        has_plain_keys=True,
    ),
}
