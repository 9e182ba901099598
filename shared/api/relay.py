"""Resources and prompts. Their items are as MCP defines them, with public URIs and names."""

from dataclasses import dataclass
from typing import Any

from pydantic import Field

from .calls import Conversation
from .discovery import Unavailable
from .limits import MAX_URI_CHARS
from .requests import Body


class ResourceRequest(Body):
    uri: str = Field(min_length=1, max_length=MAX_URI_CHARS)
    conversation: Conversation | None = None


class PromptRequest(Body):
    name: str = Field(min_length=1, max_length=MAX_URI_CHARS)
    arguments: dict[str, str] | None = None
    conversation: Conversation | None = None


@dataclass(frozen=True, slots=True)
class ResourceList:
    resources: list[dict[str, Any]]
    templates: list[dict[str, Any]]
    unavailable: list[Unavailable]


@dataclass(frozen=True, slots=True)
class ResourceContents:
    contents: list[dict[str, Any]]


@dataclass(frozen=True, slots=True)
class PromptList:
    prompts: list[dict[str, Any]]
    unavailable: list[Unavailable]


@dataclass(frozen=True, slots=True)
class Prompt:
    description: str | None
    messages: list[dict[str, Any]]
