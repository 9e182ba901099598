"""Deciding a turn's calls in one table, and undoing them."""

import pytest
from playwright.async_api import expect

from ...support import scripted as do
from ...support.deals import CREATE, DELETE, TOOLS, UPDATE, Deals
from ...support.harness import ADMIN, SELLER, user
from ...support.model_calls import run_turn, tool_call
from ...support.scripted import WRITE, tool
from .conftest import AS_SELLER, SCRIPT, hurry, press, row, status, unaware
from .test_looks import look

AS_MANAGER = "as=manager@example.com&roles=Manager"


@pytest.fixture
async def deals(scripted):
    return Deals(await scripted(TOOLS))


def moves(count):
    return [tool_call(UPDATE, {"id": f"D{n}", "date": "new", "percent": 5.0}, f"c{n}") for n in range(count)]


async def edit(gateway, call, **arguments):
    body = {"approved": True, "arguments": call["approval"]["arguments"] | arguments}
    assert (await gateway.send("POST", f"calls/{call['id']}/approval", SELLER, json=body)).status_code == 200


async def test_edits_and_ticks_outlast_a_refresh_and_a_refused_row_stays(page, console, launch, deals):
    guard = {"When": "args.percent > 50", "Deny": "Discounts stop at 50%."}
    gateway = await launch(deals.entry(update_deal={"Approval": "user", "Guards": guard}))
    turn = await run_turn(gateway, *moves(4))
    await hurry(page)
    await console(gateway, f"approvals?{AS_SELLER}")
    await row(page, '"D0"').get_by_role("checkbox").uncheck()
    await row(page, '"D1"').get_by_role("button", name="Edit").click()
    await (percent := page.get_by_label("percent of call")).fill("lots")
    await gateway.send("DELETE", f"calls/{turn['calls'][3]['id']}")
    await expect(row(page, '"D3"')).to_contain_text("cancelled")
    await expect(percent).to_be_focused()
    await press(page, "button", "Approve 2, drop 1")
    await expect(status(page)).to_contain_text('"lots" is not a number')
    await percent.fill("60")
    await press(page, "button", "Approve 2, drop 1")
    await expect(row(page, "old 1")).to_contain_text("Discounts stop at 50%.")
    await percent.fill("7.5")
    await press(page, "button", "Approve 1$")
    await expect(page.get_by_text("1 cancelled, 2 completed, 1 dropped.")).to_be_visible()
    assert [(given["id"], given["percent"]) for _, given in deals.writes] == [("D2", 5), ("D1", 7.5)]


async def test_an_edit_keeps_each_values_type_and_those_left_alone(page, console, launch, scripted):
    server = await scripted([tool(WRITE, {"type": "object"})])
    gateway = await launch(server.entry(Approval="user"))
    given = {"zip": "01", "on": True, "tags": ["a"], "big": 10**21 + 1, "note": f"{SCRIPT}\r\n\u202e", "none": None}
    await run_turn(gateway, tool_call(WRITE, given, "c"))
    await console(gateway, f"approvals?{AS_SELLER}")
    await expect(row(page, "zip")).to_contain_text("\\u{202e}")
    await press(page, "button", "Edit")
    await page.get_by_label("zip of").fill("02")
    await page.get_by_label("on of").select_option("false")
    await page.get_by_label("tags of").fill('["b", 2]')
    await press(page, "button", "Approve 1")
    await expect(row(page, "zip")).to_contain_text("completed")
    assert [run.params["arguments"] for run in server.runs] == [given | {"zip": "02", "on": False, "tags": ["b", 2]}]


async def test_an_approver_cannot_edit_nor_approve_an_edit_unseen(page, console, launch, deals):
    gateway = await launch(deals.entry(update_deal={"Approval": "Manager"}))
    turn = await run_turn(gateway, *moves(2))
    alone = await gateway.call(UPDATE, {"id": "D9", "date": "new"})
    await hurry(page)
    await console(gateway, f"approvals?{AS_MANAGER}")
    card = page.locator("section", has_text="What would change")
    await expect(card.locator("del, ins")).to_have_text(['"old 9"', '"new"'])
    await expect(page.get_by_role("button", name="Edit")).to_have_count(0)
    await edit(gateway, turn["calls"][1], date="edited")
    await expect(row(page, '"edited"')).to_contain_text("This has changed since it was first shown.")
    async with unaware(page):
        await edit(gateway, alone, date="edited")
        await card.get_by_role("button", name="Approve").click()
        await expect(card.get_by_role("alert")).to_contain_text("not the call's arguments")
    await expect(card.locator("ins")).to_have_text(['"new"', '"edited"'])
    await press(page, "button", "Approve 1")
    await expect(row(page, '"D0"')).to_contain_text("completed")
    await look(page, "batch-edited-meanwhile")
    assert [given["id"] for _, given in deals.writes] == ["D0"]
    await row(page, '"edited"').get_by_role("checkbox").check()
    await press(page, "button", "Approve 1")
    await expect(page.get_by_text("2 completed.")).to_be_visible()
    await expect(page.get_by_role("button", name="Undo")).to_have_count(0)
    assert deals.dates(2) == ["new", "edited"]


