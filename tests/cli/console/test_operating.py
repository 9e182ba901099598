"""Finding out what happened, and doing something about it."""

import asyncio
import json

import pytest
from playwright.async_api import expect

from ...support import scripted as do
from ...support.harness import COLLEAGUE, user
from ...support.scripted import READ, WRITE, tool
from .conftest import AS_SELLER, SCRIPT, hurry, press, row, unaware


async def test_a_call_in_doubt_is_found_from_the_first_page_read_and_resolved(page, console, gateway, server, audit):
    server.script.append(do.run_and_error(-32603, SCRIPT))
    await gateway.call(WRITE, {"note": "marked"}, user() | {"X-Request-Id": "request-7"})
    await console(gateway)
    await expect(page.get_by_role("heading", name="1 call in doubt")).to_be_visible()
    await expect(page.get_by_role("link", name="1 in doubt")).to_be_visible()
    assert audit("content_read") == []
    await press(page, "link", "things__")
    await expect(page.get_by_text("request-7")).to_be_visible()
    await expect(page.get_by_role("main")).to_contain_text(SCRIPT)
    await expect(page.get_by_text("marked")).to_have_count(0)
    reads = len(audit("content_read"))
    await press(page, "button", "Show them")
    await expect(page.locator("pre")).to_contain_text("marked")
    assert len(audit("content_read")) == reads + 1
    await page.get_by_label("It did not run").check()
    await page.get_by_label("How you know").fill(f"Looked. {SCRIPT}")
    await page.keyboard.press("Enter")
    await expect(page.locator(".badge")).to_have_text("did not run")
    await expect(page.get_by_role("listitem").last).to_contain_text(f"Looked. {SCRIPT}")
    await press(page, "link", "Overview")
    await expect(page.get_by_text("Nothing does.")).to_be_visible()


async def test_a_running_call_is_cancelled_from_its_page(page, console, gateway, server):
    server.script.append(do.run_and_hang)
    call = await gateway.call(WRITE, wait_seconds=0.3)
    await console(gateway, f"call?id={call['id']}")
    await press(page, "button", "Cancel the call")
    await expect(page.locator(".story")).to_contain_text("It may have taken effect")
    await expect(page.get_by_role("button", name="Resolve")).to_be_visible()
    await expect(page.get_by_role("button", name="Cancel the call")).to_have_count(0)


async def test_open_pages_keep_themselves_current_and_say_what_to_do_about_a_dead_server(
    page, console, gateway, server
):
    await hurry(page)
    visit = await console(gateway, "calls")
    await expect(page.get_by_text("There is no durable call.")).to_be_visible()
    first_read = await page.locator("header p").text_content()
    await gateway.call(WRITE)
    await expect(row(page, WRITE)).to_contain_text("completed")
    assert first_read.startswith("Read at ")
    await expect(page.locator("header p")).not_to_have_text(first_read)
    await visit("servers")
    await expect(row(page, "Things").locator(".badge")).to_have_text("ok")
    await server.stop()
    await gateway.refresh()
    await expect(row(page, "Things")).to_contain_text("Fix: ")
    await visit("overview")
    await expect(page.get_by_role("heading", name="1 server unavailable")).to_be_visible()


async def test_search_forgives_or_says_what_it_needs_and_lives_in_the_address(page, console, gateway):
    await gateway.call(WRITE, who=user("Maria.Lopez@example.com"))
    await gateway.call(WRITE, who=COLLEAGUE)
    await console(gateway, "calls")
    await expect(row(page, WRITE)).to_have_count(2)
    await page.get_by_label("Made by").fill("MARIA ")
    await page.get_by_role("textbox", name="Tool").fill("Create")
    await page.keyboard.press("Enter")
    await expect(row(page, WRITE)).to_have_count(1)
    await page.get_by_label("Error code").fill("outcome unknown")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("No durable call matches.")).to_be_visible()
    await page.get_by_label("Error code").fill("no such")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("main").get_by_role("alert")).to_contain_text("outcome_unknown")
    await expect(page.get_by_role("row")).to_have_count(0)
    await page.go_back()
    await page.go_back()
    await page.reload()
    await expect(page.get_by_label("Made by")).to_have_value("MARIA")
    await expect(row(page, WRITE)).to_contain_text("Maria.Lopez")


async def test_the_chosen_user_outlives_a_reload_and_a_change_of_page(page, console, gateway):
    await console(gateway, "tools")
    await page.get_by_label("User", exact=True).fill("maria@example.com")
    await page.get_by_label("Roles").fill("Sales")
    await page.keyboard.press("Enter")
    await press(page, "link", "Calls")
    await page.reload()
    await press(page, "link", "Waiting")
    await expect(page.get_by_role("heading", level=2)).to_have_text("Waiting for maria@example.com")


