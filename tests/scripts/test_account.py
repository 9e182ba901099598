"""The gateway's account of a script's writes is whole and true, however the script ends."""

from ..support import scripted as do
from ..support.harness import eventually
from ..support.model_calls import run_turn, tool_call
from ..support.scripted import READ, UNKNOWN, WRITE, tool
from ..support.scripts import RUN_SCRIPT, error_of, run_script, text_of
from .test_writes import THREE_HELD, decide, ended

A_WRITE = "await things__create_thing(n=1)\n"


async def cancel(gateway, script):
    return (await gateway.send("DELETE", f"calls/{script['id']}")).json()["error"]["message"]


async def test_a_cancelled_script_accounts_for_a_write_that_was_refused(start):
    gateway = await start({WRITE: {"Guards": [{"When": "args.n == 1", "Deny": "Never one."}]}})
    code = """
        for n in range(3):
            try:
                await things__create_thing(n=n)
            except RuntimeError:
                pass
        await things__frobnicate(n=3)
    """
    assert "2 of 4 writes ran" in await cancel(gateway, await run_script(gateway, code))


async def test_a_cancelled_script_names_all_of_its_200_writes(launch, scripted):
    name = "update_opportunity_line_item_schedule_for_account_owner"
    server = await scripted([tool(name), tool(UNKNOWN)])
    gateway = await launch(server.entry(Tools={UNKNOWN: {"Approval": "user"}}))
    code = f"import asyncio\nawait asyncio.gather(*[things__{name}(n=n) for n in range(199)])"
    script = await run_script(gateway, f"{code}\nawait things__frobnicate()")
    message = await cancel(gateway, script)
    assert sum(each["id"] in message for each in script["calls"]) == 200


async def test_the_account_tells_apart_writes_whose_ids_are_nested(gateway):
    record = "{'description': 'Renewal of the enterprise licence for the next year', 'id': id}"
    code = f"for id in ('OPP-' + n for n in '12'):\n    await things__create_thing(record={record})\n1 / 0"
    said = error_of(await run_script(gateway, code))
    assert "OPP-1" in said
    assert "OPP-2" in said


async def test_a_long_account_leaves_room_for_the_error_and_each_write(gateway):
    fields = ", ".join(f"{name}='x' * 55" for name in "abcde")
    code = (
        f"import asyncio\nawait asyncio.gather(*[things__create_thing(id=f'OPP-{{n}}', {fields}) for n in range(120)])"
    )
    told = (await run_turn(gateway, tool_call(RUN_SCRIPT, {"code": f"{code}\n1 / 0"})))["messages"][0]["content"]
    assert ("ZeroDivisionError" in told, told.count('id="OPP-')) == (True, 120)


async def test_a_read_through_the_call_tool_builtin_is_not_counted_as_a_write(gateway):
    call = await run_script(gateway, "await gateway__call_tool(name='things__get_thing', arguments={})")
    assert text_of(call).startswith("[Gateway] No writes were made.")


async def test_a_write_whose_result_is_unreadable_still_ran(gateway, server):
    server.script.append(do.result({"content": [], "_meta": {"tool-gateway/unreadable": True}}))
    assert "1 of 1 write ran" in text_of(await run_script(gateway, A_WRITE))


async def test_after_a_new_rule_a_failed_script_still_names_the_writes_that_ran(gateway, server):
    script = await run_script(gateway, A_WRITE + "await things__frobnicate(n=2)\n1 / 0")
    await gateway.register(server.entry(Tools={UNKNOWN: {"Approval": "user"}, READ: {"Redact": {"Fields": ["ssn"]}}}))
    await decide(gateway, script["calls"][1])
    assert "things__create_thing" in error_of(await ended(gateway, script))


async def test_a_result_that_is_used_as_a_tools_name_is_not_logged(gateway, server, audit):
    server.script.append(do.result({"content": [], "structuredContent": {"name": "Jane Doe"}}))
    await run_script(gateway, "r = await things__get_thing()\nawait call_tool(r['name'])")
    assert "Jane Doe" not in str(audit("refusal"))


async def test_a_write_that_ends_after_the_script_has_failed_is_given_no_false_shape(gateway):
    script = await run_script(gateway, f"await things__get_thing()\n{THREE_HELD}")
    denied, *others = script["calls"]
    await decide(gateway, denied, approved=False)
    await eventually(gateway.is_idle)
    for each in others:
        await decide(gateway, each)
    said = error_of(await ended(gateway, script))
    assert "2 of 3 writes ran" in said
    assert "things__get_thing: {" in said
    assert "things__frobnicate: null" not in said
