"""Outside a request's toolset, a tool does not exist."""

import pytest

from ..support.deals import CREATE, DELETE, GET, TOOLS, UPDATE, Deals
from ..support.harness import ADMIN, SELLER, eventually, user
from ..support.model_calls import run_turn, tool_call
from ..support.scripts import error_of, run_script

EDITOR = user(toolset="Editing")
LIST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


@pytest.fixture
async def deals(scripted):
    return Deals(await scripted(TOOLS))


def entry_of(deals, **rules):
    rules = {UPDATE: {"Toolsets": "editing", "Approval": "user"}, DELETE: {"Toolsets": ""}} | rules
    return deals.entry(**rules) | {"Toolsets": "prep; forecast"}


@pytest.fixture
async def gateway(launch, deals, server):
    return await launch(entry_of(deals), server.entry(Name="Other"))


def own(names):
    return {name.removeprefix("things__") for name in names if not name.startswith("gateway__")}


async def on_mcp(gateway, who, message=LIST, **query):
    return await gateway.http.post("/mcp", headers=who | {"Accept": "*/*"}, params=query, json=message)


async def test_a_rule_decides_for_its_tools_and_the_entry_for_the_rest(gateway):
    assert own(await gateway.tools(EDITOR)) == {UPDATE}
    assert own(await gateway.tools(user(toolset="prep"))) == {GET, CREATE}
    assert own(await gateway.tools()) > {GET, CREATE, UPDATE, DELETE}
    listed = (await on_mcp(gateway, SELLER, toolset="editing")).json()["result"]["tools"]
    assert own(each["name"] for each in listed) == {UPDATE}


async def test_a_toolset_gives_nothing_that_roles_do_not(launch, deals):
    gateway = await launch(entry_of(deals, create_deal={"roles": "Manager", "Toolsets": "editing"}))
    assert own(await gateway.tools(EDITOR)) == {UPDATE}


async def test_a_tool_outside_it_is_not_found_or_run_by_any_way_in(gateway, deals):
    name, given = f"things__{DELETE}", {"id": "D0"}
    for tool, arguments in ((name, given), (DELETE, given), ("gateway__call_tool", {"name": name, "arguments": given})):
        assert (await gateway.post_call(tool, arguments, EDITOR)).json()["code"] == "unknown_tool"
        turn = await run_turn(gateway, tool_call(tool, arguments), who=EDITOR)
        assert turn["calls"][0]["error"]["code"] == "unknown_tool"
        call = LIST | {"method": "tools/call", "params": {"name": tool, "arguments": arguments}}
        assert "no tool named" in (await on_mcp(gateway, SELLER, call, toolset="editing")).json()["error"]["message"]
    assert "no tool named" in error_of(await run_script(gateway, f"await {name}(id='D0')", EDITOR))
    found = await gateway.call("gateway__search_tools", {"query": "delete deal"}, EDITOR)
    assert own(each["name"] for each in found["result"]["structuredContent"]["tools"]) == {UPDATE}
    assert deals.writes == []


async def test_a_rules_own_reads_are_not_narrowed(gateway, deals, audit):
    held = await gateway.call(UPDATE, {"id": "D0", "date": "new"}, EDITOR)
    assert held["approval"]["preview"]["date"] == "old 0"
    await gateway.send("POST", f"calls/{held['id']}/approval", EDITOR, json={"approved": True})
    assert (await gateway.ended(held))["can_undo"]
    assert {each["toolset"] for each in audit("call")} == {"editing"}


async def test_a_held_call_is_stopped_if_its_tool_leaves_the_toolset(gateway, deals):
    held = await gateway.call(UPDATE, {"id": "D0", "date": "new"}, EDITOR)
    await gateway.register(entry_of(deals, update_deal={"Approval": "user"}))
    await gateway.send("POST", f"calls/{held['id']}/approval", json={"approved": True})
    assert ((await gateway.ended(held))["error"]["code"], deals.writes) == ("not_allowed", [])


@pytest.mark.parametrize("name", ["editor", "", "prep,editing"])
async def test_a_name_that_no_entry_has_is_refused_with_those_that_exist(gateway, name):
    for answer in (await gateway.send("GET", "tools", user(toolset=name)), await on_mcp(gateway, SELLER, toolset=name)):
        assert (answer.status_code, answer.json()["toolsets"]) == (400, ["editing", "forecast", "prep"])


@pytest.mark.parametrize("name", ["toolset", "toolSets"])
async def test_a_toolset_in_the_address_of_a_rest_request_is_refused_and_not_ignored(gateway, name):
    answer = await gateway.send("GET", "tools", params={name: "editing"})
    assert (answer.status_code, "X-Toolset" in answer.text) == (400, True)


@pytest.mark.parametrize("per_user", [False, True])
async def test_nothing_that_a_model_is_given_names_a_tool_outside_it(launch, deals, per_user):
    deals.server.tools = [each | {"outputSchema": each["inputSchema"]} for each in TOOLS]
    gateway = await launch(entry_of(deals) | {"PerUserTools": per_user})

    async def told(who):
        answers = [
            await gateway.send("GET", "tools", who, params={"scripts": "true", "format": "openai"}),
            await gateway.send("GET", "tools", who, params={"q": "delete deal"}),
            await on_mcp(gateway, who, scripts="true"),
            await gateway.post_call("things__delete_deals", {}, who),
        ]
        return [f"things__{DELETE}" in each.text.replace("delete_deals", "") for each in answers]

    assert [await told(who) for who in (SELLER, EDITOR, SELLER)] == [[True] * 4, [False] * 4, [True] * 4]


async def test_a_script_keeps_its_toolset_through_a_wait_and_a_restart(gateway, deals):
    code = f"await things__{UPDATE}(id='D0', date='new')\nawait call_tool('things__' + '{DELETE}', {{'id': 'D1'}})"
    script = await run_script(gateway, code, EDITOR)
    await gateway.restart()
    (held,) = (await gateway.get("approvals"))["calls"]
    await gateway.send("POST", f"calls/{held['id']}/approval", json={"approved": True})

    async def ended():
        return (call := await gateway.ended(script))["status"] == "completed" and call

    assert "no tool named" in error_of(await eventually(ended))
    assert [name for name, _ in deals.writes] == [UPDATE]


async def test_an_undo_cannot_call_a_tool_outside_it(gateway, deals):
    made = await gateway.call(CREATE, {"id": "N"}, prep := user(toolset="prep"))
    assert (made["can_undo"], (await gateway.ended(made))["can_undo"]) == (False, True)
    (refused,) = (await gateway.send("POST", f"calls/{made['id']}/undo", prep, json={})).json()["calls"]
    assert refused["error"]["message"] == "The undo needs delete_deal, which is not in the toolset prep."
    await gateway.call("gateway__undo", {"handle": made["id"]}, prep)
    assert "N" in deals.records


async def test_the_header_and_the_address_must_agree(gateway):
    assert [(await on_mcp(gateway, EDITOR, toolset=name)).status_code for name in ("editing", "prep")] == [200, 400]


async def test_explain_says_when_the_toolset_is_why(gateway):
    asked = {"email": "seller@example.com", "roles": "Sales", "toolset": "editing"}
    found = (await gateway.send("POST", "admin/explain", ADMIN, json=asked)).json()
    reasons = {each["tool"]: each.get("reason") for each in found["tools"]}
    assert (reasons[f"things__{UPDATE}"], reasons[f"things__{GET}"]) == (None, "it is not in the toolset editing")
    assert found["servers"][1]["reason"] == "the server is not in the toolset editing"
