"""Faults found in review. Each test fails until its fault is mended."""

import asyncio
import json
import re

from shared.store import ANY, StoreError

from .support import scripted as do
from .support.harness import ADMIN, COLLEAGUE, MANAGER, eventually, user
from .support.model_calls import call_on_mcp, run_turn, tool_call
from .support.scripted import IDEMPOTENT, READ, WRITE

SECRET = "078-05-1120"
RULES = {IDEMPOTENT: {"Approval": "Manager"}}
NO_TIMERS = ["http", "durable", "backend"]
OLD, NEW = "the old key of the tests", "the new key of the tests"


def stored_bytes(tmp_path):
    return b"".join(path.read_bytes() for path in (tmp_path / "state/store").rglob("*") if path.is_file())


async def erase(gateway):
    assert (await gateway.send("DELETE", "admin/users/seller@example.com", ADMIN)).is_success


async def damage_a_seal(store, call, field):
    """One byte of the ciphertext changes, and the record stays valid JSON of the same length."""
    (item,) = [item async for item in store.scan("calls/") if item.key.endswith(call["id"])]
    data, count = re.subn(rb'("%b":"\\u0000=).' % field, rb"\1!", (await store.get(item.key)).data)
    assert count == 1
    await store.put(item.key, data, ANY, item.labels)


async def test_a_turn_that_reads_a_held_call_and_a_large_result_does_not_wait_for_its_own_memory(launch, server):
    gateway = await launch(server.entry(Tools=RULES))
    held = await gateway.call(IDEMPOTENT, {"rows": [{"a": 1}] * 250_000})
    server.script.append(do.result({"content": [], "structuredContent": {"rows": [{"a": 1}] * 250_000}}))
    ended = await gateway.call(WRITE)
    reads = [tool_call("gateway__read_result", {"handle": each["id"]}, each["id"]) for each in (held, ended)]
    for read in reads:
        assert (await run_turn(gateway, read))["status"] == "completed"
    assert (await asyncio.wait_for(run_turn(gateway, *reads), 10))["status"] == "completed"


async def test_rotation_covers_a_result_that_a_turn_puts_behind_a_handle_meanwhile(launch, server):
    gateway = await launch(server.entry(Tools=RULES), parts={"roles": NO_TIMERS}, GATEWAY_SECRET_KEY=OLD)
    written = tool_call(READ, {"ssn": SECRET * 50}, "read"), tool_call(IDEMPOTENT, {}, "held")
    turn = await run_turn(gateway, *written, max_result_chars=40)
    await gateway.restart(GATEWAY_SECRET_KEY=f"{NEW},{OLD}")
    await gateway.send("DELETE", f"turns/{turn['id']}")
    await gateway.gateway.remove_old_records()
    await gateway.restart(GATEWAY_SECRET_KEY=NEW)
    page = await run_turn(gateway, tool_call("gateway__read_result", {"handle": turn["calls"][0]["id"]}))
    assert SECRET in page["messages"][0]["content"]


async def test_rotation_covers_a_turn_whose_pending_call_starts_meanwhile(launch, server, store):
    async def refuse_calls(key, data):
        if key.startswith("calls/"):
            raise StoreError("it is down")

    parts = {"store": store, "roles": NO_TIMERS}
    gateway = await launch(server.entry(), parts=parts, GATEWAY_SECRET_KEY=OLD)
    store.before_put = refuse_calls
    turn = await run_turn(gateway, tool_call(READ, {"ssn": SECRET}, "read"), tool_call(WRITE, {}, "write"))
    assert SECRET in json.dumps(turn["calls"][0])
    await gateway.restart(GATEWAY_SECRET_KEY=f"{NEW},{OLD}")
    store.before_put = None
    await gateway.get(f"turns/{turn['id']}", wait_seconds=10)
    await gateway.gateway.remove_old_records()
    await gateway.restart(GATEWAY_SECRET_KEY=NEW)
    assert SECRET in json.dumps((await gateway.get(f"turns/{turn['id']}"))["calls"][0])


