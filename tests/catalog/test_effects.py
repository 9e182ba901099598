"""Guessing a tool's effect from its name, and showing an operator where approval rests on that guess."""

import pytest

from ..support import scripted as do
from ..support.harness import ADMIN
from ..support.scripted import tool

WRITES = [
    "list_add_member",
    "listAddMember",
    "list-update-item",
    "list_post_message",
    "search_replace_text",
    "find_and_replace",
    "view_rename",
    "list_change_status",
    "list_place_order",
    "list_unarchive",
    "list_duplicate",
    "get_set_value",
    "get_or_create_user",
]
READS = [
    "get_call_log",
    "list_open_deals",
    "get_commit",
    "get_merge_request",
    "getCallLog",
    "search_accounts",
    "get_sync_status",
    "list_merge_requests",
]


async def effects(gateway):
    return {name.removeprefix("things__"): each["effect"] for name, each in (await gateway.tools()).items()}


@pytest.mark.parametrize(("names", "effect"), [(WRITES, "write"), (READS, "read")], ids=["write", "read"])
async def test_a_name_with_a_verb_of_each_kind_is_a_write_and_one_with_such_a_noun_is_a_read(
    scripted, launch, names, effect
):
    server = await scripted(map(tool, names))
    assert await effects(await launch(server.entry())) == dict.fromkeys(names, effect)


async def test_a_write_whose_name_starts_like_a_read_is_held_for_approval_and_runs_once(scripted, launch):
    server = await scripted([tool("list_add_member")])
    gateway = await launch(server.entry(Approval="user"))
    server.script.append(do.status(500, ran=True))
    call = await gateway.call("list_add_member")
    assert len(server.runs) == 0
    assert call["status"] == "awaiting_approval"
    await gateway.send("POST", f"calls/{call['id']}/approval", json={"approved": True})
    ended = await gateway.ended(call)
    assert len(server.runs) == 1
    assert ended["error"]["code"] == "outcome_unknown"


async def test_without_guessing_a_name_never_makes_a_read(scripted, launch):
    tools = [tool("get_guessed"), tool("get_hinted", readOnlyHint=True), tool("get_ruled"), tool("create_thing")]
    server = await scripted(tools)
    entry = server.entry(Approval="user", Tools={"get_ruled": {"Effect": "read"}})
    gateway = await launch(entry, MCP_GUESS_EFFECTS="false")
    assert await effects(gateway) == {
        "get_guessed": "unknown",
        "get_hinted": "read",
        "get_ruled": "read",
        "create_thing": "write",
    }
    assert (await gateway.call("get_guessed"))["status"] == "awaiting_approval"


OTHER_ADVICE = "these writes have neither"


async def probe_says(gateway, entry):
    probe = (await gateway.send("POST", "admin/probe", ADMIN, json=entry)).json()
    assert probe["ok"]
    return " ".join(probe["warnings"]).partition(OTHER_ADVICE)[0]


async def doctor_says(gateway, entry):
    (check,) = (
        each for each in (await gateway.get("admin/doctor", ADMIN))["checks"] if each["name"] == "server things"
    )
    assert check["ok"]
    return check["detail"].partition(OTHER_ADVICE)[0]


@pytest.mark.parametrize("says", [probe_says, doctor_says])
async def test_each_tool_that_escapes_approval_on_a_guess_alone_is_named(scripted, launch, says):
    rules = {"get_ruled": {"Effect": "read"}, "get_exempt": {"Approval": ""}, "get_held": {"Approval": "user"}}
    settled = [*map(tool, rules), tool("get_hinted", readOnlyHint=True), tool("create_thing")]
    server = await scripted([tool("get_guessed"), tool("list_timed"), *settled])
    entry = server.entry(Approval="user", Tools=rules | {"list_timed": {"TimeoutSeconds": 5}})
    said = await says(await launch(entry), entry)
    assert "get_guessed" in said
    assert "list_timed" in said
    assert [each["name"] for each in settled if each["name"] in said] == []


@pytest.mark.parametrize("says", [probe_says, doctor_says])
@pytest.mark.parametrize(
    ("fields", "env"),
    [({}, {}), ({"Approval": "user"}, {"MCP_GUESS_EFFECTS": "false"})],
    ids=["no approval", "no guess"],
)
async def test_no_tool_is_named_where_none_escapes_approval(launch, server, says, fields, env):
    entry = server.entry(**fields)
    assert do.READ not in await says(await launch(entry, **env), entry)