async def test_a_calls_page_lets_its_owner_undo_it_or_its_turn(page, console, launch, deals):
    gateway = await launch(deals.entry(delete_deal={"Approval": "Manager"}))
    turn = await run_turn(gateway, *moves(2), tool_call(CREATE, {"id": "N"}, "n"))
    visit = await console(gateway, f"call?id={turn['calls'][0]['id']}&{AS_MANAGER}")
    await expect(page.get_by_text("Timeline")).to_be_visible()
    await expect(page.get_by_role("button", name="Undo")).to_have_count(0)
    await visit(f"call?id={turn['calls'][0]['id']}&{AS_SELLER}")
    await press(page, "button", "Undo…")
    await press(page, "button", "Undo 1 write")
    await expect(page.get_by_text("1 restored.")).to_be_visible()
    assert deals.dates(2) == ["old 0", "new"]
    await press(page, "button", "Undo its whole turn")
    await expect(row(page, '"D0"')).to_contain_text("It has an undo already.")
    await press(page, "button", "Undo 2 writes")
    await expect(page.get_by_text("1 restored. 1 waiting for a person.")).to_be_visible()
    assert deals.dates(2) == ["old 0", "old 1"]
    assert DELETE not in dict(deals.writes)


async def test_a_batch_outlasts_a_refusal_and_tells_anothers_denial_from_its_own(page, console, launch, deals):
    gateway = await launch(deals.entry(update_deal={"Approval": "Manager"}))
    turn = await run_turn(gateway, *moves(3))
    await hurry(page)
    await console(gateway, f"approvals?{AS_MANAGER}")
    await row(page, '"D0"').get_by_role("checkbox").uncheck()
    await page.route("**/api/v1/**", lambda route: route.fulfill(status=401, json={"detail": "Sign in again."}))
    await expect(page.get_by_role("main").get_by_role("alert")).to_have_text("Sign in again.")
    other = user("other@example.com", "Manager")
    await gateway.send("POST", f"calls/{turn['calls'][1]['id']}/approval", other, json={"approved": False})
    await page.unroute("**/api/v1/**")
    await expect(row(page, '"D1"')).to_contain_text("other@example.com denied it")
    await press(page, "button", "Approve 1, drop 1")
    await expect(page.get_by_text("1 completed, 1 dropped, 1 failed.")).to_be_visible()


async def test_ticks_and_edits_outlast_a_look_at_a_call_and_enter_adds_no_line(page, console, launch, deals):
    gateway = await launch(deals.entry(update_deal={"Approval": "user"}))
    await run_turn(gateway, *moves(3))
    await console(gateway, f"approvals?{AS_SELLER}")
    await row(page, '"D0"').get_by_role("checkbox").uncheck()
    await row(page, '"D1"').get_by_role("button", name="Edit").click()
    await page.get_by_label("date of call").fill("mine")
    await page.keyboard.press("Enter")
    await row(page, '"D2"').get_by_role("link").click()
    await expect(page.locator(".story")).to_be_visible()
    await page.go_back()
    await page.reload()
    await press(page, "button", "Approve 2, drop 1")
    await expect(page.get_by_text("2 completed, 1 dropped.")).to_be_visible()
    assert deals.dates(3) == ["old 0", "mine", "new"]


async def test_a_call_that_was_edited_elsewhere_is_shown_with_the_values_that_ran(page, console, launch, deals):
    gateway = await launch(deals.entry(update_deal={"Approval": "user"}))
    alone, turn = await gateway.call(UPDATE, {"id": "D9", "date": "first"}), await run_turn(gateway, *moves(1))
    await hurry(page)
    await console(gateway, f"approvals?{AS_SELLER}")
    await expect(page.locator("section")).to_have_count(2)
    await edit(gateway, alone, date="second")
    await edit(gateway, turn["calls"][0], id="D5")
    await expect(page.locator("section", has_text='"first"')).to_contain_text(
        'Its user changed it to {"date":"second"}'
    )
    await expect(row(page, "completed").locator(".value")).to_have_text(['"D5"', '"new"', "5"])