async def test_the_error_of_an_approval_appears_where_it_was_given(page, console, launch, server):
    await hurry(page)
    gateway = await launch(server.entry(Approval="user"))
    for number in range(8):
        await gateway.call(WRITE, {"n": number})
    await console(gateway, f"approvals?{AS_SELLER}")
    last = page.locator("section").last
    await last.get_by_label("Reason").fill("Typed before the list changed")
    call_id = (await last.get_by_role("link").get_attribute("href")).rpartition("=")[2]
    async with unaware(page):
        await gateway.send("POST", f"calls/{call_id}/approval", json={"approved": False})
        await last.get_by_role("button", name="Approve").click()
        await expect(last.get_by_role("alert")).to_contain_text("already been denied by seller@example.com")
        await expect(last.get_by_role("alert")).to_be_in_viewport()
    await expect(last.locator(".row")).to_have_attribute("inert", "")
    await expect(last.get_by_label("Reason")).to_have_value("Typed before the list changed")
    assert server.runs == []


async def test_a_change_to_a_pinned_tool_is_marked_exactly(page, console, launch, scripted):
    def offered(first, second, description):
        schema = {"type": "object", "properties": {"a": {"type": first}, "b": {"type": second}}}
        return [tool(READ, schema) | {"description": description}]

    server = await scripted(offered("string", "number", "Reads a note, and sends none."))
    gateway = await launch(server.entry(Pinned=True))
    await gateway.tools()
    server.tools = offered("number", "string", "Reads a vote, and sends none.\u200b")
    await gateway.refresh()
    await console(gateway, "servers")
    await press(page, "link", "1 held for review")
    await expect(page.locator("ins")).to_have_text(["v", "\\u{200b}", "number", "string"])
    await expect(page.locator("del")).to_have_text(["n", "string", "number"])
    await press(page, "button", "Accept")
    await expect(page.get_by_text("This form is no longer held.")).to_be_visible()
    assert f"things__{READ}" in await gateway.tools()


async def test_a_broken_registry_keeps_its_table_and_each_bad_entry_has_a_row(page, console, launch, server):
    gateway = await launch(server.entry(), server.entry(), server.entry(Name="Roleless", roles=""))
    await console(gateway, "servers")
    await expect(row(page, "Things").locator(".badge")).to_have_text(["ok", "invalid"])
    await expect(row(page, "Roleless")).to_contain_text("no roles")
    await expect(row(page, "Roleless").locator(".badge.good")).to_have_count(0)
    gateway.file.write_text(json.dumps([server.entry()]).replace(",", "", 1))
    await press(page, "button", "Refresh now")
    await expect(page.get_by_text("The registry cannot be read.")).to_be_visible()
    await expect(page.get_by_role("main")).to_contain_text("line 1")
    await expect(row(page, "Roleless")).to_be_visible()


@pytest.mark.parametrize(
    "odd", [{"properties": {"a": {}}, "required": None}, {"properties": {"a": {"description": {"toString": 1}}}}]
)
async def test_an_odd_question_hides_no_approval(page, console, launch, server, odd):
    gateway = await launch(server.entry(Tools={READ: {"Approval": "user"}}))
    asked = {"q": {"method": "elicitation/create", "params": {"message": "Which?", "requestedSchema": odd}}}
    server.script.append(do.result({"resultType": "input_required", "inputRequests": asked}))
    assert (await gateway.call(WRITE, can_ask_user=True))["status"] == "awaiting_input"
    await gateway.call(READ)
    await console(gateway, f"approvals?{AS_SELLER}")
    await expect(page.get_by_role("button", name="Approve")).to_be_visible()
    await expect(page.locator("section")).to_have_count(2)


async def test_waiting_is_audited_once_and_no_card_moves_when_one_is_decided(page, console, launch, server, audit):
    await hurry(page)
    gateway = await launch(server.entry(Approval="Manager"))
    for number in range(2):
        await gateway.call(WRITE, {"n": number})
    await console(gateway, "approvals?as=manager@example.com&roles=Manager")
    first, second = (page.locator("section").nth(n) for n in range(2))
    top, read_at = await second.evaluate("card => card.offsetTop"), await page.locator("header p").text_content()
    await expect(page.locator("header p")).not_to_have_text(read_at)
    assert len(audit("content_read")) == 2
    await first.get_by_role("button", name="Approve").click()
    await expect(first.locator(".badge")).to_have_text("completed")
    assert await second.evaluate("card => card.offsetTop") == top


async def test_a_result_that_was_shown_is_taken_away_when_the_call_changes(page, console, gateway, server):
    await hurry(page)
    server.script.append(do.after(gate := asyncio.Event()))
    await console(gateway, f"call?id={(await gateway.call(WRITE, wait_seconds=0.3))['id']}")
    await press(page, "button", "Show them")
    await expect(page.get_by_text("It has none.")).to_be_visible()
    gate.set()
    await expect(page.locator(".badge")).to_have_text("completed")
    await expect(page.get_by_text("It has none.")).to_have_count(0)


async def test_a_servers_object_cannot_pose_as_an_element(page, console, gateway, server):
    posing = {"tag": "img", "properties": {"src": "data:,"}, "children": []}
    params = {"message": "Which?", "requestedSchema": {"properties": {"a": {"title": posing, "description": [posing]}}}}
    asked = {"q": {"method": "elicitation/create", "params": params}}
    server.script.append(do.result({"resultType": "input_required", "inputRequests": asked}))
    await gateway.call(WRITE, can_ask_user=True)
    await console(gateway, f"approvals?{AS_SELLER}")
    await expect(page.get_by_role("button", name="Answer")).to_be_visible()
    await expect(page.locator("img")).to_have_count(0)
