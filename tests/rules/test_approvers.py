"""Several approvers in turn, the user's own manager, and what they are shown."""

import asyncio
import time

import pytest

from shared.client import AsyncClient

from ..support import scripted as do
from ..support.harness import ADMIN, COLLEAGUE, MANAGER, SELLER, user
from ..support.processes import gateway_process, in_thread
from ..support.scripted import READ, WRITE

ASKER = user(manager="boss@example.com", workspace="w")
BOSS = user("Boss@example.com", "", workspace="elsewhere")
FINANCE = [user(f"finance{n}@example.com", "Finance", workspace="w") for n in range(2)]
PREVIEW = {"Tool": READ, "Arguments": {"id": "args.id"}, "Unchanged": "result.amount"}


def needing(*approvers):
    return [{"When": "true", "Approval": approver} for approver in approvers]


async def decide(gateway, call, who, approved=True):
    return (await gateway.send("POST", f"calls/{call['id']}/approval", who, json={"approved": approved})).status_code


async def test_each_distinct_approver_agrees_in_turn_and_the_user_first(launch, server, audit):
    rules = {WRITE: {"Guards": needing("Finance", "user.manager", "user")}}
    gateway = await launch(server.entry(Approval="Finance", Tools=rules))
    call, order = await gateway.call(WRITE, who=ASKER), [ASKER, FINANCE[0], BOSS]
    for step, who in enumerate(order):
        assert [len((await gateway.get("approvals", each))["calls"]) for each in order] == [n == step for n in range(3)]
        assert [await decide(gateway, call, later) for later in order[step + 1 :]] == [404] * (2 - step)
        assert server.runs == []
        assert [await decide(gateway, call, who, approved) for approved in (True, True, False)] == [200, 200, 409]
    assert (await gateway.ended(call, ASKER))["status"] == "completed"
    assert [record["rule"][-2] for record in audit("approval")] == ["2", "0", "1"]
    assert len(server.runs) == 1


async def test_two_who_decide_one_step_at_once_do_not_take_the_next(launch, server):
    gateways = [await launch(server.entry(Tools={WRITE: {"Guards": needing("Finance", "Legal")}})) for _ in range(2)]
    call = await gateways[0].call(WRITE, who=ASKER)
    assert await asyncio.gather(*map(decide, gateways, [call] * 2, FINANCE)) == [200, 200]
    assert (await gateways[0].get(f"calls/{call['id']}", ASKER))["approval"]["approver"] == "legal"


async def test_only_the_users_own_manager_decides_and_any_denial_ends_it(launch, server):
    gateway = await launch(server.entry(Tools={WRITE: {"Guards": needing("user.manager", "Finance")}}))
    call = await gateway.call(WRITE, who=ASKER)
    others = (
        MANAGER,
        COLLEAGUE,
        user("x@example.com", "user.manager", workspace="w"),
        user(manager="seller@example.com"),
    )
    assert [await decide(gateway, call, who) for who in (*others, ASKER)] == [404] * 4 + [403]
    assert [await decide(gateway, call, BOSS), await decide(gateway, call, FINANCE[0], False)] == [200, 200]
    assert (await gateway.ended(call, ASKER))["error"]["code"] == "denied"


async def test_each_approver_has_the_rules_minutes(launch, server):
    ahead, rules = 0, {WRITE: {"Guards": needing("user", "user.manager", "Finance"), "ApprovalMinutes": 120}}
    gateway = await launch(server.entry(Tools=rules), parts={"clock": lambda: time.time() + ahead})
    call, statuses = await gateway.call(WRITE, who=ASKER), []
    for who, minutes in ((ASKER, 119), (BOSS, 119), (FINANCE[0], 121)):
        ahead += minutes * 60
        statuses.append(await decide(gateway, call, who))
    assert statuses == [200, 200, 409]


@pytest.fixture
async def previewed(launch, server):
    async def look(seen):
        if seen.params["name"] == READ:
            return await server.look(seen) if server.look else seen.reply({"structuredContent": server.record})
        return None

    server.record, server.look, server.on["tools/call"] = {"amount": 100, "stage": "new"}, None, look
    rules = {READ: {"Redact": {"Fields": "amount", "Unless": "'hr' in user.roles"}}}
    return await launch(server.entry(Approval="user", Tools=rules | {WRITE: {"Preview": PREVIEW}}))


@pytest.mark.parametrize(("change", "code"), [({"stage": "won"}, None), ({"amount": 101}, "stale_approval")])
async def test_the_approver_sees_the_record_and_a_change_to_it_stops_the_write(previewed, server, change, code):
    call = await previewed.call(WRITE, {"id": 7}, user(roles="Sales,HR"))
    assert (await previewed.get("approvals"))["calls"][0]["approval"]["preview"] == {
        "amount": "[hidden]",
        "stage": "new",
    }
    assert server.requests()[0].params["arguments"] == {"id": 7}
    server.record |= change
    await decide(previewed, call, SELLER)
    error = (await previewed.ended(call))["error"]
    assert (error and error["code"], len(server.runs)) == (code, 0 if code else 1)


