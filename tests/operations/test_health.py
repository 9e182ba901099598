"""A server's health, as its callers meet it."""

import asyncio
import json

import pytest
from aiohttp import web

from ..conformance.fixture import RELAYED
from ..support import scripted as do
from ..support.harness import ADMIN, COLLEAGUE, SELLER, eventually
from ..support.scripted import READ, WRITE

NO_TIMER = {"roles": ["http", "durable", "backend"]}


@pytest.fixture(autouse=True)
def quick_sharing(monkeypatch):
    monkeypatch.setattr("shared.catalog.health.SHARE_SECONDS", 0.05)
    monkeypatch.setattr("shared.catalog.health._FRESH_SECONDS", 0)


@pytest.fixture
def quick_looks(monkeypatch):
    monkeypatch.setattr("shared.catalog.lookout.LOOK_SECONDS", 0.05)


async def row(gateway):
    return (await gateway.get("admin/servers", ADMIN))["servers"][0]


async def becomes(gateway, status):
    async def has_it():
        found = await row(gateway)
        return found["status"] == status and found

    return await eventually(has_it)


async def test_failing_calls_show_on_another_instance_until_one_succeeds_there(launch, server, cli, tmp_path):
    first, second = await launch(server.entry()), await launch()
    server.on["tools/call"] = do.status(503, "marked words")
    await first.call(WRITE)
    found = await becomes(second, "unavailable")
    assert (found["error"], found["tool_count"]) == ("its last call failed (HTTP 503)", 4)
    check = (await second.get("admin/doctor", ADMIN))["checks"][-1]
    assert (check["ok"], check["fix"]) == (False, found["fix"])
    assert found["unavailable_since"] in check["detail"]
    assert found["unavailable_since"] in (await cli("status", "--url", second.url)).stdout
    assert (await second.get("servers"))["servers"][0]["status"] == "unavailable"
    assert await eventually(second.unavailable) == {"things": found["error"]}
    assert len(await second.tools()) == 4
    kept = b"".join(each.read_bytes() for each in tmp_path.glob("state/store/health/*") if each.is_file())
    assert b"HTTP 503" in kept
    assert b"marked" not in kept
    await second.call(WRITE, {"again": True})
    assert (await row(second))["unavailable_since"] == found["unavailable_since"]
    del server.on["tools/call"]
    await second.call(READ)
    assert (await becomes(first, "ok"))["unavailable_since"] is None
    assert await first.unavailable() == {}


async def test_a_killed_server_is_unavailable_at_its_first_call_and_ok_once_it_is_listed(launch, server):
    first, second = await launch(server.entry()), await launch()
    await first.tools()
    await second.tools()
    await server.stop()
    await first.call(READ, wait_seconds=0.5)
    assert "Start the server" in (await becomes(second, "unavailable"))["fix"]
    await server.start()
    await second.refresh()
    await becomes(second, "ok")


@pytest.mark.parametrize(("path", "who"), [("admin/servers", ADMIN), ("admin/overview", ADMIN), ("servers", SELLER)])
async def test_whoever_looks_sees_a_server_that_nobody_calls_go_and_return(launch, server, quick_looks, path, who):
    async def is_unavailable():
        return any(each["status"] == "unavailable" for each in (await gateway.get(path, who))["servers"])

    async def is_back():
        return not await is_unavailable()

    gateway = await launch(server.entry(), parts=NO_TIMER)
    await gateway.tools()
    await server.stop()
    await eventually(is_unavailable, 10)
    assert "things" in await gateway.unavailable()
    assert "things" in await (await launch(parts=NO_TIMER)).unavailable()
    await server.start()
    await eventually(is_back, 10)
    assert (len(await gateway.tools()), await gateway.unavailable()) == (4, {})


async def test_what_the_doctor_finds_is_told_to_callers(launch, server, quick_looks):
    async def is_told():
        assert not (await gateway.get("admin/doctor", ADMIN))["checks"][-1]["ok"]
        return await gateway.unavailable()

    gateway = await launch(server.entry(), parts=NO_TIMER)
    await gateway.tools()
    await server.stop()
    assert "things" in await eventually(is_told, 10)


