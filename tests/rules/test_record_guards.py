"""Guards see the time, and the record that a call would change."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest

from ..support import scripted as do
from ..support.deals import CREATE, DELETE, GET, PREVIEW, TOOLS, UPDATE, Deals
from ..support.harness import ADMIN, COLLEAGUE, user
from ..support.model_calls import run_turn, tool_call
from ..support.scripts import error_of, run_script

OWN = {"When": "record.owner != user.email", "Deny": "Only your own deals."}
PAST = {"When": "has(args.date) && timestamp(args.date + 'T23:59:59Z') < now", "Deny": "That date has passed."}
GIVE_AWAY = {"id": "D0", "owner": "colleague@example.com"}


@pytest.fixture
async def deals(scripted):
    deals = Deals(await scripted(TOOLS), count=2)
    deals.records["D0"]["owner"], deals.records["D1"]["owner"] = "Seller@example.com", "colleague@example.com"
    return deals


async def approved(gateway, call):
    await gateway.send("POST", f"calls/{call['id']}/approval", json={"approved": True})
    return await gateway.ended(call)


async def refusal(gateway, tool, arguments):
    problem = (await gateway.post_call(tool, arguments)).json()
    assert problem["code"] == "denied_by_rule", problem
    return problem["detail"]


def calls_of(deals):
    return [each.params["name"] for each in deals.server.requests()]


def day(days):
    return (datetime.now(UTC) + timedelta(days)).date().isoformat()


async def test_a_user_changes_only_their_own_deals_and_none_that_cannot_be_read(launch, deals):
    gateway = await launch(deals.entry(update_deal={"Guards": OWN}))
    assert (await gateway.call(UPDATE, {"id": "D0", "percent": 1}))["status"] == "completed"
    assert await refusal(gateway, UPDATE, {"id": "D1", "percent": 1}) == OWN["Deny"]
    assert "could not be read" in await refusal(gateway, UPDATE, {"id": "D9", "percent": 1})
    assert deals.writes == [(UPDATE, {"id": "D0", "percent": 1})]


async def test_a_record_that_changes_owner_while_its_call_is_held_stops_the_call(launch, deals):
    gateway = await launch(deals.entry(update_deal={"Guards": OWN, "Approval": "user"}))
    held = await gateway.call(UPDATE, {"id": "D0", "percent": 1})
    deals.records["D0"]["owner"] = "colleague@example.com"
    error = (await approved(gateway, held))["error"]
    assert (error["code"], error["message"], deals.writes) == ("denied_by_rule", OWN["Deny"], [])


@pytest.mark.parametrize("of_read", [{}, {"Guards": OWN, "Preview": PREVIEW}])
async def test_one_read_serves_all_rules_when_a_write_arrives_is_edited_is_sent_and_is_undone(launch, deals, of_read):
    gateway = await launch(deals.entry(update_deal={"Guards": OWN, "Approval": "user"}, get_deal=of_read))
    held = await gateway.call(UPDATE, {"id": "D0", "date": "new"})
    assert calls_of(deals) == [GET]
    edit = {"approved": True, "arguments": {"id": "D0", "date": "edited"}}
    await gateway.send("POST", f"calls/{held['id']}/approval", json=edit)
    await gateway.ended(held)
    assert calls_of(deals)[1:] == [GET, GET, UPDATE]
    (undo,) = (await gateway.send("POST", f"calls/{held['id']}/undo")).json()["calls"]
    await approved(gateway, undo)
    assert (calls_of(deals)[4:], deals.dates(1)) == ([GET, GET, UPDATE], ["old 0"])


async def test_a_read_that_its_guard_holds_has_its_record_read_once(launch, deals):
    guard = {"When": "record.owner == user.email", "Approval": "user"}
    gateway = await launch(deals.entry(delete_deal={"Effect": "read", "Guards": guard, "Preview": PREVIEW}))
    held = await gateway.call(DELETE, {"id": "D0"})
    assert (held["approval"]["preview"]["id"], calls_of(deals)) == ("D0", [GET])


async def test_of_two_writes_that_each_give_a_deal_away_one_runs(launch, deals):
    gateway = await launch(deals.entry(update_deal={"Guards": OWN, "Approval": "user"}))
    held = [await gateway.call(UPDATE, {"id": "D0", "owner": f"{n}@example.com"}) for n in range(2)]
    await asyncio.gather(*(approved(gateway, each) for each in held))
    assert len(deals.writes) == 1


def lose_the_answer(deals, *, has_run):
    """The first write is cut off, and by then the deal is a colleague's."""

    async def cut_off(seen):
        deals.writes += [(UPDATE, seen.params["arguments"])] * has_run
        deals.records["D0"] |= GIVE_AWAY
        return await do.run_and_drop(seen)

    deals.server.script.append(cut_off)


