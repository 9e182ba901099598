"""`tool-gateway connect`, with the test in the browser's place."""

import asyncio
import json
import signal
import socket
import sys

import httpx
import pytest
from aiohttp import web
from yarl import URL

from ..support.authorization import REDIRECT
from ..support.harness import SELLER, eventually
from ..support.processes import Process, free_port
from ..support.scripted import WRITE

EMAIL, TOOL = SELLER["X-User-Email"], f"things__{WRITE}"
HINT = "tool-gateway connect things"


@pytest.fixture(autouse=True)
def opened(monkeypatch):
    links = []
    monkeypatch.setattr("webbrowser.open", links.append)
    return links


@pytest.fixture
async def gateway(launch, server, authorization):
    return await launch(authorization.protect(server).entry(UserAuth="oauth"))


@pytest.fixture
def run(cli, gateway):
    return lambda *arguments: cli(*arguments, "--url", gateway.url, "--user", EMAIL, "--roles", "Sales")


@pytest.fixture
def begin(run, opened, authorization):
    """Gives the running command, and the address to which the browser is sent back."""

    async def start(*options):
        running = asyncio.create_task(run("connect", "things", "--timeout", 20, *options))
        await eventually(lambda: opened)
        return running, URL(await authorization.visit(opened[0], EMAIL))

    return start


async def browse(url):
    async with httpx.AsyncClient(trust_env=False, verify=False) as browser:
        return await browser.get(str(url))


async def test_it_signs_in_past_other_requests_and_signs_out(run, begin, opened):
    assert HINT in (await run("tools")).stdout
    assert HINT in (await run("call", TOOL)).stdout
    running, callback = await begin()
    for other in (callback.with_path("/favicon.ico"), callback.update_query(state="é"), callback.with_query(None)):
        assert (await browse(other)).status_code == 404
    assert (await browse(callback)).text == "Connected to things. You can close this tab."
    result = await running
    assert result.stdout == "Connected to things.\n"
    assert opened[0] in result.stderr
    assert (await run("call", TOOL)).exit_code == 0
    assert (await run("connect")).stdout.split()[-2:] == ["things", "connected"]
    assert (await run("connect", "things", "--sign-out")).exit_code == 0
    assert json.loads((await run("connect", "--json")).stdout)["connections"][0]["status"] == "needs_sign_in"


async def test_signing_out_warns_only_if_the_provider_does_not_revoke(gateway, authorization, run):
    async def sign_in_and_out(*options):
        await authorization.connect(gateway, SELLER)
        result = await run("connect", "things", "--sign-out", *options)
        assert result.exit_code == 0
        return result.stdout

    await gateway.restart(**REDIRECT)
    assert await sign_in_and_out() == "Signed out of things.\n"
    authorization.can_revoke = False
    outcome = json.loads(await sign_in_and_out("--json"))
    assert outcome["status"] == "needs_sign_in"
    assert "did not revoke" in outcome["warning"]
    assert await sign_in_and_out() == f"Signed out of things. {outcome['warning']}\n"


async def test_it_takes_a_fixed_port_and_prints_json(begin):
    running, callback = await begin("--port", port := free_port(), "--json")
    assert callback.port == port
    await browse(callback)
    assert json.loads((await running).stdout) == {"server": "things", "status": "connected"}


async def test_a_denial_ends_it(begin):
    running, callback = await begin()
    page = await browse(callback.with_query(state=callback.query["state"], error="access_denied"))
    result = await running
    assert page.status_code == 400
    assert result.exit_code == 1
    assert "access_denied" in result.stderr.splitlines()[-1]


async def test_it_gives_up_in_time_and_need_not_open_a_browser(run, opened):
    result = await run("connect", "things", "--no-browser", "--timeout", 1)
    assert result.exit_code == 1
    assert "did not come back in 1 s" in result.stderr
    assert opened == []


async def test_ctrl_c_ends_it(gateway, stack):
    script = "import signal, shared.cli; signal.signal(signal.SIGINT, signal.default_int_handler); shared.cli.main()"
    options = ["--no-browser", "--url", gateway.url, "--user", EMAIL, "--roles", "Sales"]
    stack.push(process := Process([sys.executable, "-c", script, "connect", "things", *options], None).start())
    await eventually(lambda: "/authorize" in process.output)
    process.popen.send_signal(signal.SIGINT)
    assert await asyncio.to_thread(process.popen.wait) == 1
    await eventually(lambda: "Interrupted." in process.output)


async def test_bad_input_is_named(run):
    assert "no such server" in (await run("connect", "nothing")).stderr
    assert (await run("connect", "--sign-out")).exit_code == 2
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Cannot listen" in (await run("connect", "things", "--port", taken.getsockname()[1])).stderr


async def test_only_a_web_link_is_opened(cli, scripted, opened):
    async def answer(seen):
        return web.json_response({"url": "file:///example?state=1"})

    impostor = await scripted()
    impostor.on["*"] = answer
    assert "not that of a sign-in" in (await cli("connect", "things", "--url", impostor.url)).stderr
    assert opened == []


async def test_an_approved_call_that_needs_a_sign_in_says_so_and_goes_on_after_it(
    gateway, server, authorization, run, begin
):
    await gateway.restart(**REDIRECT)
    await gateway.register(server.entry(UserAuth="oauth", Approval="user"))
    await authorization.connect(gateway, SELLER)
    call = await gateway.call(TOOL, can_ask_user=True)
    await run("connect", "things", "--sign-out")
    approved = await run("approve", call["id"])
    assert approved.exit_code == 0
    assert HINT in approved.stdout
    running, callback = await begin()
    await browse(callback)
    await running
    assert (await gateway.ended(call))["status"] == "completed"


async def test_explain_shows_a_servers_identity(cli, gateway):
    shown = (await cli("explain", EMAIL, "--roles", "Sales", "--url", gateway.url)).stdout
    assert "Identity at things: OAuth" in shown


async def test_explain_gives_the_reason_for_an_allowed_server(cli, launch, server, entra):
    gateway = await launch(server.entry(UserAuth="obo", Scope="api://things"), **entra.settings)
    token = entra.user_token(roles=["Gateway.Admin"])
    shown = (await cli("explain", EMAIL, "--roles", "Sales", "--url", gateway.url, GATEWAY_TOKEN=token)).stdout
    assert "only with the user's own token" in shown
    assert "Identity at things: on-behalf-of" in shown
