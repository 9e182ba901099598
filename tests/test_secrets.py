"""Marked secrets go in by every door. None may come out, or lie unsealed, whatever fails."""

import json
import logging
import re

import pytest
from aiohttp import web

from shared.functions.routes import ROUTES

from .support import scripted as do
from .support.cosmos import KEY
from .support.entra import bearer
from .support.harness import user
from .support.scripted import IDEMPOTENT, READ, WRITE
from .turns.test_turns import calls

pytestmark = pytest.mark.xdist_group("cosmos")


def quoting(status):
    """A server that repeats all it was sent, in an error."""

    async def answer(seen):
        said = f"{seen.request.raw_path} {[value for value in seen.headers.values() if 'marked' in value]}"
        return seen.error(-32603, said) if status == 200 else web.Response(status=status, text=said)

    return answer


async def test_no_secret_reaches_a_log_an_answer_or_history_or_lies_unsealed(launch, server, cosmos, entra, caplog):
    caplog.set_level(logging.DEBUG)
    for ours in ("httpx", "httpcore"):  # The test's own client.
        caplog.set_level(logging.WARNING, ours)
    caplog.handler.setLevel(logging.DEBUG)
    common = {
        "Url": server.url + "/{{PATH}}?code=marked-query%3D",
        "AuthEnabled": True,
        "Scope": "api://things",
        "AllowedHeaders": "X-Call",
    }
    personal = server.entry(
        Headers={"X-A": "marked-literal", "X-B": "Key {{user.MINE}}", "X-C": "{{TEAM}}"}, Approval="user", **common
    )
    await cosmos.put(server.entry(Name="Shared", Headers={"X-A": "marked-literal", "X-B": "{{ENV}}"}, **common))
    await cosmos.put(
        server.entry(Name="Broken", Header={"X-A": "marked-typo"}, Url="https://me:marked-password@example.com")
    )
    env = {"MCP_VAR_ENV": "marked-env", "MCP_VAR_PATH": "marked-path", "GATEWAY_SECRET_KEY": "marked-sealing-key"}
    gateway = await launch(**cosmos.settings, **entra.settings, **env)
    token = entra.app_token(roles=["Gateway.ActAsUser", "Gateway.Admin"])
    who, heard, reached = user(workspace="w") | bearer(token), [], set()

    async def send(method, path, body=None, headers=who):
        url = path if path.startswith("/") else f"/api/v1/{path}"
        response = await gateway.http.request(method, url, json=body, headers=headers)
        heard.append(f"{response.headers} {response.text}")
        for route in ROUTES:
            if method in route.method and re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", route.path), response.url.path[1:]):
                reached.add(route.handler.__name__)
        return response.json() if response.content else None

    await send("PUT", "admin/servers/things", personal)
    await send("PUT", "admin/servers/things", personal | {"Headers": {"X-A": "marked-bad\n!"}})
    await send("PUT", "variables/MINE", {"value": "marked-user"})
    await send("PUT", "variables/MINE", {"value": "marked-bad\n!"})
    await send("PUT", "variables/TEAM?workspace=w", {"value": "marked-workspace"})
    await send("GET", "tools", headers=bearer("marked-caller"))
    for fault in (do.succeed, *map(quoting, (200, 400, 401, 403, 404, 429, 500)), do.run_and_drop):
        server.on["tools/call"] = fault
        await gateway.restart()  # With its breakers closed.
        call = await send("POST", "calls", {"tool": f"things__{WRITE}", "headers": {"X-Call": "marked-call"}})
        await send("GET", "approvals")
        await send("POST", f"calls/{call['id']}/approval", {"approved": True})
        await send("GET", f"calls/{call['id']}?wait_seconds=30")
        turn = await send(
            "POST", "turns", {"format": "openai", "tool_calls": calls(f"shared__{READ}", f"shared__{IDEMPOTENT}")}
        )
        client = gateway.gateway.engine._connected()
        for state in await client.get_all_orchestration_states():
            heard.append(repr(await client.get_orchestration_history(state.instance_id)))
    assert (
        len(
            {
                secret
                for seen in server.seen
                for secret in re.findall(r"marked-[a-z]+", f"{seen.request.raw_path} {seen.headers}")
            }
        )
        == 8
    )
    server.on["*"] = quoting(404)
    await send("POST", "admin/refresh")
    await send("POST", "admin/probe", personal)
    await send("POST", "admin/explain", {"email": "seller@example.com", "roles": ["Sales"], "workspace": "w"})
    await send(
        "POST", "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": f"shared__{READ}"}}
    )
    for route in ROUTES:
        path = route.path.replace(
            "{id}", turn["id"] if "turns" in route.path else call["id"] if "calls" in route.path else "broken"
        )
        await send(route.method.split()[0], "/" + re.sub(r"\{\w+\}", "MINE", path), {})
    assert reached == {route.handler.__name__ for route in ROUTES}

    stored = [path.read_text() for path in (gateway.folder / "state").rglob("*") if path.is_file()]
    for place, text in {
        "answers and history": json.dumps(heard),
        "logs": caplog.text,
        "store": "".join(stored),
    }.items():
        assert re.findall(rf".{{0,80}}(?:marked-|{KEY}|{token[-40:]}).{{0,20}}", text) == [], place
    assert ("[hidden]" in json.dumps(heard), "ExecutionStarted" in json.dumps(heard), "X-Call" in "".join(stored)) == (
        True,
        True,
        False,
    )
