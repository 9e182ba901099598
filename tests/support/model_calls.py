"""Calling a tool as a model does: in a turn, in any provider's format, or on `/mcp`."""

import json

from .harness import SELLER

FORMATS = ("openai", "openai-responses", "anthropic")


def tool_call(name, arguments=None, call_id="c", format="openai"):
    arguments = arguments or {}
    if format == "anthropic":
        return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
    function = {"name": name, "arguments": json.dumps(arguments)}
    if format == "openai":
        return {"type": "function", "id": call_id, "function": function}
    return {"type": "function_call", "call_id": call_id, **function}


async def run_turn(gateway, *tool_calls, who=SELLER, format="openai", **fields):
    response = await gateway.send("POST", "turns", who, json={"format": format, "tool_calls": tool_calls, **fields})
    assert response.is_success, response.text
    return response.json()


async def call_on_mcp(gateway, name, arguments=None, who=SELLER):
    headers = who | {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-11-25"}
    params = {"name": name, "arguments": arguments or {}}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    response = await gateway.http.post("/mcp", headers=headers, json=request)
    assert "result" in response.json(), response.text
    return response.json()["result"]
