"""No tool and no result, however odd, makes a client of `/mcp` throw."""

import pytest
from mcp import Client

from ..support import scripted as do
from ..support.harness import SELLER
from ..support.scripted import READ, tool
from ..support.sdk_clients import SDKS, run_client
from .test_mcp import ACCEPT, rpc

TEXT = {"type": "text", "text": "Done."}
FINE = {"content": [TEXT], "structuredContent": {"a": "x"}}


def giving(a, **more):
    return {"outputSchema": {"type": "object", "properties": {"a": a}, **more}}


ODD = {
    "a boolean property": ({"inputSchema": {"type": "object", "properties": {"a": True, "b": False}}}, FINE),
    "PHP's": ({"inputSchema": {"type": "object", "properties": []}, "annotations": []}, FINE | {"_meta": []}),
    "nulls": ({"annotations": {"title": None}, "icons": [{"src": "a:b", "sizes": None}]}, FINE | {"isError": None}),
    "half a character": ({"description": "Cut \ud83d"}, {"content": [{"type": "text", "text": "Cut \ud83d"}]}),
    "a boolean output": (giving(True), FINE),
    "a dangling output": (giving({"$ref": "#/$defs/missing"}), FINE),
    "nullable alone": (giving({"nullable": True}, id="x"), FINE),
    "Python's pattern": (giving({"pattern": r"^(?P<a>x)\_?$"}), FINE),
    "an empty enum": (giving({"anyOf": [{"enum": []}, {}]}), FINE),
    "a loose format": (giving({"type": "string", "format": "date-time"}), FINE),
    "a tuple": (giving({"prefixItems": [{}], "items": False}), FINE | {"structuredContent": {"a": [1]}}),
    "structured is null": ({}, FINE | {"structuredContent": None}),
    "promised and null": (giving({}), FINE | {"structuredContent": None}),
    "promised and only in text": (giving({}), {"content": [{"type": "text", "text": '{"a": "x"}'}]}),
    "not as promised": (giving({"type": "integer"}), FINE),
    "an error not as promised": (giving({"type": "integer"}), FINE | {"isError": True}),
    "content that is text": ({}, {"content": "Done.", "isError": "false"}),
    "blocks": (
        {},
        {"content": [{"type": "hologram"}, {"type": "text"}, 5, {"type": "image", "data": "é", "mimeType": ""}]},
    ),
    "resources": ({}, {"content": [{"type": "resource", "resource": {}}, {"type": "resource_link", "uri": "a:b"}]}),
    "annotations": ({}, {"content": [TEXT | {"annotations": {"priority": 5, "lastModified": "today"}, "_meta": None}]}),
}
NAMES = {odd: f"things__get_{number}" for number, odd in enumerate(ODD)}


@pytest.fixture
async def gateway(scripted, launch):
    async def answer(seen):
        return seen.reply(list(ODD.values())[int(seen.params["name"].removeprefix("get_"))][1])

    server = await scripted([tool(f"get_{number}") | parts for number, (parts, _) in enumerate(ODD.values())])
    server.on["tools/call"] = answer
    return await launch(server.entry(), GATEWAY_DEV_USER="dev@example.com", GATEWAY_DEV_ROLES="Sales")


@pytest.mark.parametrize("sdk", SDKS)
async def test_a_1x_client_reads_every_tool_and_result(gateway, sdk):
    said = await run_client(sdk, f"{gateway.url}/mcp", *NAMES.values())
    results = dict(zip(ODD, said["results"], strict=True))
    for odd in ("a boolean output", "Python's pattern", "a loose format", "promised and only in text"):
        assert results[odd] == {"a": "x"}, odd


async def test_a_2026_client_does_too(gateway):
    async with Client(f"{gateway.url}/mcp") as client:
        assert len((await client.list_tools()).tools) == len(ODD) + 1
        results = {odd: await client.call_tool(name, {}) for odd, name in NAMES.items()}
    assert not results["content that is text"].is_error
    assert results["content that is text"].content[0].text == "Done."


async def test_a_result_that_breaks_its_tools_promise_says_that_the_tool_ran(gateway):
    result = await rpc(gateway, "tools/call", name=NAMES["not as promised"])
    assert result["isError"]
    assert "The tool ran" in result["content"][0]["text"]
    assert '{"a":"x"}' in result["content"][0]["text"]


@pytest.mark.parametrize(
    ("version", "kinds"),
    [("2024-11-05", ["text", "text"]), ("2025-03-26", ["audio", "text"]), ("2025-06-18", ["audio", "resource_link"])],
)
async def test_an_older_client_gets_only_content_that_its_version_has(launch, server, version, kinds):
    audio = {"type": "audio", "data": "AA==", "mimeType": "audio/wav"}
    server.script.append(do.result({"content": [audio, {"type": "resource_link", "uri": "a:b", "name": "b"}]}))
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": READ}}
    headers = ACCEPT | SELLER | {"MCP-Protocol-Version": version}
    response = await (await launch(server.entry())).http.post("/mcp", headers=headers, json=request)
    assert [block["type"] for block in response.json()["result"]["content"]] == kinds


@pytest.mark.parametrize(
    ("effect", "hints"),
    [
        ("write", {"readOnlyHint": False, "idempotentHint": False}),
        ("idempotent", {"readOnlyHint": False, "idempotentHint": True}),
        ("read", {"readOnlyHint": True, "idempotentHint": True}),
    ],
)
async def test_a_rules_effect_and_description_are_what_is_published(scripted, launch, effect, hints):
    server = await scripted([tool(READ, readOnlyHint=effect != "read", idempotentHint=True, title="Thing")])
    rule = {"Effect": effect, "Description": "Ours.", "Examples": ["a private example"]}
    gateway = await launch(server.entry(Tools={READ: rule}))
    listed = (await rpc(gateway, "tools/list"))["tools"][0]
    assert listed["annotations"] == hints | {"title": "Thing"}
    assert listed["description"] == "Ours."
    assert (await gateway.tools(format="anthropic"))[listed["name"]]["description"] == "Ours."
    assert "private" not in str([listed, await gateway.tools(), await gateway.tools(format="anthropic")])