@pytest.mark.parametrize("has_run", [True, False])
@pytest.mark.parametrize("guard", [OWN, {"When": OWN["When"], "Approval": "user"}])
async def test_a_retry_that_a_guard_stops_is_in_doubt_and_not_denied(launch, deals, guard, has_run):
    gateway = await launch(deals.entry(update_deal={"Guards": guard, "Effect": "idempotent"}))
    lose_the_answer(deals, has_run=has_run)
    error = (await gateway.call(UPDATE, GIVE_AWAY))["error"]
    assert (error["code"], error["may_have_run"], calls_of(deals).count(UPDATE)) == ("outcome_unknown", True, 1)


@pytest.mark.parametrize("tool", [UPDATE, DELETE])
async def test_a_reply_that_is_run_again_gets_the_result_of_the_write_that_changed_the_record(launch, deals, tool):
    gateway = await launch(deals.entry(**{tool: {"Guards": OWN, "Preview": PREVIEW}}))
    written = tool_call(tool, GIVE_AWAY, "call_" + "x" * 24)
    first, again = [(await run_turn(gateway, written))["calls"][0] for _ in range(2)]
    assert (again["id"], again["status"], len(deals.writes)) == (first["id"], "completed", 1)
    assert (await run_turn(gateway, tool_call(tool, GIVE_AWAY)))["calls"][0]["error"]["code"] == "denied_by_rule"


async def test_a_reply_that_is_run_again_gets_its_result_though_its_preview_has_been_deleted(launch, deals):
    gateway = await launch(deals.entry(delete_deal={"Approval": "user", "Preview": PREVIEW}))
    written = tool_call(DELETE, {"id": "D0"}, "call_" + "x" * 24)
    await approved(gateway, (await run_turn(gateway, written))["calls"][0])
    assert (await run_turn(gateway, written))["calls"][0]["status"] == "completed"


async def test_the_twin_of_a_write_in_doubt_is_told_of_that_write(launch, deals):
    gateway = await launch(deals.entry(update_deal={"Guards": OWN}))
    lose_the_answer(deals, has_run=True)
    turns = [await run_turn(gateway, tool_call(UPDATE, GIVE_AWAY)) for _ in range(2)]
    assert [each["calls"][0]["error"]["code"] for each in turns] == ["outcome_unknown", "possible_repeat"]
    assert "possible_repeat" in error_of(await run_script(gateway, f"await things__{UPDATE}(**{GIVE_AWAY})"))
    assert len(deals.writes) == 1


async def test_a_resend_with_a_key_gets_the_result_of_the_write_that_changed_the_record(launch, deals):
    gateway = await launch(deals.entry(update_deal={"Guards": OWN}))
    calls = [await gateway.call(UPDATE, GIVE_AWAY, user(key="call")) for _ in range(2)]
    deals.records["D0"]["owner"] = "seller@example.com"
    calls += [(await run_turn(gateway, tool_call(UPDATE, GIVE_AWAY), who=user(key="t")))["calls"][0] for _ in range(2)]
    assert ([each["status"] for each in calls], len(deals.writes)) == (["completed"] * 4, 2)


