"""Finding a call, trying one, and following it, with nothing on the page that has stopped being true."""

import asyncio

import pytest
from playwright.async_api import expect

from shared.operations import finder

from ...support import programs
from ...support import scripted as do
from ...support.authorization import REDIRECT
from ...support.harness import ADMIN, SELLER, user
from ...support.scripted import IDEMPOTENT, WRITE, tool
from .conftest import AS_SELLER, hurry, press, row, status

TRY = f"tools?{AS_SELLER}&tool=things__"


async def test_a_search_finds_every_address_with_that_part_however_far_back(page, console, gateway, monkeypatch):
    monkeypatch.setattr(finder, "MAX_READS", 2)
    for name in ("lopez", "maria.lopez", "ana", "bo", "cy", "di"):
        await gateway.call(WRITE, who=user(f"{name}@example.com"))
    visit = await console(gateway, "calls?user=maria")
    await expect(row(page, WRITE)).to_contain_text("maria.lopez")
    await visit("calls?user=lopez@example.com")
    await expect(row(page, WRITE)).to_have_count(2)


async def test_a_verdict_goes_when_the_form_changes_and_the_arguments_stay(page, console, gateway):
    async def edit_meanwhile(route):
        await page.get_by_label("Arguments").fill('{"n": 60}')
        await route.continue_()

    await console(gateway, TRY + WRITE)
    for field, value in (("Arguments", '{"n": 1}'), ("Region", "north")):
        await press(page, "button", "Try the rules")
        await expect(status(page)).to_contain_text("would run")
        await page.get_by_label(field).fill(value)
        await expect(status(page)).to_contain_text("The form has changed")
    await press(page, "button", "Try the rules")
    await expect(status(page)).to_contain_text("Look as this user")
    await press(page, "button", "Look as this user")
    await expect(page.get_by_label("Arguments")).to_have_value('{"n": 1}')
    await page.route("**/admin/explain", edit_meanwhile, times=1)
    await press(page, "button", "Try the rules")
    await expect(status(page)).to_contain_text("The form has changed")


async def test_a_call_that_did_not_run_is_made_afresh_and_leads_to_the_managers_list(page, console, launch, server):
    await hurry(page)
    gateway = await launch(server.entry(Tools={WRITE: {"Guards": {"When": "true", "Approval": "user.manager"}}}))
    await console(gateway, f"{TRY}{WRITE}&manager=wrong@example.com")
    await press(page, "button", "Run")
    await expect(status(page)).to_contain_text("wrong@example.com")
    await press(page, "button", "Cancel the call")
    await expect(page.get_by_text("The tool did not run.")).to_be_visible()
    await page.get_by_label("Manager").fill("boss@example.com")
    await press(page, "button", "Look as this user")
    await press(page, "button", "Run")
    await press(page, "link", "boss@example.com")
    await expect(page.get_by_role("heading", level=2)).to_have_text("Waiting for boss@example.com")
    await expect(page.get_by_role("button", name="Approve")).to_have_count(1)


async def test_progress_is_shown_with_cancel_and_a_cancelled_idempotent_call_needs_nobody(
    page, console, gateway, server
):
    async def report_and_hang(seen):
        stream = await seen.stream()
        progress = {"progressToken": seen.params["_meta"]["progressToken"], "progress": 1, "total": 4}
        await stream.write(do.event({"jsonrpc": "2.0", "method": "notifications/progress", "params": progress}))
        await asyncio.Event().wait()

    await hurry(page)
    server.script.append(report_and_hang)
    await console(gateway, TRY + IDEMPOTENT)
    for role, name in (("button", "Run"), ("link", "Open this call")):
        await press(page, role, name)
        await expect(page.locator("progress")).to_have_attribute("max", "4")
        await expect(page.get_by_role("button", name="Cancel the call")).to_be_visible()
    await expect(page.locator(".story")).to_be_visible()
    await expect(page.locator("progress")).to_have_attribute("value", "1")
    await press(page, "button", "Cancel the call")
    await expect(page.locator(".story")).to_contain_text("safe to repeat. Nothing needs doing.")
    await expect(page.locator(".badge")).to_have_text("cancelled")
    assert (await gateway.get("admin/overview", ADMIN))["in_doubt"]["count"] == 0


