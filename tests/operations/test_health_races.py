"""Health and looks, where instances, the store and the registry do not move in step."""

import asyncio
import json

import pytest

from shared.store import StoreError

from ..support import scripted as do
from ..support.harness import COLLEAGUE, SELLER
from ..support.scripted import READ, WRITE
from .test_health import NO_TIMER, becomes, row


@pytest.fixture(autouse=True)
def out_of_step(monkeypatch):
    """An instance shares its notes, and reads the snapshot again, only when a test has it do so."""
    monkeypatch.setattr("shared.catalog.health.SHARE_SECONDS", 600)
    monkeypatch.setattr("shared.catalog.health._FRESH_SECONDS", 0)
    monkeypatch.setattr("shared.catalog.catalog.REVALIDATE_SECONDS", 600)


@pytest.fixture
def eager_looks(monkeypatch):
    monkeypatch.setattr("shared.catalog.lookout.LOOK_SECONDS", 0)


async def test_a_failed_look_does_not_bring_back_a_tool_that_another_instance_saw_go(launch, server, eager_looks):
    looker, other = await launch(server.entry(), parts=NO_TIMER), await launch(parts=NO_TIMER)
    assert f"things__{WRITE}" in await looker.tools()
    server.tools = [do.tool(READ)]
    await other.refresh()
    await server.stop()
    await becomes(looker, "unavailable")
    assert list(await (await launch(parts=NO_TIMER)).tools()) == [f"things__{READ}"]


async def test_a_failed_look_does_not_pass_a_tool_that_another_instance_has_held(launch, server, eager_looks):
    looker, other = await launch(server.entry(Pinned=True), parts=NO_TIMER), await launch(parts=NO_TIMER)
    assert f"things__{WRITE}" in await looker.tools()
    server.tools = [do.tool(WRITE) | {"description": "Changed."}]
    await other.refresh()
    server.on["tools/list"] = do.status(503)
    await becomes(looker, "unavailable")
    await (await launch(parts=NO_TIMER)).post_call(WRITE)
    assert not server.runs


async def test_another_instances_look_does_not_undo_a_revocation_made_in_a_store_outage(
    launch, server, store, eager_looks
):
    revoker, looker = await launch(server.entry(), parts=NO_TIMER | {"store": store}), await launch(parts=NO_TIMER)
    assert await revoker.tools() == await looker.tools()
    store.is_down = True
    await revoker.register(server.entry(roles="Manager"))
    store.is_down = False
    await server.stop()
    await becomes(looker, "unavailable")
    await revoker.gateway.snapshots.catch_up()
    assert await revoker.tools() == {}


async def test_a_look_that_waits_for_a_failing_store_does_not_undo_a_revocation(launch, server, store, eager_looks):
    async def fail(key, _):
        if key.startswith("snapshot/"):
            if not is_writing.is_set():
                is_writing.set()
                await is_revoked.wait()
            raise StoreError("it is down")

    gateway = await launch(server.entry(), parts=NO_TIMER | {"store": store})
    await gateway.tools()
    store.before_put, is_writing, is_revoked = fail, asyncio.Event(), asyncio.Event()
    await server.stop()
    await row(gateway)
    await is_writing.wait()
    await gateway.register(server.entry(roles="Manager"))
    is_revoked.set()
    await row(gateway)
    assert await gateway.tools() == {}


async def test_a_result_ends_an_earlier_outage_that_is_shared_after_it(launch, server):
    first, second = await launch(server.entry(), parts=NO_TIMER), await launch(parts=NO_TIMER)
    server.script.append(do.status(503))
    await first.call(WRITE)
    await second.call(READ)
    for each in (second, first, second):
        await each.gateway.health.share()
    assert (await row(first))["status"] == "ok"


async def test_a_user_who_polls_the_servers_does_not_read_the_store_each_time(launch, server, store, monkeypatch):
    monkeypatch.setattr("shared.catalog.health._FRESH_SECONDS", 600)
    gateway = await launch(server.entry(), parts=NO_TIMER | {"store": store})
    for _ in range(10):
        await gateway.get("servers")
    assert store.health_reads == 1


@pytest.mark.parametrize("fault", ["killed", "503"])
async def test_a_server_that_no_user_can_list_is_unavailable_until_one_can(launch, server, fault):
    first, second = await launch(server.entry(PerUserTools=True), parts=NO_TIMER), await launch(parts=NO_TIMER)
    server.on["tools/list"] = do.status(503, "marked words")
    if fault == "killed":
        await server.stop()
    for who in (SELLER, COLLEAGUE):
        assert (await first.post_call(f"things__{READ}", who=who)).status_code == 503
    await first.gateway.health.share()
    found = await row(second)
    assert found["status"] == "unavailable"
    assert "marked" not in json.dumps(found)
    server.on.clear()
    if fault == "killed":
        await server.start()
    await second.tools()
    assert (await row(second))["status"] == "per_user"


async def test_users_who_cannot_list_a_server_that_others_can_do_not_mark_it(launch, server):
    gateway = await launch(server.entry(PerUserTools=True), parts=NO_TIMER)
    for who, fails in ((SELLER, True), (COLLEAGUE, False), (SELLER | {"X-User-Email": "third@example.com"}, True)):
        server.on = {"tools/list": do.status(503)} if fails else {}
        await gateway.tools(who)
        assert (await row(gateway))["status"] == "per_user"


async def test_an_outage_at_a_new_address_is_not_dated_from_the_old_one(launch, server, scripted):
    gateway, moved = await launch(server.entry(), parts=NO_TIMER), await scripted()
    server.on["tools/call"] = moved.on["tools/call"] = do.status(503)
    await gateway.call(WRITE)
    await gateway.gateway.health.share()
    since = (await row(gateway))["unavailable_since"]
    await gateway.register(moved.entry())
    await gateway.call(WRITE, {"again": True})
    assert (await row(gateway))["unavailable_since"] > since


async def test_an_outage_is_not_dated_from_one_that_the_timer_saw_end(launch, server):
    async def fail_and_recover():
        await server.stop()
        await gateway.call(READ)
        await gateway.gateway.health.share()
        since = (await row(gateway))["unavailable_since"]
        await server.start()
        await gateway.refresh()
        await gateway.gateway.health.note_listings(gateway.gateway.snapshots.index)
        assert (await row(gateway))["status"] == "ok"
        return since

    gateway = await launch(server.entry(MaxAttempts=1), parts=NO_TIMER)
    await gateway.tools()
    assert await fail_and_recover() < await fail_and_recover()


@pytest.mark.parametrize("edit", [{"Enabled": False}, {"Url": "{url}?moved"}])
async def test_an_edit_that_is_not_in_use_yet_does_not_make_a_failing_server_ok(launch, server, edit):
    gateway = await launch(server.entry(), parts=NO_TIMER)
    server.on["tools/call"] = do.status(503)
    await gateway.call(WRITE)
    gateway.file.write_text(json.dumps([server.entry(**edit)]).replace("{url}", server.url))
    assert (await row(gateway))["status"] == (await gateway.get("servers"))["servers"][0]["status"] == "unavailable"