async def test_dropping_a_call_that_another_has_denied_says_that_the_reason_is_not_kept(page, console, launch, deals):
    gateway = await launch(deals.entry(update_deal={"Approval": "Manager"}))
    turn = await run_turn(gateway, *moves(1))
    await hurry(page)
    await console(gateway, f"approvals?{AS_MANAGER}")
    await row(page, '"D0"').get_by_role("checkbox").uncheck()
    async with unaware(page):
        other = user("other@example.com", "Manager")
        await gateway.send("POST", f"calls/{turn['calls'][0]['id']}/approval", other, json={"approved": False})
        await press(page, "button", "Drop 1")
        await expect(status(page)).to_have_text("Approved 0, dropped 0.")
    await expect(row(page, "other@example.com denied it")).to_contain_text("your reason is not kept")


async def test_an_undo_asks_again_if_more_can_be_undone_than_was_shown(page, console, launch, deals):
    async def write_and_lose_the_answer(seen):
        given = seen.params["arguments"]
        deals.records[given["id"]] |= given
        return await do.run_and_drop(seen)

    gateway = await launch(deals.entry())
    deals.server.script.append(write_and_lose_the_answer)
    calls = [await gateway.ended(each) for each in (await run_turn(gateway, *moves(2)))["calls"]]
    sure, in_doubt = sorted(calls, key=lambda each: each["status"])
    await console(gateway, f"call?id={sure['id']}&{AS_SELLER}")
    await press(page, "button", "Undo its whole turn")
    await expect(page.get_by_text("1 of 2 writes can be undone.")).to_be_visible()

    async def resolve_and_lose_the_request(route):
        found = {"ran": True, "note": "Seen."}
        await gateway.send("POST", f"admin/calls/{in_doubt['id']}/resolution", ADMIN, json=found)
        await route.abort()

    await page.route("**/undo?*", resolve_and_lose_the_request, times=1)
    await press(page, "button", "Undo 1 write")
    await expect(page.get_by_text("More can be undone than you were shown")).to_be_visible()
    assert deals.dates(2) == ["new", "new"]
    await press(page, "button", "Undo 2 writes")
    await expect(page.get_by_text("2 restored.")).to_be_visible()


async def test_a_row_that_has_changed_stays_left_out_after_a_reload_however_large(page, console, launch, scripted):
    gateway = await launch((await scripted([tool(WRITE, {"type": "object"})])).entry(Approval="Manager"))
    turn = await run_turn(gateway, *(tool_call(WRITE, {"n": n, "text": "x" * 200_000}, f"c{n}") for n in range(14)))
    await hurry(page)
    await console(gateway, f"approvals?{AS_MANAGER}")
    for is_ticked in (False, True):
        await page.get_by_label("All", exact=True).set_checked(is_ticked)
    await edit(gateway, turn["calls"][0], text="edited")
    await expect(page.get_by_role("button", name="Approve 13")).to_be_visible()
    await page.reload()
    await expect(page.get_by_role("button", name="Approve 13")).to_be_visible()


async def test_one_approvers_reason_and_ticks_are_not_the_nexts(page, console, launch, deals):
    rule = {"Approval": "user", "Guards": {"When": "true", "Approval": "Manager"}}
    gateway = await launch(deals.entry(update_deal=rule))
    await run_turn(gateway, *moves(1))
    await gateway.call(UPDATE, {"id": "D9", "date": "new"})
    visit = await console(gateway, f"approvals?{AS_SELLER}")
    for label, button in (("Reason for", "Approve 1"), ("Reason (", "Approve$")):
        await page.get_by_label(label).fill("The customer agreed.")
        await press(page, "button", button)
    await expect(page.get_by_text("It is held for approval by manager.")).to_have_count(2)
    await visit(f"approvals?{AS_MANAGER}")
    await expect(page.get_by_role("heading", level=2)).to_contain_text("manager@example.com")
    await expect(page.get_by_role("button", name="Approve 1")).to_be_visible()
    for label in ("Reason for", "Reason ("):
        await expect(page.get_by_label(label)).to_have_value("")


async def test_an_undo_whose_approval_is_refused_is_shown_as_waiting(page, console, launch, deals):
    gateway = await launch(deals.entry(update_deal={"Approval": "user"}))
    call = await gateway.call(UPDATE, {"id": "D0", "date": "new"})
    await edit(gateway, call)
    await gateway.ended(call)
    await console(gateway, f"call?id={call['id']}&{AS_SELLER}")
    busy = {"code": "unavailable", "detail": "The store is busy."}
    await page.route("**/api/v1/approvals", lambda route: route.fulfill(status=503, json=busy))
    await press(page, "button", "Undo…")
    await press(page, "button", "Undo 1 write")
    await expect(page.get_by_text("1 waiting for a person.")).to_be_visible()
    await expect(row(page, "awaiting approval")).to_contain_text("The store is busy.")