async def test_a_calls_arguments_stay_above_its_form_and_its_result_joins_them(page, console, gateway, server):
    await hurry(page)
    gate = asyncio.Event()
    server.script.append(do.after(gate))
    call = await gateway.call(WRITE, {"note": "marked"}, wait_seconds=0)
    await console(gateway, f"call?id={call['id']}")
    await press(page, "button", "Show them")
    await expect(page.get_by_text("It has none.")).to_be_visible()
    await expect(page.locator("section:has(pre) ~ * >> text=Cancel the call")).to_be_visible()
    gate.set()
    await expect(page.locator(".badge")).to_have_text("completed")
    await expect(page.get_by_text("It has none.")).to_have_count(0)
    await expect(page.locator("pre").first).to_contain_text("marked")


async def test_a_count_on_the_first_page_opens_a_list_of_as_many(page, console, gateway, server):
    server.script.append(do.run_and_drop)
    call = await gateway.call(WRITE)
    await gateway.send("POST", f"admin/calls/{call['id']}/resolution", ADMIN, json={"ran": True, "note": "Looked."})
    await gateway.call(WRITE, {"n": 1})
    visit = await console(gateway)
    for outcome in ("completed", "ran"):
        await visit("overview")
        await press(page, "link", f"1 {outcome}")
        await expect(row(page, WRITE).locator(".badge")).to_have_text([outcome])
        await expect(page.get_by_label("Since")).not_to_have_value("")


async def test_a_list_of_long_names_fits_the_window_and_back_returns_to_the_place(page, console, launch, scripted):
    name = "x" * 54
    gateway = await launch((await scripted([tool(name)])).entry())
    for n in range(12):
        await gateway.call(name, {"n": n}, user(f"{'m' * 60}@example.com"))
    await page.set_viewport_size({"width": 920, "height": 400})
    await console(gateway, "calls")
    await expect(row(page, name)).to_have_count(12)
    assert await page.evaluate("document.documentElement.scrollWidth") <= 920
    await row(page, name).last.get_by_role("link").click()
    await expect(page.locator(".story")).to_be_visible()
    await page.go_back()
    await expect(row(page, name).nth(11)).to_be_in_viewport()


def test_a_missing_chromium_fails_the_tests_in_ci(monkeypatch, tmp_path):
    monkeypatch.setenv("CI", "true")
    monkeypatch.setenv("PATH", str(tmp_path))  # Neither Chromium nor anything to install it with.
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as raised:
        programs.need(programs.chromium)
    assert raised.type is pytest.fail.Exception


async def test_a_call_that_needed_a_sign_in_is_made_afresh_after_it(page, console, launch, server, authorization):
    gateway = await launch(authorization.protect(server).entry(UserAuth="oauth"), **REDIRECT)
    await authorization.connect(gateway, SELLER)
    await hurry(page)
    await console(gateway, TRY + WRITE)
    server.script.append(do.status(401))
    server.script.append(do.status(401))
    await page.route("**/api/v1/calls", cannot_be_asked, times=1)
    await press(page, "button", "Run")
    await expect(status(page)).to_contain_text("The tool did not run.")
    server.script.clear()
    await authorization.connect(gateway, SELLER)
    await press(page, "button", "Run")
    await expect(status(page)).to_contain_text("completed")


async def cannot_be_asked(route):
    await route.continue_(post_data=route.request.post_data_json | {"can_ask_user": False})


async def test_a_verdict_follows_the_rules_and_a_role_is_not_taken_for_the_user(page, console, gateway, server):
    await hurry(page)
    await console(gateway, TRY + WRITE)
    await press(page, "button", "Try the rules")
    await expect(status(page)).to_contain_text("would run")
    await gateway.register(server.entry(Approval="Finance"))
    await expect(status(page)).to_contain_text("would be held")
    await press(page, "button", "Run")
    await expect(page.locator("p", has_text="held for approval")).to_contain_text("who has the role finance")
    await expect(page.locator("p", has_text="held for approval").get_by_role("link")).to_have_count(0)