async def test_an_edit_an_undo_and_a_script_meet_the_guard(launch, deals):
    gateway = await launch(deals.entry(update_deal={"Guards": OWN, "Approval": "user"}))
    held = await gateway.call(UPDATE, GIVE_AWAY | {"date": "new"})
    edit = {"approved": True, "arguments": {"id": "D1"}}
    assert (await gateway.send("POST", f"calls/{held['id']}/approval", json=edit)).json()["detail"] == OWN["Deny"]
    await approved(gateway, held)
    assert OWN["Deny"] in (await gateway.send("POST", f"calls/{held['id']}/undo", json={})).text
    assert OWN["Deny"] in error_of(await run_script(gateway, f"await things__{UPDATE}(id='D1')"))
    assert len(deals.writes) == 1


async def test_a_guard_that_is_added_later_reads_the_record_that_a_fixed_argument_names(launch, deals):
    gateway = await launch(deals.entry(update_deal={"Approval": "user", "FixedArguments": {"id": "'D1'"}}))
    held = await gateway.call(UPDATE, {})
    await gateway.register(deals.entry(update_deal={"Guards": OWN, "FixedArguments": {"id": "'D1'"}}))
    assert ((await approved(gateway, held))["error"]["message"], deals.writes) == (OWN["Deny"], [])


async def test_a_record_that_changes_owner_while_its_user_is_asked_stops_the_next_round(launch, deals):
    gateway = await launch(deals.entry(update_deal={"Guards": OWN}))
    deals.server.script.append(do.run_and_ask)
    asking = await gateway.call(UPDATE, {"id": "D0"}, can_ask_user=True)
    deals.records["D0"] |= GIVE_AWAY
    answers = {"answers": {"tell": {"action": "accept", "content": {}}}}
    (await gateway.send("POST", f"calls/{asking['id']}/answers", json=answers)).raise_for_status()
    assert ((await gateway.ended(asking))["error"]["code"], deals.writes) == ("denied_by_rule", [])


async def test_guards_that_read_each_others_records_end(launch, deals):
    rules = {
        name: {"Effect": "read", "Guards": OWN, "Preview": PREVIEW | {"Tool": other}}
        for name, other in ((GET, CREATE), (CREATE, GET))
    }
    gateway = await launch(deals.server.entry(Tools=rules))
    await gateway.call(GET, {"id": "D0"})
    assert calls_of(deals) == [CREATE, GET]


@pytest.mark.parametrize("content", [[], [{"type": "text", "text": "Try later."}], [{"type": "text", "text": "null"}]])
@pytest.mark.parametrize("when", ["has(record.locked)", "record.?locked.orValue(false)"])
async def test_a_read_that_gives_no_record_lets_nothing_through(launch, deals, content, when):
    gateway = await launch(deals.entry(update_deal={"Guards": {"When": when, "Deny": "It is locked."}}))
    deals.server.on["tools/call"] = do.result({"content": content})
    await refusal(gateway, UPDATE, {"id": "D0"})


async def test_an_outage_before_the_send_is_waited_out(launch, deals):
    gateway = await launch(
        deals.entry(update_deal={"Guards": OWN, "Approval": "user", "Preview": PREVIEW | {"Unchanged": None}})
    )
    held, answer, faults = await gateway.call(UPDATE, {"id": "D0"}), deals.server.on["tools/call"], [do.status(503)]
    deals.server.on["tools/call"] = lambda seen: (faults.pop() if faults else answer)(seen)
    assert ((await approved(gateway, held))["status"], faults) == ("completed", [])


async def test_the_record_is_read_only_for_a_guard_that_names_it(launch, deals):
    guards = [PAST, {"When": "[args].exists(record, record.id == 'X')", "Deny": "No."}]
    gateway = await launch(deals.entry(create_deal={"Guards": guards, "Preview": PREVIEW}))
    await gateway.call(CREATE, {"id": "N", "date": day(1)})
    assert calls_of(deals) == [CREATE]


