"""What a newcomer does on the demo: paste the manual's examples, and kill it."""

import asyncio
import json
import re
import shutil
import sys
from datetime import date, timedelta

import pytest

from shared.local import demo

from ..support.harness import Api, eventually, user
from ..support.processes import Process, free_port, gateway_process, in_thread
from ..support.programs import ROOT
from ..support.scripts import run_script, text_of

pytestmark = pytest.mark.xdist_group("demo")

ME = user(demo.USER["GATEWAY_DEV_USER"], roles="Admin")
TASK = {"account": "Microsoft", "subject": "Call"}


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    return [text for kind, text in found if kind == language]


async def result(api, tool, **arguments):
    return (await api.call(tool, arguments))["result"]["structuredContent"]


async def close_dates(api):
    deals = (await result(api, "list_opportunities"))["opportunities"]
    return {each["id"]: date.fromisoformat(each["close_date"]) for each in deals}


async def decide(api, calls, dropped=()):
    decisions = [{"call": each["id"], "approved": True} for each in calls]
    decisions += [{"call": each["id"], "approved": False, "reason": "Not this one."} for each in dropped]
    assert (await api.send("POST", "approvals", ME, json={"decisions": decisions})).json()["refused"] == []


async def ended(api, call):
    async def has_ended():
        latest = await api.ended(call, ME)
        return latest["status"] in ("completed", "failed") and latest

    return await eventually(has_ended)


async def test_the_manuals_script_survives_a_dropped_row_and_can_be_undone_after_a_kill(stack):
    (code,), (shown,) = blocks("docs/scripts.md", "python"), blocks("docs/scripts.md", "")
    assert (code in blocks("README.md", "python"), blocks("README.md", "")) == (True, [shown])
    process = await in_thread(stack, gateway_process("--demo", port=free_port()))
    api = await stack.enter_async_context(Api(process.url))
    before = await close_dates(api)
    script = await run_script(api, code, ME)
    dropped, *approved = script["calls"]
    await decide(api, approved, [dropped])
    assert text_of(await ended(api, script)) == shown.strip()

    await asyncio.to_thread(process.restart)
    ids = [each["approval"]["arguments"]["id"] for each in approved]
    assert await close_dates(api) == before | {id: before[id] + timedelta(weeks=2) for id in ids}
    undos = (await api.send("POST", f"calls/{script['id']}/undo", ME, json={})).json()["calls"]
    await decide(api, undos)
    assert [(await ended(api, each))["status"] for each in undos] == ["completed"] * 24
    assert await close_dates(api) == before


async def test_the_servers_alone_keep_their_writes_until_the_state_folder_is_deleted(launch, stack, tmp_path):
    command = [sys.executable, "-m", "shared", "demo", "--port", free_port()]
    process = await in_thread(stack, Process(command, r"Demo servers: (.+)\n", cwd=tmp_path))
    gateway = await launch(demo.entries(process.url)[0])
    await result(gateway, "create_task", **TASK)
    await result(gateway, "delete_task", id=(await result(gateway, "create_task", **TASK))["id"])
    await result(gateway, "send_quote", account="Microsoft", amount=5)
    await result(gateway, "apply_discount", id="OPP-1", percent=10)

    await asyncio.to_thread(process.restart)
    await result(gateway, "create_task", **TASK)
    account = await result(gateway, "get_account_details", name="Microsoft")
    assert ([each["id"] for each in account["tasks"]], account["open_amount"]) == (["TASK-1", "TASK-3"], 522_000)
    assert (await result(gateway, "send_quote", account="Microsoft", amount=6))["id"] == "QUOTE-2"

    shutil.rmtree(tmp_path / ".state")
    await asyncio.to_thread(process.restart)
    account = await result(gateway, "get_account_details", name="Microsoft")
    assert (account["tasks"], account["open_amount"]) == ([], 570_000)


async def test_no_example_of_a_rule_breaks_a_tool_of_the_demo(launch, stack):
    sfdc, hr, *_ = demo.entries(stack.enter_context(demo.in_background()))
    examples = [json.loads(f"{{{text}}}") for text in blocks("docs/rules.md", "json") if text.startswith('"')]
    rules = {tool: rule for each in examples for tool, rule in each.items()}
    gateway = await launch(sfdc | {"Tools": rules}, hr | {"Tools": rules})
    boss = {"email": "sales.manager@example.com"}
    calls = {
        "create_task": TASK,
        "send_quote": {"account": "Microsoft", "amount": 5, "request_id": "1"},
        "apply_discount": {"id": "OPP-1", "percent": 10},
        "update_opportunity": {"id": "OPP-1", "close_date": "2999-01-01"},
        "get_employee": boss,
        "get_reporting_line": boss,
    }
    made = {tool: (await gateway.post_call(tool, arguments, ME)).json() for tool, arguments in calls.items()}
    assert {tool: call for tool, call in made.items() if call["status"] != "completed"} == {}
    assert made["get_reporting_line"]["result"]["structuredContent"]["employee"]["title"] == "Account Executive"