async def test_a_write_in_doubt_is_not_repeated_after_its_user_is_erased(gateway, server):
    server.script.append(do.status(500, ran=True))
    await call_on_mcp(gateway, WRITE, {"n": 1})
    assert "possible_repeat" in str(await call_on_mcp(gateway, WRITE, {"n": 1}))
    await erase(gateway)
    await call_on_mcp(gateway, WRITE, {"n": 1})
    assert len(server.runs) == 1


async def test_a_resend_after_erasure_hears_that_its_write_ran(gateway):
    await gateway.call(WRITE, {"n": 1}, user(key="k"))
    await erase(gateway)
    assert (await gateway.post_call(WRITE, {"n": 1}, user(key="k"))).json().get("status") == "completed"


async def test_a_large_read_that_ends_after_its_turn_was_erased_is_not_kept(launch, server, store):
    gateway = await launch(server.entry(Tools=RULES))
    server.script.append(do.after(gate := asyncio.Event()))
    written = tool_call(READ, {"ssn": SECRET * 30_000}, "read"), tool_call(IDEMPOTENT, {}, "held")
    turn = asyncio.create_task(run_turn(gateway, *written))
    await eventually(lambda: server.runs)
    await erase(gateway)
    gate.set()
    await turn
    assert [item.key async for item in store.scan("values/")] == []


async def test_a_reason_that_starts_with_nul_is_sealed(launch, server, tmp_path):
    gateway = await launch(server.entry(Tools=RULES))
    held = await gateway.call(IDEMPOTENT)
    await gateway.send(
        "POST", f"calls/{held['id']}/approval", MANAGER, json={"approved": False, "reason": "\0" + SECRET}
    )
    assert SECRET.encode() not in stored_bytes(tmp_path)


async def test_a_damaged_seal_does_not_stop_the_list_of_approvals(launch, server, store):
    gateway = await launch(server.entry(Tools=RULES))
    broken, sound = await gateway.call(IDEMPOTENT), await gateway.call(IDEMPOTENT, who=COLLEAGUE)
    await damage_a_seal(store, broken, b"arguments")
    assert sound["id"] in (await gateway.send("GET", "approvals", MANAGER)).text


async def test_a_damaged_seal_does_not_stop_rotation(launch, server, store):
    gateway = await launch(server.entry(), GATEWAY_SECRET_KEY=OLD)
    broken, sound = await gateway.call(WRITE), await gateway.call(WRITE, {"ssn": SECRET * 30_000}, COLLEAGUE)
    await damage_a_seal(store, broken, b"arguments")
    await (await gateway.restart(GATEWAY_SECRET_KEY=f"{NEW},{OLD}")).gateway.remove_old_records()
    await gateway.restart(GATEWAY_SECRET_KEY=NEW)
    assert await gateway.ended(sound, COLLEAGUE) == sound


async def test_the_doctor_names_a_damaged_value(gateway, store, tmp_path):
    await gateway.call(WRITE, {"ssn": SECRET * 30_000})
    path = tmp_path / "state/store" / min([item.key async for item in store.scan("values/")])
    path.write_bytes(path.read_bytes()[:-40])
    checks = (await gateway.get("admin/doctor", ADMIN))["checks"]
    assert not next(check for check in checks if check["name"] == "stored items")["ok"]


async def test_an_approver_is_not_shown_empty_arguments_for_ones_that_cannot_be_read(launch, server):
    gateway = await launch(server.entry(Tools=RULES), GATEWAY_SECRET_KEY=OLD)
    await gateway.call(IDEMPOTENT, {"amount": 1_000_000})
    await gateway.restart(GATEWAY_SECRET_KEY=NEW)
    assert {} not in [call["approval"]["arguments"] for call in (await gateway.get("approvals", MANAGER))["calls"]]
