"""The demo's HR server tells a salary only to the user whom the gateway has signed for."""

import asyncio
import sys
import time
from concurrent.futures import Future

import httpx
import jwt
import pytest
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm

from shared.local import demo
from shared.local.demo.sample import CHIEF, ENGINEER, SALARIES
from shared.upstream.protocol import MODERN_META, MODERN_VERSION

from ..support.harness import eventually, user
from ..support.processes import Process, in_thread

PAY = "get_my_compensation"
KEY, OTHER_KEY = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))


async def start_keys(scripted, gate=None):
    """Stands in for a gateway that publishes KEY."""

    async def publish(_):
        if gate:
            await gate.wait()
        return web.json_response({"keys": [ECAlgorithm.to_jwk(KEY.public_key(), as_dict=True) | {"kid": "k"}]})

    keys = await scripted()
    keys.on["GET"] = publish
    return keys


async def start_hr(stack, keys):
    gateway = keys.url.removesuffix("/mcp")
    command = [sys.executable, "-m", "shared", "demo", "--port", "0", "--gateway", gateway]
    return f"{(await in_thread(stack, Process(command, r'Demo servers: (.+)\n'))).url}/hr/mcp"


def signed(url, key=KEY, **changes):
    claims = {"iss": "tool-gateway", "aud": url, "exp": time.time() + 60, "email": ENGINEER} | changes
    token = jwt.encode({name: value for name, value in claims.items() if value}, key, "ES256", {"kid": "k"})
    return {"X-Gateway-Identity": token}


async def call(url, headers, tool=PAY):
    routing = {"MCP-Protocol-Version": MODERN_VERSION, "Mcp-Method": "tools/call", "Mcp-Name": tool}
    routing |= {"Accept": "application/json, text/event-stream", "X-User-Email": CHIEF}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "_meta": MODERN_META}}
    async with httpx.AsyncClient(trust_env=False) as http:
        return (await http.post(url, json=body, headers=routing | headers)).json()["result"]


async def test_it_believes_a_good_token_and_nothing_else(stack, scripted):
    url = await start_hr(stack, await start_keys(scripted))
    assert (await call(url, signed(url)))["structuredContent"]["salary"] == SALARIES[ENGINEER]
    alias = url.replace("127.0.0.1", "localhost")
    refused = {
        "no token": {},
        "not a token": {"X-Gateway-Identity": "nonsense"},
        "another key": signed(url, OTHER_KEY),
        "another issuer": signed(url, iss="other"),
        "another server's": signed(url.replace("/hr/", "/sfdc/")),
        "an audience that only Host bears out": signed(alias) | {"Host": alias.split("/")[2]},
        "expired": signed(url, exp=time.time() - 60),
        "endless": signed(url, exp=None),
        "the gateway's own": signed(url, email=None),
    }
    for case, headers in refused.items():
        result = await call(url, headers)
        assert result["isError"], case
        assert "X-Gateway-Identity" in result["content"][0]["text"], case


async def test_other_calls_go_on_while_it_waits_for_the_keys(stack, scripted):
    keys = await start_keys(scripted, gate := asyncio.Event())
    url = await start_hr(stack, keys)
    waiting = asyncio.create_task(call(url, signed(url)))
    await eventually(lambda: keys.seen)
    assert not (await call(url, {}, "get_reporting_line")).get("isError")
    assert not waiting.done()
    gate.set()
    assert (await waiting)["structuredContent"]["email"] == ENGINEER


@pytest.mark.parametrize("is_signed", [True, False])
async def test_only_the_tool_for_pay_needs_the_entrys_flag(stack, launch, is_signed):
    gateway_url = Future()
    entries = demo.entries(stack.enter_context(demo.in_background(gateway_url)))
    gateway = await launch(entries[1] | {"SignedIdentity": is_signed})
    gateway_url.set_result(gateway.url)
    who = user(ENGINEER, roles="HR")
    assert not (await gateway.call("get_reporting_line", who=who))["result"].get("isError")
    said = (await gateway.call(PAY, who=who))["result"]["content"][0]["text"]
    assert (str(SALARIES[ENGINEER]) if is_signed else "Set SignedIdentity") in said


async def test_the_demo_refuses_a_gateway_that_is_not_an_address(cli):
    assert (await cli("demo", "--port", "0", "--gateway", "7071")).exit_code == 2
