"""Running a script, and finding out what it did."""

import re

import pytest
from playwright.async_api import expect

from ...support.harness import SELLER
from ...support.scripted import READ, WRITE
from ...support.scripts import run_script
from .conftest import AS_SELLER, SCRIPT, hurry, press, row, run_in_editor, status

THREE_WRITES = f"import asyncio\n# {SCRIPT}\nawait asyncio.gather(*[things__{WRITE}(n=n) for n in range(3)])"


@pytest.fixture
async def guarded(launch, server):
    """A gateway that lets the first of the three writes run, and holds the others."""
    return await launch(server.entry(Tools={WRITE: {"Guards": {"When": "args.n > 0", "Approval": "user"}}}))


async def test_neither_a_second_click_nor_a_reload_runs_a_script_again(page, console, gateway, server):
    await console(gateway, f"script?{AS_SELLER}")
    await page.get_by_role("textbox", name="Code").fill(THREE_WRITES)
    run = page.get_by_role("button", name="Run", exact=True)
    await run.dblclick(delay=150)
    await expect(status(page)).to_contain_text("3 of 3 writes ran")
    await page.reload()
    await expect(page.get_by_role("textbox", name="Code")).to_have_value(THREE_WRITES)
    await expect(status(page)).to_contain_text("3 of 3 writes ran")
    await run.click()
    await expect(status(page)).to_contain_text("It was not sent again")
    assert [each.headers["X-User-Email"] for each in server.runs] == ["seller@example.com"] * 3


async def test_a_script_shows_its_error_and_once_mended_its_value(page, console, gateway):
    await console(gateway, f"script?{AS_SELLER}")
    await run_in_editor(page, f"await things__{READ}()\n1 / 0")
    await expect(status(page)).to_contain_text("The script failed, at line 2")
    await run_in_editor(page, f"print({SCRIPT!r})\n6 * 7")
    await expect(page.locator("pre")).to_contain_text(["No writes were made", SCRIPT, '"value": 42'])


async def test_a_script_is_cancelled_where_it_was_run_and_says_what_was_written(page, console, guarded, server):
    await console(guarded, f"script?{AS_SELLER}")
    await run_in_editor(page, THREE_WRITES)
    await expect(page.get_by_text("1 completed, 2 awaiting approval")).to_be_visible()
    await press(page, "button", "Cancel the script")
    await expect(page.get_by_text("1 completed, 2 cancelled")).to_be_visible()
    await expect(page.get_by_role("button", name="Cancel")).to_have_count(0)
    await expect(page.locator("pre")).to_contain_text("1 of 3 writes ran")
    await press(page, "link", "Open this call")
    await expect(page.get_by_text("It was cancelled by seller@example.com")).to_be_visible()
    await expect(page.locator("pre")).to_contain_text("1 of 3 writes ran")
    assert len(server.runs) == 1


async def test_a_scripts_page_follows_its_calls_and_opens_its_code_only_when_asked(page, console, guarded, audit):
    script = await run_script(guarded, THREE_WRITES)
    _, second, third = script["calls"]
    await hurry(page)
    await console(guarded, f"call?id={script['id']}")
    await expect(page.get_by_text("1 completed, 2 awaiting approval")).to_be_visible()
    await expect(page.locator(".title .badge")).to_have_text("waiting for its calls")
    assert audit("content_read") == []
    await press(page, "button", "Show them")
    await expect(page.locator("pre span")).to_have_text(THREE_WRITES.splitlines())

    await guarded.send("POST", f"calls/{second['id']}/approval", SELLER, json={"approved": True})
    await expect(row(page, "2. ")).to_contain_text("completed")
    await expect(page.locator("pre")).to_contain_text("import asyncio")
    await guarded.send("POST", f"calls/{third['id']}/approval", SELLER, json={"approved": False})
    await expect(page.get_by_role("listitem").last).to_contain_text("The script failed.")
    await expect(status(page)).to_contain_text("2 of 3 writes ran")

    await row(page, "3. ").get_by_role("link").click()
    await expect(page.get_by_text("It was denied by seller@example.com")).to_be_visible()
    await press(page, "link", "a script")
    await expect(page.get_by_text(script["id"])).to_be_visible()


async def test_only_a_scripts_held_calls_are_counted_as_waiting(page, console, guarded):
    await run_script(guarded, THREE_WRITES)
    visit = await console(guarded)
    await press(page, "link", "2 for an approval")
    await expect(page.locator("tbody tr")).to_contain_text(["Made by a script"] * 2)
    await expect(row(page, "run_script")).to_have_count(0)
    await visit("calls")
    await expect(row(page, "run_script")).to_contain_text("waiting for its calls")
    await expect(page.locator("tbody tr")).to_have_count(4)
    await visit(f"approvals?{AS_SELLER}")
    await expect(page.get_by_role("heading", level=3)).to_have_text(["A script's calls"])
    await expect(page.locator("tbody tr")).to_contain_text([f"things__{WRITE}"] * 2)
    await press(page, "link", "Open the script")
    await press(page, "button", "Cancel the script")
    await expect(page.locator(".story")).to_contain_text("It was cancelled")


async def test_the_command_line_lists_a_scripts_calls_under_it_as_its_page_does(cli, guarded):
    script = await run_script(guarded, THREE_WRITES)
    listed = (await cli("calls", script["id"], "--url", guarded.url)).stdout
    assert re.findall(r"^ *([0-9a-f]{32}) ", listed, re.MULTILINE) == [
        each["id"] for each in (script, *script["calls"])
    ]
