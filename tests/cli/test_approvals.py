"""Deciding many calls, editing one and undoing writes, by the command."""

import json

import pytest

from ..support.deals import GET, TOOLS, UPDATE, Deals
from ..support.model_calls import run_turn, tool_call
from ..support.scripts import run_script

PUSH = f"import asyncio\nawait asyncio.gather(*[things__{UPDATE}(id=f'D{{n}}', date='new') for n in range(5)])"
MANAGER = ("manager@example.com", "Manager")
UNWATCHED = {"Tool": GET, "Arguments": {"id": "args.id"}}


@pytest.fixture
async def deals(scripted):
    return Deals(await scripted(TOOLS))


@pytest.fixture
async def gateway(launch, deals):
    return await launch(deals.entry(update_deal={"Guards": [{"When": "args.date == 'new'", "Approval": "user"}]}))


@pytest.fixture
def run(cli, gateway):
    def command(*arguments, who=("seller@example.com", "Sales")):
        return cli(*arguments, "--url", gateway.url, "--user", who[0], "--roles", who[1])

    return command


async def test_a_scripts_calls_are_dropped_edited_approved_and_undone(gateway, deals, run):
    script = await run_script(gateway, PUSH)
    ids, listed = [each["id"] for each in script["calls"]], (await run("approvals")).stdout
    assert ('date: "old 4" -> "new"' in listed, f"approve --script {script['id']}" in listed) == (True, True)
    denied = await run("deny", *ids[:2], "none")
    assert (denied.exit_code, denied.stdout.splitlines()[0]) == (1, "2 of 3 denied.")
    assert "none was not decided" in denied.stdout
    edit = '{"id": "D2", "date": "edited", "percent": 0.12345678901234567890123}'
    assert "0.12345678901234567890123" in (await run("approve", ids[2], "--arguments", edit, "--json")).stdout
    approved = await run("approve", "--script", script["id"])
    assert (approved.exit_code, "3 of 5 writes ran" in approved.stdout) == (0, True)
    again = json.loads((await run("approve", *ids[3:], "--json")).stdout)
    assert ([each["status"] for each in again["calls"]], again["refused"]) == (["completed"] * 2, [])
    assert deals.dates(5) == ["old 0", "old 1", "edited", "new", "new"]

    deals.records["D4"]["date"] = "theirs"
    undone = await run("undo", script["id"])
    assert (undone.exit_code, "2 of 5 undone" in undone.stdout, "changed_since" in undone.stdout) == (1, True, True)
    assert deals.dates(5) == ["old 0", "old 1", "old 2", "old 3", "theirs"]


async def test_a_turn_is_undone_by_its_id_and_a_held_undo_says_how_to_go_on(gateway, deals, run):
    deals.records["D0"]["date"] = "new"
    turn = await run_turn(gateway, tool_call(UPDATE, {"id": "D0", "date": "newer"}))
    held = await run("undo", turn["id"])
    assert (held.exit_code, 'date: "newer" -> "new"' in held.stdout) == (0, True)
    await run("approve", held.stdout.split()[-1])
    assert json.loads((await run("undo", turn["id"], "--json")).stdout)["calls"][0]["status"] == "completed"
    assert deals.dates(1) == ["new"]


async def test_approving_a_script_shows_a_manager_an_edited_call_and_leaves_it_held(gateway, deals, run):
    await gateway.register(deals.entry(update_deal={"Approval": "Manager"}))
    script = await run_script(gateway, PUSH)
    await run("approve", script["calls"][0]["id"], "--arguments", '{"id": "D0", "date": "edited"}')
    approved = await run("approve", "--script", script["id"], who=MANAGER)
    assert '"old 0" -> "edited"' in approved.stderr
    assert deals.dates(5) == ["old 0"] + ["new"] * 4


async def test_a_command_that_names_no_call_or_too_many_decides_nothing(run):
    for arguments in (["deny"], ["deny", "a", "--script", "b"], ["approve", "a", "b", "--arguments", "{}"]):
        assert (await run(*arguments)).exit_code == 2, arguments
    for arguments in (["approve", "--script", "none"], ["undo", "none"]):
        assert (await run(*arguments)).exit_code == 1, arguments


