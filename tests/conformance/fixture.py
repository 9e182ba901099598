"""The tools, resources and prompts that the conformance suite asks for, for the gateway to stand in front of."""

import asyncio
import base64
import json

from aiohttp import web

from ..support.scripted import tool

TEXT = {"type": "string"}
IMAGE = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()}
AUDIO = {"type": "audio", "mimeType": "audio/wav", "data": base64.b64encode(b"RIFF....WAVE").decode()}
RESOURCE = {"type": "resource", "resource": {"uri": "test://note", "mimeType": "text/plain", "text": "A note."}}
SCHEMA_2020_12 = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"$anchor": "addressDef", "type": "object", "properties": {"street": TEXT, "city": TEXT}}},
    "properties": {
        "name": TEXT,
        "address": {"$ref": "#/$defs/address"},
        "contactMethod": TEXT,
        "phone": TEXT,
        "email": TEXT,
    },
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}


def text(words):
    return {"type": "text", "text": words}


CONTENT = {
    "test_simple_text": [text("Some text.")],
    "test_image_content": [IMAGE],
    "test_audio_content": [AUDIO],
    "test_embedded_resource": [RESOURCE],
    "test_multiple_content_types": [text("Three kinds."), IMAGE, RESOURCE],
}


def form(**properties):
    schema = {"type": "object", "properties": properties}
    return {"method": "elicitation/create", "params": {"message": "Please fill this in.", "requestedSchema": schema}}


def titled(*values):
    return [{"const": value, "title": value.title()} for value in values]


YES_OR_NO = {"type": "boolean"}
OPTIONS = TEXT | {"enum": ["option1", "option2", "option3"]}
DEFAULTS = form(
    name=TEXT | {"default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status=TEXT | {"enum": ["active", "inactive", "pending"], "default": "active"},
    verified=YES_OR_NO | {"default": True},
)
ENUMS = form(
    untitledSingle=OPTIONS,
    titledSingle=TEXT | {"oneOf": titled("value1", "value2")},
    legacyEnum=TEXT | {"enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
    untitledMulti={"type": "array", "items": OPTIONS},
    titledMulti={"type": "array", "items": {"anyOf": titled("value1", "value2")}},
)
ROUNDS = {
    "test_elicitation": [{"account": form(username=TEXT, email=TEXT)}],
    "test_elicitation_sep1034_defaults": [{"profile": DEFAULTS}],
    "test_elicitation_sep1330_enums": [{"choices": ENUMS}],
    "test_input_required_result_elicitation": [{"user_name": form(name=TEXT)}],
    "test_input_required_result_request_state": [{"confirm": form(ok=YES_OR_NO)}],
    "test_input_required_result_tampered_state": [{"confirm": form(ok=YES_OR_NO)}],
    "test_input_required_result_multi_round": [{"step1": form(name=TEXT)}, {"step2": form(color=TEXT)}],
    "test_tool_with_task": [{"user_name": form(name=TEXT)}],
    "confirm_delete": [{"confirm": form(confirm=YES_OR_NO)}],
    "multi_input": [{"first": form(name=TEXT), "second": form(confirm=YES_OR_NO)}],
}
"""The questions of each tool that asks."""
SLOW_ROUND = {
    "confirm_delete": 0,
    "multi_input": 0,
    "test_tool_with_task": 1,
    "failing_job": 0,
    "protocol_error_job": 0,
}
"""The suite expects a task from this round on, and the gateway makes one of a call that is slow."""
WRITES = ("slow_compute", "protocol_error_job", "confirm_delete", "multi_input")
TOOLS = [
    *(
        tool(name, readOnlyHint=True)
        for name in (
            *CONTENT,
            *(name for name in ROUNDS if name not in WRITES),
            "greet",
            "test_error_handling",
            "test_streaming_elicitation",
            "test_logging_tool",
            "test_missing_capability",
        )
    ),
    *(tool(name, readOnlyHint=False) for name in WRITES),
    tool("failing_job", readOnlyHint=False) | {"execution": {"taskSupport": "required"}},
    tool("json_schema_2020_12_tool", SCHEMA_2020_12, readOnlyHint=True),
    tool(
        "test_mirrored",
        {"type": "object", "properties": {"region": TEXT | {"x-mcp-header": "Region"}}},
        readOnlyHint=True,
    ),
]


async def answer(seen):
    name, arguments = seen.params["name"], seen.params["arguments"]
    number = int(seen.params.get("requestState", 0))
    await asyncio.sleep(1.5 if SLOW_ROUND.get(name) == number else arguments.get("seconds", 0))
    if number < len(ROUNDS.get(name, ())):
        asked = {"inputRequests": ROUNDS[name][number], "requestState": str(number + 1)}
        return seen.reply({"resultType": "input_required", **asked})
    if name in ROUNDS:
        return seen.reply({"content": [text(json.dumps(seen.params["inputResponses"]))]})
    if name == "test_missing_capability":
        error = {"code": -32021, "message": "It needs sampling.", "data": {"requiredCapabilities": {"sampling": {}}}}
        return web.json_response({"jsonrpc": "2.0", "id": seen.message["id"], "error": error}, status=400)
    if name == "protocol_error_job":
        return seen.error(-32603, "It broke.")
    content = CONTENT.get(name, [text(f"Hello, {arguments.get('name')}!")])
    return seen.reply({"content": content, "isError": name in ("test_error_handling", "failing_job")})


RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "This is the content of the static text resource."},
    "test://static-binary": {"mimeType": "image/png", "blob": IMAGE["data"]},
    "test://template/123/data": {"mimeType": "application/json", "text": '{"id": "123"}'},
}
PROMPTS = {
    "test_simple_prompt": [text("A simple prompt.")],
    "test_prompt_with_arguments": [],
    "test_prompt_with_embedded_resource": [RESOURCE],
    "test_prompt_with_image": [IMAGE],
}


def always(result):
    async def reply(seen):
        return seen.reply(result)

    return reply


async def read(seen):
    uri = seen.params["uri"]
    if uri not in RESOURCES:
        return seen.error(-32602, "Resource not found")
    return seen.reply({"contents": [{"uri": uri, **RESOURCES[uri]}]})


async def get_prompt(seen):
    blocks = [*PROMPTS[seen.params["name"]], *map(text, seen.params["arguments"].values())]
    return seen.reply({"messages": [{"role": "user", "content": block} for block in blocks]})


RELAYED = {
    "resources/list": always({"resources": [{"uri": uri, "name": uri, "description": uri} for uri in RESOURCES]}),
    "resources/templates/list": always(
        {"resourceTemplates": [{"uriTemplate": "test://template/{id}/data", "name": "data"}]}
    ),
    "resources/read": read,
    "prompts/list": always({"prompts": [{"name": name, "description": name} for name in PROMPTS]}),
    "prompts/get": get_prompt,
    "completion/complete": always({"completion": {"values": ["paris", "park"]}}),
}
