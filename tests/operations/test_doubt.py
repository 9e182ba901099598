"""People resolve what no key or check could, and are helped to leave less of it."""

import json
import subprocess
import sys
import time

import pytest

from shared.local import demo

from ..support import scripted as do
from ..support.harness import ADMIN, SELLER, eventually
from ..support.model_calls import run_turn, tool_call
from ..support.processes import clean_environment
from ..support.programs import ROOT
from ..support.scripted import IDEMPOTENT, READ, WRITE

RESOLUTION = {"ran": True, "note": "It is task 7 in the CRM."}


async def in_doubt(gateway, **query):
    return [row["id"] for row in (await gateway.get("admin/calls", ADMIN, in_doubt="true", **query))["calls"]]


async def resolve(gateway, call, who=ADMIN, **fields):
    return await gateway.send("POST", f"admin/calls/{call['id']}/resolution", who, json=RESOLUTION | fields)


async def test_one_list_and_the_alert_have_every_call_in_doubt_whatever_its_code(launch, server, audit):
    gateway = await launch(server.entry(TimeoutSeconds=1, MaxAttempts=1))
    server.script += [do.run_and_drop, do.run_and_hang, do.run_and_error(-32603), do.run_and_drop, do.run_and_hang]
    doubtful = [await gateway.call(name) for name in (WRITE, WRITE, WRITE, IDEMPOTENT)]
    doubtful.append(await gateway.call(WRITE, wait_seconds=0))
    await eventually(lambda: len(server.runs) == 5)
    await gateway.send("DELETE", f"calls/{doubtful[-1]['id']}")
    server.script += [do.status(403), do.run_and_drop, do.result({"content": [], "isError": True})]
    for name in (WRITE, READ, WRITE):
        await gateway.call(name, durable=True)
    assert await in_doubt(gateway) == [call["id"] for call in reversed(doubtful)]
    assert {record["call"] for record in audit("call") if record["in_doubt"]} == set(await in_doubt(gateway))
    assert [row["is_error"] for row in (await gateway.get("admin/calls", ADMIN, limit=2))["calls"]] == [True, False]


@pytest.mark.parametrize("ran", [True, False])
async def test_a_resolution_is_added_audited_and_lifts_the_block_on_twins(gateway, server, audit, tmp_path, ran):
    server.script.append(do.run_and_drop)
    (call,) = (await run_turn(gateway, tool_call(WRITE)))["calls"]
    assert (await resolve(gateway, call, SELLER)).status_code == 403
    assert [(await resolve(gateway, call, ran=ran)).status_code for _ in range(2)] == [200, 200]
    assert (await resolve(gateway, call, ran=not ran)).status_code == 409
    after = await gateway.ended(call)
    assert after["error"] == call["error"]
    assert after["resolution"] | {"at": ""} == RESOLUTION | {"ran": ran, "by": ADMIN["X-User-Email"], "at": ""}
    assert [record["outcome"] for record in audit("resolution")] == ["ran" if ran else "did_not_run"]
    assert b"task 7" not in (tmp_path / "state/store/calls" / call["id"]).read_bytes()
    assert await in_doubt(gateway) == []
    assert (await run_turn(gateway, tool_call(WRITE)))["calls"][0]["status"] == "completed"


async def test_only_a_call_in_doubt_can_be_resolved_and_only_with_a_note(gateway, server):
    server.script += [do.run_and_drop, do.succeed, do.status(403), do.hang]
    doubtful, *others = [await gateway.call(WRITE, wait_seconds=wait) for wait in (20, 20, 20, 0)]
    assert [(await resolve(gateway, call)).status_code for call in others] == [409] * 3
    assert [(await resolve(gateway, doubtful, note=note)).status_code for note in ("", " \0", None)] == [400] * 3
    assert await in_doubt(gateway) == [doubtful["id"]]


async def test_an_unresolved_call_is_kept_for_days(launch, gateway, server):
    async def after(days):
        later = await launch(parts={"roles": ["http", "backend"], "clock": lambda: time.time() + days * 86400})
        await later.get("calls")
        await later.gateway.remove_old_records()
        return [row["id"] for row in (await gateway.get("admin/calls", ADMIN))["calls"]]

    server.script += [do.run_and_drop] * 2
    unresolved, resolved = await gateway.call(WRITE, {"text": "x" * 2**16}), await gateway.call(WRITE)
    await resolve(gateway, resolved)
    assert await after(6) == [unresolved["id"]]
    assert (await gateway.get(f"admin/calls/{unresolved['id']}", ADMIN, content="true"))["arguments"]["text"]
    assert await after(8) == []