@pytest.mark.parametrize("kind", ["script", "turn"])
async def test_one_further_command_decides_the_held_undos_of_a_script_or_a_turn(gateway, deals, run, kind):
    other = await gateway.call(UPDATE, {"id": "D9", "date": "other"})
    moves = [tool_call(UPDATE, {"id": f"D{n}", "date": "moved"}, f"c{n}") for n in range(5)]
    made = await (run_script(gateway, PUSH.replace("new", "moved")) if kind == "script" else run_turn(gateway, *moves))
    await gateway.register(deals.entry(update_deal={"Approval": "user"}))
    await run("undo", other["id"])
    held = (await run("undo", made["id"])).stdout
    assert (len(held.splitlines()), held.count("tool-gateway"), held.count('"moved" -> "old')) == (8, 1, 5)
    assert "--undo" in (await run("approve", "--script", made["id"])).stderr
    assert (await run("deny", "--undo", made["id"])).stdout.startswith("5 of 5 denied.")
    hint = (await run("undo", made["id"])).stdout.partition("tool-gateway ")[2].split()
    assert (hint, (await run(*hint)).exit_code) == (["approve", "--undo", made["id"]], 0)
    assert (deals.dates(5), deals.records["D9"]["date"]) == ([f"old {n}" for n in range(5)], "other")


async def test_a_batch_of_undos_goes_on_to_a_manager_who_has_one_command_for_it(gateway, deals, run):
    script = await run_script(gateway, "for date in 'ab':\n    await things__update_deal(id='D0', date=date)")
    guard = {"When": "args.date == 'a'", "Approval": "Manager"}
    await gateway.register(deals.entry(update_deal={"Approval": "user", "Guards": [guard], "Preview": UNWATCHED}))
    await run("undo", script["id"])
    assert "the role manager" in (await run("approve", "--undo", script["id"])).stdout
    await run(*(await run("approvals", who=MANAGER)).stdout.partition("tool-gateway ")[2].split(), who=MANAGER)
    assert ((await run("undo", script["id"])).stdout.splitlines()[0], deals.dates(1)) == ("2 of 2 undone.", ["old 0"])


async def test_each_held_call_of_a_batch_takes_one_line_that_has_all_its_values(run, tmp_path):
    (file := tmp_path / "push.py").write_text(PUSH.replace("date=", "owner='long\\n' * 99, date="))
    for said in ((await run("script", str(file))).stdout, (await run("approvals")).stdout):
        rows = [line for line in said.splitlines() if "long\\n" * 99 in line and '-> "new"' in line]
        assert (len(rows), said.count("tool-gateway"), len(said.splitlines()) <= 9) == (5, 1, True)


async def test_a_message_that_ends_in_a_question_gets_no_full_stop(gateway, run):
    turn = await run_turn(gateway, tool_call("update_dael", {}))
    assert "? The tool did not run." in turn["messages"][0]["content"]
    script = await run_script(gateway, "await call_tool('update_' + 'dael', {})")
    assert "?." not in json.dumps(script["result"])


@pytest.mark.parametrize("is_by_id", [True, False])
async def test_approving_an_undo_does_not_wait_for_a_held_one_before_it(gateway, deals, run, monkeypatch, is_by_id):
    monkeypatch.setattr("shared.cli.outcomes.UNDO_WAIT_SECONDS", 0.1)
    script = await run_script(gateway, "for date in 'ab':\n    await things__update_deal(id='D0', date=date)")
    guards = [{"When": "args.date == 'a'", "Approval": "Manager"}, {"When": "args.date != 'a'", "Approval": "user"}]
    await gateway.register(deals.entry(update_deal={"Guards": guards}))
    await run("undo", script["id"])
    (behind,) = (await gateway.get("approvals"))["calls"]
    approved = await run("approve", *([behind["id"]] if is_by_id else ["--undo", script["id"]]))
    assert (approved.exit_code, ("goes on by itself" if is_by_id else "running:") in approved.stdout) == (0, True)
    await run(*(await run("approvals", who=MANAGER)).stdout.partition("tool-gateway ")[2].split(), who=MANAGER)
    assert ((await gateway.ended(behind))["status"], deals.dates(1)) == ("completed", ["old 0"])
