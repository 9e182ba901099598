"""What waits for a person is all shown, and so is what came of their answer."""

import asyncio

import pytest
from playwright.async_api import expect

from ...support import scripted as do
from ...support.deals import TOOLS, UPDATE, Deals
from ...support.harness import user
from ...support.scripted import READ, WRITE, tool
from .conftest import AS_SELLER, hurry, press, row, status, unaware

AS_MANAGER = "as=manager@example.com&roles=Manager"


@pytest.fixture(autouse=True)
async def hurried(page):
    await hurry(page)


async def ask(gateway, server, **properties):
    params = {"message": "Who is told?", "requestedSchema": {"type": "object", "properties": properties}}
    asked = {"q": {"method": "elicitation/create", "params": params}}
    server.script.append(do.result({"resultType": "input_required", "inputRequests": asked}))
    await gateway.call(WRITE, can_ask_user=True)


async def test_a_form_is_locked_while_it_is_sent_again_and_the_focus_is_kept(page, console, gateway, server):
    server.script.append(do.run_and_error(-32603))
    await console(gateway, f"call?id={(await gateway.call(WRITE))['id']}")
    await page.get_by_label("It did not run").check()
    await page.get_by_label("How you know").fill(" ")
    await press(page, "button", "Resolve")
    await expect(status(page)).to_contain_text("not blank")
    await expect(page.get_by_role("button", name="Resolve")).to_be_focused()
    await page.get_by_label("How you know").fill("Looked.")
    await page.route("**/resolution", lambda route: route.abort())
    await press(page, "button", "Resolve")
    await expect(status(page)).to_contain_text("being sent again")
    await page.get_by_label("It ran").click(force=True)
    await expect(page.get_by_label("It did not run")).to_be_checked()
    await page.unroute("**/resolution")
    await expect(page.get_by_label("How you know")).to_be_hidden()
    await expect(page.locator("main :focus")).to_contain_text("Resolved: it did not run.")


async def test_the_focus_stays_by_a_call_that_is_cancelled(page, console, launch, server):
    gateway = await launch(server.entry(Approval="user"))
    await console(gateway, f"call?id={(await gateway.call(WRITE))['id']}")
    await press(page, "button", "Cancel")
    await expect(page.get_by_role("button", name="Cancel")).to_be_hidden()
    await expect(page.locator("main :focus")).to_contain_text("It was cancelled")


async def test_each_card_shows_how_its_call_ended_and_who_decided_first(page, console, launch, scripted):
    deals = Deals(await scripted(TOOLS))
    gateway = await launch(deals.entry(update_deal={"Approval": "Manager"}))
    _, denied = [await gateway.call(UPDATE, {"id": each, "date": "new"}) for each in ("D1", "D2")]
    await console(gateway, f"approvals?{AS_MANAGER}")
    first, second = (page.locator("section", has_text=each) for each in ('"D1"', '"D2"'))
    deals.records["D1"]["date"] = "theirs"
    await first.get_by_role("button", name="Approve").click()
    await expect(first.get_by_role("status")).to_contain_text("stale_approval")
    other = user("other@example.com", "Manager")
    async with unaware(page):
        await gateway.send("POST", f"calls/{denied['id']}/approval", other, json={"approved": False})
        await second.get_by_role("button", name="Deny").click()
    await expect(second.get_by_role("status")).to_contain_text("Someone else decided first")
    await expect(second.get_by_role("status")).to_contain_text("other@example.com denied it")


async def test_what_waits_behind_a_page_of_newer_calls_is_shown(page, console, launch, server):
    twice = {"Approval": "user", "Guards": {"When": "true", "Approval": "Manager"}}
    rules = {READ: {"Approval": "Finance"}, do.IDEMPOTENT: twice}
    gateway = await launch(server.entry(Tools=rules))
    await ask(gateway, server)
    older = await gateway.call(do.IDEMPOTENT)
    for start in range(0, 200, 10):
        await asyncio.gather(*(gateway.call(READ, {"n": start + n}) for n in range(10)))
    await console(gateway, f"approvals?{AS_SELLER}")
    await expect(page.get_by_text("Who is told?")).to_be_visible()
    await console(gateway, f"approvals?{AS_MANAGER}")
    await expect(page.get_by_role("heading", level=2)).to_contain_text("manager@example.com")
    await expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    await gateway.send("POST", f"calls/{older['id']}/approval", json={"approved": True})
    await expect(page.get_by_role("button", name="Approve")).to_be_visible()


async def test_a_declined_question_says_so(page, console, gateway, server):
    await ask(gateway, server)
    await console(gateway, f"approvals?{AS_SELLER}")
    await press(page, "button", "Decline")
    await expect(status(page)).to_contain_text("Declined.")
    await expect(status(page)).to_contain_text("completed")
    await expect(status(page)).to_be_focused()


async def test_a_question_has_its_servers_labels_defaults_and_formats(page, console, gateway, server):
    defaults = {"seats": 2, "urgent": False, "at": "2027-03-01T09:30:00.000Z"}
    types = {
        "seats": {"type": "integer"},
        "urgent": {"type": "boolean"},
        "at": {"type": "string", "format": "date-time"},
    }
    fields = {name: types[name] | {"default": value} for name, value in defaults.items()}
    await ask(gateway, server, to={"type": "string", "title": "Their address", "format": "email"}, **fields)
    await console(gateway, f"approvals?{AS_SELLER}")
    for address in ("nomail", "ana@example.com"):
        await page.get_by_label("Their address").fill(address)
        await press(page, "button", "Answer")
    await expect(status(page)).to_contain_text("completed")
    assert server.runs[1].params["inputResponses"]["q"]["content"] == defaults | {"to": "ana@example.com"}


async def test_text_holds_a_line_break_and_json_shows_its_shape(page, console, launch, scripted):
    properties = {"note": {"type": "string"}, "lines": {"type": "array", "items": {"$ref": "#/$defs/Line"}}}
    schema = {"type": "object", "properties": properties, "$defs": {"Line": {"properties": {"sku": {}}}}}
    server = await scripted([tool(READ, schema)])
    await console(await launch(server.entry()), f"tools?{AS_SELLER}&tool=things__{READ}")
    await page.get_by_text("The shape of lines").click()
    await expect(page.get_by_text('"sku"')).to_be_visible()
    for key in ("a", "Shift+Enter", "b", "Enter"):
        await page.get_by_label("note").press(key)
    await expect(status(page)).to_contain_text("completed")
    assert server.runs[0].params["arguments"] == {"note": "a\nb"}


async def test_a_frozen_gateway_is_named_while_the_read_still_waits(page, console, gateway):
    await console(gateway, "servers")
    await expect(row(page, "Things")).to_be_visible()
    waiting = []
    await page.route("**/api/v1/**", lambda route: waiting.append(route.request))
    await expect(page.locator("#lost")).to_contain_text("The gateway is lost")
    assert any(not request.failure for request in waiting if not request.url.endswith("/me"))