async def test_the_command_lists_shows_and_resolves(gateway, server, cli):
    server.script.append(do.run_and_drop)
    call = await gateway.call(WRITE, {"subject": "Send the terms"})
    assert call["id"] in (await cli("calls", "--in-doubt", "--url", gateway.url)).output
    assert "Send the terms" in (await cli("calls", call["id"], "--content", "--url", gateway.url)).output
    assert (await cli("resolve", call["id"], "--note", "Seen.", "--url", gateway.url)).exit_code == 2
    done = await cli("resolve", call["id"], "--did-not-run", "--note", "Not in the CRM.", "--url", gateway.url)
    assert "it did not run" in done.output
    assert call["id"] not in (await cli("calls", "--in-doubt", "--url", gateway.url)).output


def verifying(**fields):
    return {WRITE: {"Verify": {"Tool": READ, "Found": "result.found"} | fields}}


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        (verifying(Found="result.found &&"), "does not compile"),
        (verifying(Found="reslt.found"), "reslt"),
        (verifying(Found="user.emial == ''"), "user has no emial"),
        (verifying(Found="1 + 1"), "true or false"),
        (verifying(Arguments={"a": "result.a"}), "result"),
        (verifying(Tool=WRITE), "is not a read"),
        (verifying() | {READ: {"Effect": "write"}}, "is not a read"),
        ({WRITE: {"IdempotencyKey": {"Argument": "a", "Header": "B"}}}, "one Argument"),
        ({WRITE: {"IdempotencyKey": {"Header": "X-User-Email"}}}, "only the gateway sets"),
    ],
)
async def test_validate_and_probe_catch_a_rule_that_cannot_work(gateway, server, cli, tmp_path, rules, words):
    (file := tmp_path / "new.json").write_text(json.dumps(server.entry(Tools=rules)))
    for command in (["registry", "validate", file], ["probe", file, "--url", gateway.url]):
        done = await cli(*command)
        assert done.exit_code == 1
        assert words in done.output


@pytest.mark.parametrize(("name", "words"), [("get_nothing", "is missing"), (IDEMPOTENT, "is not a read")])
async def test_probe_catches_what_only_the_server_can_show(gateway, server, name, words):
    probe = (await gateway.send("POST", "admin/probe", ADMIN, json=server.entry(Tools=verifying(Tool=name)))).json()
    assert not probe["ok"]
    assert words in probe["error"]


async def test_the_doctor_lists_the_writes_that_would_need_a_person(launch, server):
    check = (await (await launch(server.entry(Tools=verifying()))).get("admin/doctor", ADMIN))["checks"][-1]
    assert check["ok"]
    assert check["detail"].endswith(f"needs a person: {do.UNKNOWN}")


@pytest.mark.parametrize(
    ("rules", "is_loaded"), [({WRITE: {"IdempotencyKey": {"Meta": "k"}}}, False), (verifying(), True)]
)
def test_only_an_app_with_an_expression_loads_cel(tmp_path, rules, is_loaded):
    script = f"""
import asyncio, sys
from pathlib import Path
from tests.support.harness import Running
from tests.support.scripted import Scripted

async def main():
    server = await Scripted().start()
    gateway = await Running(Path({str(tmp_path)!r}), {{}}).start()
    await gateway.register(server.entry(Tools={rules}))
    print((await gateway.call({WRITE!r}))["status"], "cel_expr_python" in sys.modules)
    await gateway.stop()

asyncio.run(main())
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=clean_environment(), text=True)
    assert output.split() == ["completed", str(is_loaded)]


@pytest.mark.xdist_group("demo")
async def test_the_demo_shows_both_ways(launch, stack):
    gateway = await launch(*demo.entries(stack.enter_context(demo.in_background())))
    task = await gateway.call("create_task", {"account": "Microsoft", "subject": "Call", "lose_answer": True})
    quote = await gateway.call("send_quote", {"account": "Microsoft", "amount": 5, "lose_answer": True})
    assert task["settled_by"] == "verify"
    assert quote["settled_by"] == "key"
    assert quote["result"]["structuredContent"]["id"] == "QUOTE-1"