async def test_a_look_ends_an_outage_that_another_instances_calls_met(launch, server):
    first, second = await launch(server.entry(MaxAttempts=1), parts=NO_TIMER), await launch(parts=NO_TIMER)
    await first.tools()
    await second.tools()

    async def fail_and_recover():
        await server.stop()
        await first.call(READ)
        since = (await becomes(second, "unavailable"))["unavailable_since"]
        await server.start()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("shared.catalog.lookout.LOOK_SECONDS", 0.05)
            await becomes(second, "ok")
        await becomes(first, "ok")
        return since

    assert await fail_and_recover() < await fail_and_recover()


async def test_many_readers_cause_one_listing_and_a_hanging_server_holds_up_no_news(launch, scripted, monkeypatch):
    async def statuses():
        return {each["id"]: each["status"] for each in (await gateway.get("admin/servers", ADMIN))["servers"]}

    async def has_news():
        return await statuses() == {"hanging": "ok", "killed": "unavailable", "sound": "ok"}

    servers = hanging, killed, sound = [await scripted(name=name) for name in ("hanging", "killed", "sound")]
    gateway = await launch(*(each.entry() for each in servers), parts=NO_TIMER)
    await gateway.tools()
    hanging.on["tools/list"] = do.hang
    await killed.stop()
    await asyncio.gather(*(statuses() for _ in range(20)))
    assert len(sound.requests("tools/list")) == 1
    monkeypatch.setattr("shared.catalog.lookout.LOOK_SECONDS", 0)
    await gateway.call(f"sound__{READ}")
    await gateway.tools()
    assert len(sound.requests("tools/list")) == 1
    await asyncio.gather(*(eventually(has_news) for _ in range(20)))
    assert (len(hanging.requests("tools/list")), hanging.abandoned) == (2, 0)


async def test_a_look_does_not_bring_back_a_server_that_was_removed_meanwhile(launch, server, quick_looks):
    async def fail_when_told(_):
        await told.wait()
        return web.Response(status=503)

    async def is_being_listed():
        await row(looker)
        return len(server.requests("tools/list")) > 1

    looker, told = await launch(server.entry(), parts=NO_TIMER), asyncio.Event()
    await looker.tools()
    server.on["tools/list"] = fail_when_told
    await eventually(is_being_listed)
    await (await launch(parts=NO_TIMER)).register()
    told.set()
    await eventually(lambda: not looker.gateway.snapshots.index.servers)
    assert await (await launch(parts=NO_TIMER)).tools() == {}


async def test_a_server_that_is_listed_for_each_user_is_back_once_it_is_listed_for_one(launch, server):
    gateway = await launch(server.entry(PerUserTools=True))
    await gateway.tools()
    await server.stop()
    await gateway.call(READ, wait_seconds=0.5)
    await becomes(gateway, "unavailable")
    await server.start()
    await gateway.tools(COLLEAGUE)
    assert (await row(gateway))["status"] == "per_user"


async def test_a_request_for_a_prompt_says_only_whether_its_server_can_be_reached(launch, server):
    async def status_after_a_request():
        await gateway.send("GET", "prompts")
        return (await row(gateway))["status"]

    server.on |= RELAYED
    gateway = await launch(server.entry(McpRelay="prompts"))
    await gateway.tools()
    await server.stop()
    assert await status_after_a_request() == "unavailable"
    await server.start()
    assert await status_after_a_request() == "ok"
    server.on["prompts/list"] = do.status(503)
    assert await status_after_a_request() == "ok"
    server.on |= RELAYED | {"tools/call": do.status(503)}
    await gateway.call(WRITE)
    assert await status_after_a_request() == "unavailable"


