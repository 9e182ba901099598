import json

import pytest

from shared.functions.routes import mcp

from ..support import scripted as do
from ..support.scripted import READ, WRITE


@pytest.fixture
def smoke(cli, entra):
    async def run(gateway, tool=READ, *more):
        result = await cli(
            "smoke", "--url", gateway.url, "--tool", tool, "--json", *more, GATEWAY_TOKEN=entra.user_token()
        )
        checks = json.loads(result.stdout)["checks"]
        assert result.exit_code == (0 if checks[-1]["ok"] else 1)
        return "passed" if checks[-1]["ok"] else checks[-1]["name"]

    return run


async def test_it_passes_against_a_sound_gateway(launch, server, entra, smoke):
    assert await smoke(await launch(server.entry(), **entra.settings)) == "passed"
    assert len(server.runs) == 2


async def test_it_names_the_step_that_is_broken(launch, server, entra, smoke):
    assert await smoke(await launch(server.entry())) == "refusal"
    gateway = await launch(parts={"roles": ["http", "backend"]}, **entra.settings)
    assert await smoke(gateway, WRITE) == "listing"
    server.script.append(do.status(403))
    assert await smoke(gateway) == "inline call"
    assert await smoke(gateway, READ, "--wait", "0.2") == "durable call"
    await gateway.stop()
    assert await smoke(gateway) == "health"
    assert [run.params["name"] for run in server.runs] == [READ]


async def test_it_fails_if_mcp_does_not_know_the_gateways_name(launch, server, entra, smoke, monkeypatch):
    monkeypatch.setattr(mcp, "own_hosts", lambda settings: ["tools.example.com"])
    assert await smoke(await launch(server.entry(), **entra.settings)) == "mcp"
