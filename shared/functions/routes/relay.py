"""The resources and prompts of the servers that have `McpRelay`."""

from ...api.relay import (
    Completion,
    CompletionRequest,
    Prompt,
    PromptList,
    PromptRequest,
    ResourceContents,
    ResourceList,
    ResourceRequest,
)
from ...relay import PROMPTS, RESOURCES, TEMPLATES
from ..http import Request, route


@route("GET", "api/v1/resources", {200: ResourceList})
async def list_resources(request: Request) -> ResourceList:
    """The resources and templates that the caller may read."""
    items, unavailable = await request.gateway.relay.lists(request.caller, RESOURCES, TEMPLATES)
    return ResourceList(items[RESOURCES], items[TEMPLATES], unavailable)


@route("POST", "api/v1/resources/read", {200: ResourceContents})
async def read_resource(request: Request, body: ResourceRequest) -> ResourceContents:
    """Read a resource, whether or not it is listed."""
    return await request.gateway.relay.read(request.caller, body)


@route("GET", "api/v1/prompts", {200: PromptList})
async def list_prompts(request: Request) -> PromptList:
    """The prompts that the caller may get."""
    items, unavailable = await request.gateway.relay.lists(request.caller, PROMPTS)
    return PromptList(items[PROMPTS], unavailable)


@route("POST", "api/v1/prompts/get", {200: Prompt})
async def get_prompt(request: Request, body: PromptRequest) -> Prompt:
    """A prompt's messages, for these arguments."""
    return await request.gateway.relay.prompt(request.caller, body)


@route("POST", "api/v1/completions", {200: Completion})
async def complete_argument(request: Request, body: CompletionRequest) -> Completion:
    """A server's suggestions for an argument of a prompt or a template."""
    found = await request.gateway.relay.complete(request.caller, body.model_dump())
    return Completion(found["values"], found.get("hasMore", False), found.get("total"))