async def test_listing_tools_again_and_again_reads_health_once(launch, server, store, monkeypatch):
    monkeypatch.setattr("shared.catalog.health.SHARE_SECONDS", 60)
    gateway = await launch(server.entry(), parts=NO_TIMER | {"store": store})
    await asyncio.gather(*(gateway.tools() for _ in range(10)))
    await gateway.tools()
    assert store.health_reads == 1


async def test_a_failing_listing_keeps_the_time_at_which_it_first_failed(gateway, server):
    await server.stop()
    await gateway.refresh()
    await gateway.gateway.health.note_listings(gateway.gateway.snapshots.index)
    since = (await row(gateway))["unavailable_since"]
    await gateway.refresh()
    assert since
    assert (await row(gateway))["unavailable_since"] == since


async def test_errors_of_a_tool_never_count_and_those_of_a_server_count_from_the_third(gateway, server):
    server.script.extend([do.result({"content": [], "isError": True})] * 3 + [do.status(500)] * 3)
    seen = []
    for number in range(6):
        await gateway.call(WRITE, {"number": number})
        seen.append((await row(gateway))["status"])
    assert seen == ["ok"] * 5 + ["unavailable"]


async def test_one_users_trouble_is_not_the_servers_and_a_sign_in_is_no_outage(launch, server, authorization):
    redirect = "https://example.com/{issuer_hash}/callback"
    gateway = await launch(authorization.protect(server).entry(UserAuth="oauth"), GATEWAY_OAUTH_REDIRECT_URI=redirect)
    assert (await gateway.get("servers"))["servers"][0]["status"] == "needs_sign_in"
    for who in (SELLER, COLLEAGUE):
        await authorization.connect(gateway, who)
    server.on["tools/call"] = do.status(503)
    for number in range(3):
        await gateway.call(f"things__{WRITE}", {"number": number})
    assert (await row(gateway))["status"] == "per_user"
    await gateway.call(f"things__{WRITE}", who=COLLEAGUE)
    assert (await row(gateway))["status"] == "unavailable"


async def test_healthy_calls_write_nothing_of_health(launch, server, store):
    written = []

    async def note(key, _):
        written.append(key)

    store.before_put = note
    gateway = await launch(server.entry(), parts={"store": store})
    await gateway.call(READ)
    await gateway.gateway.health.share()
    assert "health/" not in json.dumps(written)


async def test_a_refresh_on_request_waits_as_long_as_the_timer_does(gateway, server, monkeypatch):
    async def slowly(_):
        await asyncio.sleep(1.3)

    await gateway.tools()
    monkeypatch.setattr("shared.catalog.refresh.REQUEST_TIMEOUT_SECONDS", 1)
    server.on["tools/list"] = slowly
    assert (await gateway.send("POST", "admin/refresh", ADMIN)).json()["problems"] == []


@pytest.mark.parametrize("answer", [do.status(500, "marked words"), do.rpc_error(-32603, "marked words")])
async def test_only_an_admin_is_told_what_a_server_said_when_the_gateway_listed_it(launch, server, answer):
    server.on["tools/list"] = answer
    gateway = await launch(server.entry())
    told = [await gateway.get("servers"), await gateway.get("tools"), (await gateway.post_call(f"things__{READ}")).text]
    assert ["the server answered" in str(each) and "marked" not in str(each) for each in told] == [True] * 3
    assert "marked words" in (await row(gateway))["error"]


async def test_the_doctor_calls_a_server_that_cannot_be_listed_unavailable_too(gateway, server):
    await server.stop()
    assert (await gateway.get("admin/doctor", ADMIN))["checks"][-1]["detail"].startswith("unavailable: ")


async def test_a_recovery_is_shared_without_waiting_for_the_next_turn(launch, server, monkeypatch):
    monkeypatch.setattr("shared.catalog.health.SHARE_SECONDS", 600)
    first, second = await launch(server.entry()), await launch()
    server.script.append(do.status(503))
    await first.call(WRITE)
    await first.gateway.health.share()
    await becomes(second, "unavailable")
    await first.call(READ)
    await becomes(second, "ok")