async def test_nobody_is_asked_to_approve_blind_and_an_outage_later_is_waited_out(previewed, server):
    async def away_once(seen):
        server.look = None
        return await do.status(503)(seen)

    server.look = away_once
    assert (await previewed.post_call(WRITE, {"id": 7})).status_code == 503
    assert (await previewed.post_call(WRITE)).status_code == 403
    call = await previewed.call(WRITE, {"id": 7})
    server.look = away_once
    await decide(previewed, call, SELLER)
    assert (await previewed.ended(call))["status"] == "completed"


async def test_a_preview_that_came_after_the_hold_was_seen_by_nobody(previewed, server):
    await previewed.register(server.entry(Approval="user"))
    call = await previewed.call(WRITE, {"id": 7})
    await previewed.register(server.entry(Approval="user", Tools={WRITE: {"Preview": PREVIEW}}))
    await decide(previewed, call, SELLER)
    assert (await previewed.ended(call))["error"]["code"] == "stale_approval"


async def test_the_demos_discount_and_salary(stack):
    process = await in_thread(stack, gateway_process("--demo"))
    client = await stack.enter_async_context(AsyncClient(process.url))
    seller = client.for_user("account.executive@example.com", "Sales,Admin", manager="sales.manager@example.com")
    deal = (await seller.call_tool("list_opportunities")).result["structuredContent"]["opportunities"][0]
    call = await seller.call_tool("apply_discount", {"id": deal["id"], "percent": 25})
    assert (call.approval.reason, call.approval.preview["amount"]) == ("The discount is over 20%.", deal["amount"])
    await client.for_user("sales.manager@example.com").approve(call.id)
    assert (await seller.wait_for_call(call.id)).result["structuredContent"]["amount"] == deal["amount"] * 0.75
    record = await seller.call_tool("get_employee", {"email": "sales.manager@example.com"})
    assert record.result["structuredContent"]["salary"] == "[hidden]"


async def test_a_decision_that_names_its_step_can_be_sent_again_by_one_who_fits_the_next(launch, server):
    gateway = await launch(server.entry(Tools={WRITE: {"Guards": needing("user.manager", "Finance")}}))
    call, both = await gateway.call(WRITE, who=ASKER), user("boss@example.com", "Finance", workspace="w")
    for _ in range(2):
        decision = {"approved": True, "approver": "user.manager"}
        answer = await gateway.send("POST", f"calls/{call['id']}/approval", both, json=decision)
        assert answer.json()["approval"]["approver"] == "finance"


async def test_a_fixed_value_that_the_approver_did_not_see_is_not_sent(launch, server):
    gateway = await launch(server.entry(Approval="user", Tools={WRITE: {"FixedArguments": {"a": "1"}}}))
    call = await gateway.call(WRITE)
    await gateway.register(server.entry(Approval="user", Tools={WRITE: {"FixedArguments": {"a": "2"}}}))
    await decide(gateway, call, SELLER)
    assert (await gateway.ended(call))["error"]["code"] == "stale_approval"


async def test_a_writes_own_redaction_covers_its_preview(previewed, server):
    await previewed.register(
        server.entry(Approval="user", Tools={WRITE: {"Preview": PREVIEW, "Redact": {"Fields": "stage"}}})
    )
    assert (await previewed.call(WRITE, {"id": 7}))["approval"]["preview"] == {"amount": 100, "stage": "[hidden]"}


async def test_explain_knows_of_a_preview_that_cannot_be_asked_for(previewed, server):
    for arguments, outcome in (({}, "denied"), ({"id": 7}, "held")):
        asked = {"email": "a@example.com", "roles": "Sales", "tool": WRITE, "arguments": arguments}
        found = await previewed.send("POST", "admin/explain", ADMIN, json=asked)
        assert found.json()["tools"][0]["trial"]["outcome"] == outcome
    assert server.requests() == []


async def test_the_command_names_its_step_so_that_running_it_twice_takes_no_other(launch, server, cli):
    gateway = await launch(server.entry(Tools={WRITE: {"Guards": needing("Finance", "Legal")}}))
    call = await gateway.call(WRITE)
    options = ("--approver", "Finance", "--url", gateway.url, "--user", "both@example.com", "--roles", "Finance,Legal")
    for _ in range(2):
        assert (await cli("approve", call["id"], *options)).exit_code == 0
    assert (await gateway.get(f"calls/{call['id']}"))["approval"]["approver"] == "legal"
