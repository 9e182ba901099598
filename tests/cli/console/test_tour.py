"""The console of `serve --demo`, by keyboard. With SCREENSHOTS set to a folder, it saves the README's picture there."""

import os
import re
from datetime import date, timedelta

import pytest
from playwright.async_api import expect

from ...support.harness import Api, user
from ...support.processes import gateway_process, in_thread
from ...support.programs import ROOT
from .conftest import SCRIPT, press, row, run_in_editor, status
from .test_looks import look

pytestmark = pytest.mark.xdist_group("demo")


async def fill_in(page, first, second):
    await page.keyboard.type(first)
    await page.keyboard.press("Tab")
    await page.keyboard.type(f"{second}\n")


async def test_a_newcomer_tries_a_read_a_write_that_is_rejected_and_one_that_needs_approval(page, stack, tmp_path):
    await page.goto((await in_thread(stack, gateway_process("--demo", cwd=tmp_path))).url)
    await expect(page.get_by_text("Nothing does.")).to_be_visible()
    await press(page, "link", "Servers")
    await expect(row(page, "Win/Loss Prediction")).to_contain_text("ok")

    await press(page, "link", "Tools")
    await expect(page.get_by_label("Roles")).not_to_have_value("")
    await page.get_by_label("Manager").fill("sales.manager@example.com")
    await page.get_by_label("Roles").fill("Sales")
    await page.keyboard.press("Enter")
    await expect(row(page, "search_directory")).to_contain_text("limited to the roles")
    await press(page, "button", "sfdc__ ?get_account_details")
    await page.keyboard.type("Microsoft\n")
    await expect(page.locator("pre")).to_contain_text('"industry": "Software"')
    if folder := os.environ.get("SCREENSHOTS"):
        await page.evaluate("scrollTo(0, 0)")
        await page.screenshot(path=f"{folder}/console.png")

    await press(page, "button", "sfdc__ ?create_task")
    await fill_in(page, "Nobody", SCRIPT)
    await expect(status(page)).to_contain_text("There is no account Nobody")
    await press(page, "link", "Calls")
    await expect(row(page, "create_task").locator(".badge.bad")).to_have_text("tool error")

    await press(page, "link", "Tools")
    await press(page, "button", "sfdc__ ?apply_discount")
    await fill_in(page, "OPP-1", "25")
    await expect(status(page)).to_contain_text("It is held")
    await page.get_by_label("Roles").fill("Sales, Manager")
    await page.get_by_label("User", exact=True).fill("sales.manager@example.com")
    await page.keyboard.press("Enter")
    await press(page, "link", "Waiting")
    await expect(page.get_by_text("Why it is held")).to_be_visible()
    await expect(page.locator("pre").last).to_contain_text('"amount"')
    await press(page, "button", "Approve")
    await expect(status(page)).to_contain_text("Approved.")
    await press(page, "link", "sfdc__ ?apply_discount")
    await expect(page.locator(".story")).to_be_visible()
    await expect(page.locator(".badge")).to_have_text("completed")
    await expect(page.get_by_role("main")).to_contain_text("Approved by sales.manager@example.com")


@pytest.mark.timeout(300)
async def test_the_readmes_script_takes_one_decision_and_one_undo_that_spares_a_colleagues_change(
    page, stack, tmp_path
):
    process = await in_thread(stack, gateway_process("--demo", cwd=tmp_path))
    api = await stack.enter_async_context(Api(process.url))

    async def close_dates():
        deals = (await api.call("list_opportunities", {}, {}))["result"]["structuredContent"]["opportunities"]
        return {each["id"]: each["close_date"] for each in deals}

    before = await close_dates()
    (code,) = re.findall(r"```python\n(import asyncio[^`]*)", (ROOT / "README.md").read_text())
    await page.goto(f"{process.url}/#script")
    await run_in_editor(page, code)
    await expect(page.get_by_text("25 awaiting approval")).to_be_visible()
    await press(page, "link", "Waiting")
    rows = page.locator(".batch tbody tr")
    await expect(rows).to_have_count(25)
    ids = [re.findall(r"OPP-\d+", text)[0] for text in await rows.all_inner_texts()]
    pushed = {id: str(date.fromisoformat(before[id]) + timedelta(weeks=2)) for id in ids}
    await expect(rows.first.locator("del, ins")).to_have_text([f'"{before[ids[0]]}"', f'"{pushed[ids[0]]}"'])
    for place in (1, 2, 3):
        await page.get_by_label(f"Approve call {place}", exact=True).uncheck()
    for place in (4, 5):
        await press(page, "button", f"Edit: call {place}$")
        await page.get_by_label(f"close_date of call {place}").fill("2027-04-15")
    await page.get_by_label("Reason for those dropped").fill("These are lost.")
    await look(page, "batch")
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    await press(page, "button", "Approve 22, drop 3")
    await expect(page.get_by_text("22 completed, 3 dropped.")).to_be_visible()
    await expect(rows.first).to_contain_text("These are lost.")
    assert posts == [f"{process.url}/api/v1/approvals"]
    assert await close_dates() == before | {id: pushed[id] for id in ids[5:]} | dict.fromkeys(ids[3:5], "2027-04-15")

    colleague = user("solutions.engineer@example.com")
    theirs = await api.call("update_opportunity", {"id": ids[9], "close_date": "2027-06-01"}, colleague)
    await api.send("POST", f"calls/{theirs['id']}/approval", colleague, json={"approved": True})
    assert (await api.get(f"calls/{theirs['id']}", colleague, wait_seconds=20))["status"] == "completed"
    await press(page, "button", "Undo…")
    await expect(page.get_by_text("22 of 25 writes can be undone.")).to_be_visible()
    await look(page, "undo-first")
    await press(page, "button", "Undo 22 writes")
    await expect(page.get_by_text("21 restored. 1 left alone, because someone has changed")).to_be_visible()
    await expect(row(page, "has changed since the write")).to_contain_text(f'"{ids[9]}"')
    await look(page, "undone")
    assert await close_dates() == before | {ids[9]: "2027-06-01"}
