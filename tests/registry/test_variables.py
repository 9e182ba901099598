"""Workspaces, variables, a call's own headers, and servers that are listed per user."""

import pytest

from ..support import scripted as do
from ..support.harness import ADMIN, COLLEAGUE, SELLER, user
from ..support.scripted import READ, WRITE, tool


async def put(gateway, name, value, who=SELLER, **query):
    return (await gateway.send("PUT", f"variables/{name}", who, json={"value": value}, params=query)).status_code


async def key_sent(gateway, server, who=SELLER, name=READ, **fields):
    await gateway.call(name, who=who, **fields)
    return server.runs[-1].headers["X-Key"]


async def test_outside_its_workspaces_a_server_does_not_exist(launch, server):
    gateway = await launch(server.entry(Workspaces=["w1"]))
    for who, status in ((user(workspace="w1"), 200), (user(workspace="w2"), 404), (SELLER, 404)):
        assert (await gateway.post_call(READ, who=who)).status_code == status
        assert bool((await gateway.get("servers", who))["servers"]) == (status == 200)


async def test_a_workspaces_value_comes_before_the_environments(launch, server):
    entry = server.entry(Url="http://127.0.0.1:{{PORT}}/mcp", Headers={"X-Key": "Key {{ key }}"})
    gateway = await launch(entry, MCP_VAR_KEY="everyone's", MCP_VAR_PORT=server.port)
    assert await put(gateway, "KEY", "mine", workspace="w1") == 403
    assert [await put(gateway, name, "{{PORT}} é", ADMIN, workspace="w1") for name in ("KEY", "PORT")] == [204, 204]
    assert await put(gateway, "KEY", "a user's value is not a workspace's") == 204
    for name in (READ, WRITE):
        assert await key_sent(gateway, server, user(workspace="w1"), name) == "Key {{PORT}} %C3%A9"
        assert await key_sent(gateway, server, user(workspace="w2"), name) == "Key everyone's"


async def test_a_users_variable_is_named_when_missing_and_is_theirs_alone(launch, server):
    gateway = await launch(server.entry(Headers={"X-Key": "{{user.KEY}}"}))
    assert "user.KEY" in (await gateway.unavailable())["things"]
    assert server.seen == []
    await put(gateway, "key", "mine")
    assert (await key_sent(gateway, server), await gateway.get("variables")) == ("mine", {"names": ["KEY"]})
    for who in (COLLEAGUE, user(workspace="w1")):
        assert "user.KEY" in (await gateway.post_call(f"things__{READ}", who=who)).json()["detail"]
    assert (await gateway.send("DELETE", "variables/KEY")).status_code == 204
    assert await gateway.tools() == {}


async def test_bad_variables_are_refused(gateway):
    for name, value in (("1A", "v"), ("a.b", "v"), ("A", "a\r\nb"), ("A", "x" * 8001), ("A", 5), ("A", "")):
        assert await put(gateway, name, value) == 400


async def test_keys_rotate(launch, server):
    gateway = await launch(server.entry(Headers={"X-Key": "{{user.KEY}}"}), GATEWAY_SECRET_KEY="old")
    await put(gateway, "KEY", "mine")
    await gateway.restart(GATEWAY_SECRET_KEY="new,old")
    assert await key_sent(gateway, server) == "mine"
    await gateway.gateway.variables.reseal()
    assert await key_sent(await gateway.restart(GATEWAY_SECRET_KEY="new"), server) == "mine"
    assert "user.KEY" in (await (await gateway.restart(GATEWAY_SECRET_KEY="lost")).unavailable())["things"]


async def test_a_sealed_value_cannot_be_moved_to_another_user(launch, server):
    gateway = await launch(server.entry(Headers={"X-Key": "{{user.KEY}}"}))
    folder = gateway.folder / "state/store/variables"
    await put(gateway, "KEY", "mine")
    (mine,) = folder.iterdir()
    await put(gateway, "KEY", "theirs", COLLEAGUE)
    next(path for path in folder.iterdir() if path != mine).write_bytes(mine.read_bytes())
    assert await gateway.tools(COLLEAGUE) == {}


@pytest.mark.parametrize("name", [READ, WRITE])
async def test_a_call_adds_or_overrides_only_the_allowed_headers(launch, server, name):
    gateway = await launch(
        server.entry(Headers={"X-Key": "the entry's"}, AllowedHeaders="*"),
        server.entry(Name="B", AllowedHeaders="x-a-*"),
    )
    assert await key_sent(gateway, server, name=f"things__{name}", headers={"x-key": "the call's"}) == "the call's"
    assert await key_sent(gateway, server, name=f"things__{name}") == "the entry's"
    refused = [
        {header: "v"}
        for header in ("X-User-Email", "x_user_email", "Authorization", "Cookie", "Mcp-Session-Id", "Host", "a b")
    ]
    for headers in (*refused, {"X-Key": "a\nb"}):
        assert (await gateway.post_call(f"things__{name}", headers=headers)).status_code == 400, headers
    assert [(await gateway.post_call(f"b__{name}", headers={each: "v"})).status_code for each in ("X-A-1", "X-B")] == [
        200,
        400,
    ]


async def test_a_per_user_server_is_listed_as_each_user_and_stays_out_of_the_snapshot(launch, server):
    async def by_region(seen):
        return seen.reply({"tools": [tool(f"create_in_{seen.headers['X-User-Region']}")]})

    server.on["tools/list"] = by_region
    gateway = await launch(server.entry(PerUserTools=True))
    for region in ("east", "west", "east"):
        assert list(await gateway.tools(user(region=region))) == [f"things__create_in_{region}"]
    assert (await gateway.call("create_in_east", who=user(region="east")))["status"] == "completed"
    assert (await gateway.post_call("create_in_east", who=user(region="west"))).status_code == 404
    assert len(server.requests("tools/list")) == 2
    await gateway.refresh()
    assert b"create_in" not in (gateway.folder / "state/store/snapshot/current").read_bytes()


async def test_a_hanging_per_user_server_is_not_asked_about_another_servers_call(launch, server, scripted):
    personal = await scripted(name="Personal")
    personal.on["*"] = do.hang
    gateway = await launch(server.entry(PerUserTools=True), personal.entry(PerUserTools=True))
    assert (await gateway.call(f"things__{WRITE}"))["status"] == "completed"
    assert personal.seen == []


async def test_a_bare_write_does_not_pass_to_another_per_user_server_in_an_outage(launch, server, scripted):
    other = await scripted(name="Other")
    gateway = await launch(server.entry(PerUserTools=True), other.entry(PerUserTools=True), MCP_TOOL_NAMES="bare")
    await server.stop()
    assert ((await gateway.post_call(WRITE)).status_code, other.runs) == (503, [])
    assert (await gateway.call(WRITE, server="other"))["status"] == "completed"
