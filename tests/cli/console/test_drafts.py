"""What is sent is what the form shows, and what has been typed is not lost."""

import asyncio

import pytest
from playwright.async_api import expect

from ...support.scripted import WRITE, tool
from .conftest import AS_SELLER, hurry, press, status
from .test_waiting import ask

TRY = f"tools?{AS_SELLER}&tool=things__{WRITE}"


@pytest.fixture(autouse=True)
async def hurried(page):
    await hurry(page)


async def test_the_same_arguments_in_another_order_are_a_repeat_only_while_the_form_has_them(
    page, console, gateway, server
):
    await console(gateway, TRY)
    for typed, said in (('{"a": 1, "b": 2}', "completed"), ('{"b": 2, "a": 1}', "It was not sent again")):
        await page.get_by_label("Arguments").fill(typed)
        await press(page, "button", "Run$")
        await expect(status(page)).to_contain_text(said)
    await page.get_by_label("Arguments").fill('{"a": 3}')
    await expect(page.get_by_role("button", name="Run it again")).to_have_count(0)
    await page.reload()
    await expect(page.get_by_label("Arguments")).to_have_value('{"a": 3}')
    assert len(server.runs) == 1


async def test_enter_beside_the_rules_tries_them_and_a_user_typed_back_is_no_change(page, console, gateway, server):
    await console(gateway, TRY)
    for key in ("x", "Backspace"):
        await page.get_by_label("Region").press(key)
    await page.get_by_label("After untrusted content").press("Enter")
    await expect(status(page)).to_contain_text("would run")
    assert server.runs == []


async def test_a_control_shows_whatever_it_would_send(page, console, gateway, server):
    day = {"type": "string", "format": "date", "default": "2027-03-01T00:00:00Z"}
    await ask(gateway, server, day=day, stage={"enum": ["won"], "default": "gone"})
    await console(gateway, f"approvals?{AS_SELLER}")
    await expect(page.get_by_label("stage").locator(":checked")).to_have_text("gone")
    await page.get_by_label("stage").select_option("won")
    await press(page, "button", "Answer")
    await expect(status(page)).to_contain_text("completed")
    assert server.runs[1].params["inputResponses"]["q"]["content"] == {"stage": "won"}


async def test_arguments_that_the_fields_cannot_hold_are_written_as_json(page, console, launch, scripted):
    schema = {"type": "object", "properties": {"s": {"type": "string"}}, "required": ["s"]}
    server = await scripted([tool(WRITE, schema)])
    await console(await launch(server.entry()), TRY)
    await page.get_by_label("Write it as JSON").check()
    await page.get_by_label("Arguments").fill('{"s": "", "more": []}')
    await press(page, "button", "Run$")
    await expect(status(page)).to_contain_text("completed")
    assert [run.params["arguments"] for run in server.runs] == [{"s": "", "more": []}]


async def test_an_answer_outlasts_a_busy_store_and_a_change_of_page(page, console, gateway, server):
    await ask(gateway, server, note={"type": "string"})
    visit = await console(gateway, f"approvals?{AS_SELLER}")
    await page.get_by_label("note").press("a")
    busy = {"code": "unavailable", "detail": "The store is busy."}
    await page.route("**/api/v1/approvals", lambda route: route.fulfill(status=503, json=busy))
    await expect(page.locator("#lost")).to_contain_text("The store is busy.")
    await page.keyboard.press("b")
    await page.unroute("**/api/v1/approvals")
    await visit("servers")
    await page.go_back()
    await expect(page.get_by_label("note")).to_have_value("ab")


async def test_a_gateway_too_slow_for_the_pulse_still_draws_the_page(page, console, gateway):
    is_late = asyncio.Event()

    async def answer_late(route):
        if route.request.headers["x-user-email"].startswith("seller"):
            await is_late.wait()
            await route.continue_()

    visit = await console(gateway)
    await page.route("**/api/v1/me", answer_late)
    await visit(f"approvals?{AS_SELLER}")
    await expect(page.locator("#lost")).to_contain_text("has not answered")
    is_late.set()
    await expect(page.get_by_text("Nothing is waiting.")).to_be_visible()


async def test_a_slow_answer_does_not_scroll_away_from_where_the_reader_has_gone(page, console, launch, server):
    gateway, gate = await launch(server.entry(Approval="user")), asyncio.Event()
    for n in range(6):
        await gateway.call(WRITE, {"n": n})

    async def answer_late(route):
        await gate.wait()
        await route.continue_()

    await console(gateway, f"approvals?{AS_SELLER}")
    await page.route("**/approval", answer_late)
    await page.get_by_role("button", name="Approve").first.click()
    await page.get_by_label("Reason").last.click()
    gate.set()
    await expect(status(page)).to_contain_text("completed")
    await expect(page.get_by_label("Reason").last).to_be_in_viewport()


async def test_a_second_run_that_is_refused_does_not_forget_the_first(page, console, gateway, server):
    await console(gateway, TRY)
    for said in ("completed", "It was not sent again"):
        await press(page, "button", "Run$")
        await expect(status(page)).to_contain_text(said)
    busy = {"code": "unavailable", "detail": "The store is busy."}
    await page.route("**/api/v1/calls", lambda route: route.fulfill(status=503, json=busy), times=1)
    for button, said in (("Run it again", "The store is busy."), ("Run$", "It was not sent again")):
        await press(page, "button", button)
        await expect(status(page)).to_contain_text(said)
    assert len(server.runs) == 1


async def test_a_record_that_is_folded_away_is_still_named(page, console, gateway):
    await console(gateway, TRY)
    await page.get_by_text("Give the rules a record").click()
    await page.get_by_label("Record (").fill("{}")
    await page.reload()
    await expect(page.get_by_text("The rules are given a record")).to_be_visible()
