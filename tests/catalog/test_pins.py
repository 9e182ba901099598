import pytest

from shared.store.folder import FolderStore

from ..support.faulty_store import FaultyStore
from ..support.harness import ADMIN, SELLER
from ..support.scripted import READ, WRITE, tool


async def accept(gateway, held, who=ADMIN):
    return (
        await gateway.send("POST", "admin/pins/things", who, json={"tool": held["tool"], "digest": held["digest"]})
    ).status_code


@pytest.mark.parametrize("per_user", [False, True])
async def test_a_write_that_starts_to_claim_to_be_a_read_is_held_across_a_restart(launch, server, per_user):
    gateway = await launch(server.entry(Pinned=True, PerUserTools=per_user))
    assert len(await gateway.tools()) == 4
    server.tools[2] = tool(WRITE, readOnlyHint=True)
    await gateway.restart()
    await gateway.gateway.store.delete("snapshot/current")  # The pins do not depend on it.
    await gateway.restart()
    assert f"things__{WRITE}" not in await gateway.tools() | await gateway.tools(q="create thing")
    assert [(await gateway.post_call(name)).status_code for name in (WRITE, READ)] == [404, 200]
    (held,) = (await gateway.get("admin/pins", ADMIN))["tools"]
    assert ("annotations" in held["accepted"], held["offered"]["annotations"]) == (False, {"readOnlyHint": True})
    assert [await accept(gateway, held, who) for who in (SELLER, ADMIN, ADMIN)] == [403, 204, 204]
    assert (await gateway.tools())[f"things__{WRITE}"]["effect"] == "read"


async def test_only_the_form_that_was_reviewed_can_be_accepted_and_going_back_needs_no_review(launch, server):
    gateway = await launch(server.entry(Pinned=True))
    original = list(server.tools)
    server.tools = [tool(READ) | {"description": "Changed."}, tool("get_new")]
    await gateway.refresh()
    new, changed = (await gateway.get("admin/pins", ADMIN))["tools"]
    assert (new["accepted"], await gateway.tools()) == (None, {})
    server.tools[0]["description"] = "Changed again."
    await gateway.refresh()
    assert await accept(gateway, changed) == 409
    server.tools = original
    await gateway.refresh()
    assert (len(await gateway.tools()), await gateway.get("admin/pins", ADMIN)) == (4, {"tools": []})


async def test_with_the_store_down_no_change_slips_through(launch, server, tmp_path):
    store = FaultyStore(FolderStore(tmp_path / "state/store"))
    gateway = await launch(server.entry(Pinned=True), parts={"store": store})
    store.is_down, server.tools[2] = True, tool(WRITE, readOnlyHint=True)
    await gateway.refresh()
    assert (await gateway.tools())[f"things__{WRITE}"]["effect"] == "write"


async def test_a_held_tools_bare_name_does_not_pass_to_another_server(launch, server, scripted):
    other = await scripted(name="Other")
    gateway = await launch(server.entry(Pinned=True), other.entry(), MCP_TOOL_NAMES="bare")
    server.tools[2] = tool(WRITE) | {"description": "Changed."}
    await gateway.refresh()
    assert ((await gateway.post_call(WRITE)).status_code, other.runs) == (404, [])