async def test_a_read_can_be_guarded_by_its_own_result_and_no_preview_gets_round_that(launch, deals):
    gateway = await launch(deals.entry(get_deal={"Guards": OWN, "Preview": PREVIEW}, update_deal={"Approval": "user"}))
    assert (await gateway.call(GET, {"id": "D1"}, COLLEAGUE))["status"] == "completed"
    assert await refusal(gateway, GET, {"id": "D1"}) == OWN["Deny"]
    assert OWN["Deny"] in await refusal(gateway, UPDATE, {"id": "D1"})


async def test_a_guard_sees_a_hidden_field_and_nobody_else_does(launch, deals):
    guard = {"When": "record.ssn.startsWith('078')", "Approval": "user"}
    gateway = await launch(deals.entry(update_deal={"Guards": guard}, get_deal={"Redact": {"Fields": "ssn"}}))
    held = await gateway.call(UPDATE, {"id": "D0"})
    assert "approval" in held
    assert "078-05" not in json.dumps(held)


@pytest.mark.parametrize("padding", [0, 200_000])
async def test_a_date_must_be_between_today_and_next_month(launch, deals, padding):
    far = {"When": "timestamp(args.date + 'T00:00:00Z') > now + duration('720h') && args.owner != ''", "Deny": "Far."}
    gateway = await launch(deals.entry(create_deal={"Guards": [PAST, far]}))
    given = {"id": "N", "owner": "o" + "o" * padding}
    assert await refusal(gateway, CREATE, given | {"date": day(-2)}) == PAST["Deny"]
    assert await refusal(gateway, CREATE, given | {"date": day(40)}) == "Far."
    assert (await gateway.call(CREATE, given | {"date": day(1)}))["status"] == "completed"


@pytest.mark.parametrize(
    ("rules", "passed"),
    [
        ({UPDATE: {"Guards": OWN}}, "runs"),
        ({UPDATE: {"Approval": "user"}, GET: {"Guards": OWN, "Preview": PREVIEW}}, "held"),
    ],
)
async def test_explain_tries_a_given_record_and_reads_none(launch, deals, rules, passed):
    gateway = await launch(deals.entry(**rules))
    asked = {"email": "seller@example.com", "roles": "Sales", "tool": UPDATE, "arguments": {"id": "D0"}}
    outcomes = []
    for record in (None, {"owner": "x@example.com"}, {"owner": "seller@example.com"}):
        found = (await gateway.send("POST", "admin/explain", ADMIN, json=asked | {"record": record})).json()
        outcomes.append(found["tools"][0]["trial"]["outcome"])
    assert (outcomes, calls_of(deals)) == (["invalid", "denied", passed], [])


async def test_a_guard_on_the_record_with_no_preview_refuses_its_tool(launch, deals):
    gateway = await launch(deals.entry(create_deal={"Guards": OWN}))
    assert "add a Preview" in await refusal(gateway, CREATE, {"id": "N"})


@pytest.mark.parametrize(
    ("rule", "fix"),
    [
        ({"FixedArguments": {"owner": "record.owner"}}, "only a guard's When"),
        ({"FixedArguments": {"date": "string(now)"}}, "only a guard's When"),
        ({"Guards": {"When": "args.date < now", "Deny": "No."}}, "write timestamp("),
    ],
)
async def test_a_use_that_cannot_work_makes_the_entry_invalid(launch, deals, rule, fix):
    gateway = await launch(deals.entry(update_deal=rule))
    assert fix in json.dumps((await gateway.get("tools"))["unavailable"])


async def test_a_read_that_returns_nothing_gives_no_record(launch, deals):
    async def nothing(seen):
        return seen.reply({"content": []})

    gateway = await launch(deals.entry(update_deal={"Guards": {"When": "'locked' in record", "Deny": "Locked."}}))
    deals.server.on["tools/call"] = nothing
    assert "returned nothing" in await refusal(gateway, UPDATE, {"id": "D0"})
