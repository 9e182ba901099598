import asyncio

import pytest

from ..support.harness import ADMIN, COLLEAGUE, SELLER, user
from ..support.scripted import READ, WRITE


async def test_no_session_cookie_or_header_crosses_between_users(scripted, launch):
    server = await scripted(legacy=True)
    gateway = await launch(server.entry())
    users = [user(f"user{n}@example.com", region=f"r{n}") for n in range(5)]
    users.append(users[0] | {"X-Workspace-Id": "other"})
    work = [(n, who, tool) for n, who in enumerate(users) for tool in (READ, READ, WRITE)]
    calls = await asyncio.gather(*(gateway.call(tool, {"n": n}, who) for n, who, tool in work))
    for (n, who, _), call in zip(work, calls, strict=True):
        assert call["result"]["structuredContent"] == {"arguments": {"n": n}, "user": who["X-User-Email"]}
    for run in server.runs:
        session, who = run.headers["Mcp-Session-Id"], users[run.params["arguments"]["n"]]
        assert (server.sessions[session], run.headers["X-User-Region"]) == (who["X-User-Email"], who["X-User-Region"])
        assert run.headers["Cookie"] == f"affinity={session}"
    assert len({run.headers["Mcp-Session-Id"] for run in server.runs}) == len(users)


@pytest.mark.parametrize("tool", [READ, WRITE])
async def test_a_server_gets_nothing_of_the_callers_but_who_and_which_request(gateway, server, tool):
    extra = {"Authorization": "Bearer mine", "Cookie": "mine=1", "X-Other": "mine", "X-Request-Id": "r-1"}
    await gateway.call(tool, who=user(region="EMEA", workspace="w1", key="mine") | extra)
    headers = server.runs[0].headers
    assert {name.title(): value for name, value in headers.items() if name.startswith("X-")} == {
        "X-User-Email": "seller@example.com",
        "X-User-Region": "EMEA",
        "X-Request-Id": "r-1",
    }
    assert "mine" not in str(headers)


async def test_a_shared_list_is_fetched_as_no_user(launch, server):
    gateway = await launch(server.entry(), parts={"roles": ["http"]})
    await gateway.tools()
    assert [name for seen in server.seen for name in seen.headers if name.startswith("X-")] == []
    assert server.requests("tools/list")


@pytest.mark.parametrize("region", ["Z%C3%BCrich", "Zürich".encode()])
async def test_text_that_is_not_ascii_travels_percent_encoded(gateway, server, region):
    await gateway.call(READ, who=user(region=region))
    assert server.runs[0].headers["X-User-Region"] == "Z%C3%BCrich"


@pytest.mark.parametrize("value", ["a%0D%0AX-Admin: 1", "a%0Ab", "%FF", b"\xff", "x" * 400])
@pytest.mark.parametrize("header", ["X-User-Region", "X-User-Email", "X-Workspace-Id"])
async def test_a_header_that_is_not_one_line_of_text_is_refused(gateway, server, header, value):
    response = await gateway.post_call(READ, who=SELLER | {header: value})
    assert (response.status_code, header in response.json()["detail"], server.runs) == (400, True, [])


async def test_a_call_is_for_its_owner_and_admins(gateway):
    path = f"calls/{(await gateway.call(WRITE))['id']}"
    readers = [user("SELLER@example.com"), ADMIN, COLLEAGUE, user(workspace="other")]
    assert [(await gateway.send("GET", path, who)).status_code for who in readers] == [200, 200, 404, 404]
    assert (await gateway.send("GET", path, COLLEAGUE)).json() == (
        await gateway.send("GET", f"calls/{'0' * 32}")
    ).json()


@pytest.mark.parametrize("foreign", [{"Origin": "https://example.com"}, {"Origin": "null"}, {"Host": "example.com"}])
async def test_a_web_page_cannot_use_a_gateway_that_trusts_headers(gateway, server, foreign):
    assert (await gateway.post_call(WRITE, who=SELLER | foreign)).status_code == 403


async def test_the_dev_user_stands_in_only_where_one_is_set(gateway, launch):
    assert (await gateway.post_call(READ, who={})).status_code == 401
    other = await launch(GATEWAY_DEV_USER="dev@example.com", GATEWAY_DEV_ROLES="Sales")
    assert (await other.call(READ, who={}))["result"]["structuredContent"]["user"] == "dev@example.com"
    assert await other.tools({"X-User-Email": "seller@example.com"}) == {}
