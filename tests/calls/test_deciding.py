"""Many held calls are decided in one request, and their user can edit them, which gets round nothing."""

import asyncio

import pytest

from ..support import scripted as do
from ..support.deals import TOOLS, UPDATE, Deals
from ..support.harness import ADMIN, COLLEAGUE, MANAGER, SELLER, user
from ..support.model_calls import run_turn, tool_call
from ..support.scripts import run_script, text_of

FINANCE = user("finance@example.com", "Finance")
GUARDS = [
    {"When": "args.?percent.orValue(0) > 50", "Deny": "Discounts stop at 50%."},
    {"When": "args.?percent.orValue(0) > 20", "Approval": "Manager"},
    {"When": "args.?percent.orValue(0) > 30", "Approval": "Finance"},
]


@pytest.fixture
async def deals(scripted):
    return Deals(await scripted(TOOLS))


@pytest.fixture
async def gateway(launch, deals):
    rule = {"Approval": "user", "Guards": GUARDS, "FixedArguments": {"owner": "user.email"}}
    return await launch(deals.entry(update_deal=rule))


async def decide_all(gateway, decisions, who=SELLER):
    response = await gateway.send("POST", "approvals", who, json={"decisions": decisions})
    assert response.status_code == 200, response.text
    return response.json()


async def decide(gateway, call, who=SELLER, **fields):
    return await gateway.send("POST", f"calls/{call['id']}/approval", who, json={"approved": True} | fields)


def batch_for(calls):
    """Three are dropped, and two are edited."""
    decisions = [{"call": call["id"], "approved": n >= 3} for n, call in enumerate(calls)]
    decisions[0]["reason"] = "Make it March instead."
    for n in (3, 4):
        decisions[n]["arguments"] = {"id": f"D{n}", "date": "edited"}
    return decisions


async def test_a_turns_calls_take_one_decision_and_the_model_is_told_of_each(gateway, deals):
    turn = await run_turn(gateway, *(tool_call(UPDATE, {"id": f"D{n}", "date": "new"}, f"c{n}") for n in range(25)))
    assert turn["calls"][7]["approval"]["changes"] == [{"field": "date", "old": "old 7", "new": "new"}]
    answer = await decide_all(gateway, batch_for(turn["calls"]))
    assert ([each["id"] for each in answer["calls"]], answer["refused"]) == ([c["id"] for c in turn["calls"]], [])
    told = [each["content"] for each in (await gateway.get(f"turns/{turn['id']}", wait_seconds=50))["messages"]]
    assert deals.dates(25) == ["old 0", "old 1", "old 2", "edited", "edited", *["new"] * 20]
    assert "Make it March instead" in told[0]
    assert ["again" in each for each in told[:2]] == [False, True]
    assert ['They set: {"date":"edited"}' in each for each in told[3:6]] == [True, True, False]


async def test_a_scripts_account_says_what_was_edited_and_dropped(gateway, deals):
    code = """
        import asyncio
        async def push(n):
            try:
                return (await things__update_deal(id=f"D{n}", date="new"))["date"]
            except RuntimeError:
                return None
        await asyncio.gather(*map(push, range(6)))
    """
    script = await run_script(gateway, code)
    await decide_all(gateway, batch_for(script["calls"]))
    said = text_of(await gateway.ended(script))
    assert said.startswith("[Gateway] 3 of 6 writes ran.")
    assert '- things__update_deal id="D3": they set {"date":"edited"}' in said
    assert '{"value":[null,null,null,"edited","edited","new"]}' in said


async def test_a_batch_that_is_resent_or_raced_from_two_instances_runs_nothing_twice(launch, gateway, deals):
    calls = [await gateway.call(UPDATE, {"id": f"D{n}", "date": "new"}) for n in range(8)]
    instances = [gateway, await launch(), gateway]
    answers = await asyncio.gather(*(decide_all(each, batch_for(calls)) for each in instances))
    await asyncio.gather(*map(gateway.ended, calls))
    answers.append(await decide_all(gateway, batch_for(calls)))
    assert [each["refused"] for each in answers] == [[]] * 4
    assert sorted(given["id"] for _, given in deals.writes) == [f"D{n}" for n in range(3, 8)]


async def test_each_decision_stands_alone_and_a_refused_edit_leaves_its_call_as_it_was(gateway, deals):
    calls = [await gateway.call(UPDATE, {"id": f"D{n}", "date": "new"}) for n in range(5)]
    theirs = await gateway.call(UPDATE, {"id": "D9", "date": "new"}, COLLEAGUE)
    edits = [{"date": "far too long a date"}, {"percent": 60}, {"Percent": 60}, {"id": "D404"}]
    decisions = [{"call": calls[n]["id"], "approved": True, "arguments": {"id": "D0"} | edits[n]} for n in range(4)]
    decisions += [{"call": each, "approved": True} for each in (theirs["id"], "nothing", calls[4]["id"])]
    answer = await decide_all(gateway, decisions)
    codes = ["invalid_arguments", "denied_by_rule", "invalid_arguments", "denied_by_rule", *["unknown_call"] * 2]
    assert [each["code"] for each in answer["refused"]] == codes
    await gateway.ended(*answer["calls"])
    assert [(await gateway.get(f"calls/{call['id']}"))["approval"] for call in calls[:4]] == [
        c["approval"] for c in calls[:4]
    ]
    assert len(deals.writes) == 1


async def test_an_edit_keeps_its_fixed_arguments_and_goes_on_to_the_approver_that_it_needs(gateway, deals):
    call = await gateway.call(UPDATE, {"id": "D1", "percent": 10}, user(key="k"))
    edited = (await decide(gateway, call, arguments={"id": "D1", "percent": 25, "owner": "other@example.com"})).json()
    assert (edited["approval"]["approver"], edited["edited"], deals.writes) == ("manager", {"percent": 25}, [])
    assert (await decide(gateway, call, MANAGER, arguments={"id": "D1", "percent": 21})).status_code == 403
    assert (await decide(gateway, call, ADMIN, arguments={"id": "D1", "percent": 21})).status_code == 403
    assert (await decide(gateway, call, MANAGER)).is_success
    ended = await gateway.ended(call)
    assert deals.writes == [(UPDATE, ended["arguments"])]
    assert ended["arguments"] == {"id": "D1", "percent": 25, "owner": "seller@example.com"}
    assert await gateway.call(UPDATE, {"id": "D1", "percent": 10}, user(key="k")) == ended
    assert (await decide(gateway, call, arguments={"id": "D1", "percent": 1})).status_code == 409


@pytest.mark.parametrize("sees_it", ["in the list", "by its id", "and says so"])
async def test_an_edit_voids_earlier_approvals_and_nobody_approves_it_unseen(gateway, deals, sees_it):
    call = await gateway.call(UPDATE, {"id": "D1", "percent": 35})
    for who in (SELLER, MANAGER):
        assert (await decide(gateway, call, who)).is_success
    held = (await decide(gateway, call, arguments={"id": "D1", "percent": 49})).json()["approval"]
    assert held["approver"] == "manager"
    for who in (MANAGER, FINANCE):
        assert (await decide(gateway, call, who)).status_code == 409
        if sees_it != "and says so":
            await gateway.get("approvals" if sees_it == "in the list" else f"calls/{call['id']}", who)
        assert deals.writes == []
        assert (
            await decide(gateway, call, who, **{"arguments": held["arguments"]} if sees_it == "and says so" else {})
        ).is_success
    assert (await gateway.ended(call))["arguments"]["percent"] == 49


async def test_an_edit_does_not_hide_that_the_record_has_changed_since_it_was_shown(gateway, deals):
    call = await gateway.call(UPDATE, {"id": "D1", "date": "new"})
    deals.records["D1"]["date"] = "theirs"
    await decide(gateway, call, arguments={"id": "D1", "date": "edited"})
    assert (await gateway.ended(call))["error"]["code"] == "stale_approval"


async def test_a_models_retry_of_an_edited_write_in_doubt_is_stopped(gateway, deals):
    deals.server.script.append(do.run_and_drop)
    call = await gateway.call(UPDATE, {"id": "D1", "date": "new"})
    await decide(gateway, call, arguments={"id": "D1", "date": "edited"})
    assert (await gateway.ended(call))["error"]["may_have_run"]
    (again,) = (await run_turn(gateway, tool_call(UPDATE, {"id": "D1", "date": "edited"})))["calls"]
    assert again["error"]["code"] == "possible_repeat"


async def test_the_next_morning_a_user_sees_what_expired_with_its_arguments_and_times(gateway, clocks):
    call = await gateway.call(UPDATE, {"id": "D1", "date": "new"})
    clocks.jump(8 * 3600)
    (listed,) = (await gateway.get("calls"))["calls"]
    assert (listed["error"]["code"], listed["arguments"]) == ("expired", call["approval"]["arguments"])
    assert call["created_at"] == listed["created_at"] < listed["finished_at"]
    assert "arguments" not in await gateway.get(f"calls/{call['id']}", ADMIN)


async def test_an_edit_between_a_number_and_a_boolean_is_shown_and_told(launch, scripted):
    server = await scripted(do.TOOLS)
    server.on["tools/call"] = lambda seen: do.result({"content": [], "structuredContent": {"on": 0}})(seen)
    rule = {"Approval": "user", "Preview": {"Tool": do.READ}}
    gateway = await launch(server.entry(Tools={do.WRITE: rule}))
    call = await gateway.call(do.WRITE, {"on": False})
    assert (await decide(gateway, call, arguments={"on": 0})).json().get("edited") == {"on": 0}
    assert [each["field"] for each in call["approval"]["changes"]] == ["on"]


async def test_an_approval_whose_arguments_change_nothing_can_be_resent(gateway, deals):
    call = await gateway.call(UPDATE, given := {"id": "D1", "date": "new"})
    assert [(await decide(gateway, call, arguments=given)).status_code for _ in range(2)] == [200, 200]
    assert "edited" not in await gateway.ended(call)


async def test_the_model_is_not_told_an_edited_value_that_a_rule_hides(launch, deals):
    gateway = await launch(deals.entry(update_deal={"Approval": "user", "Redact": {"Fields": ["ssn"]}}))
    turn = await run_turn(gateway, tool_call(UPDATE, {"id": "D1", "date": "new"}))
    await decide(gateway, turn["calls"][0], arguments={"id": "D1", "date": "edited", "ssn": "219-09-9999"})
    (told,) = (await gateway.get(f"turns/{turn['id']}", wait_seconds=50))["messages"]
    assert ("edited" in told["content"], "219-09" in told["content"]) == (True, False)


async def test_an_approval_is_harmless_once_an_edit_has_taken_the_call_out_of_its_guard(launch, deals):
    gateway = await launch(deals.entry(update_deal={"Guards": {"When": "args.percent > 9", "Approval": "user"}}))
    call = await gateway.call(UPDATE, {"id": "D1", "percent": 10})
    for body in ({"arguments": {"id": "D1", "percent": 5}}, {}):
        answer = await gateway.send("POST", f"calls/{call['id']}/approval", json={"approved": True} | body)
        assert answer.status_code < 300
    await gateway.ended(call)
    assert deals.writes == [(UPDATE, {"id": "D1", "percent": 5})]


async def test_a_poll_of_approvals_reads_no_content_until_what_waits_has_changed(launch, deals, audit):
    gateway = await launch(deals.entry(update_deal={"Approval": "Manager"}))
    call = await gateway.call(UPDATE, {"id": "D1", "date": "new"})

    async def poll(earlier):
        return await gateway.send("GET", "approvals", MANAGER | {"If-None-Match": earlier.headers["ETag"]})

    first = await gateway.send("GET", "approvals", MANAGER)
    assert (await poll(first)).status_code == 304
    assert len(audit("content_read")) == 1
    edit = {"approved": True, "arguments": {"id": "D1", "date": "edited"}}
    await gateway.send("POST", f"calls/{call['id']}/approval", SELLER, json=edit)
    edited = await poll(first)
    assert edited.json()["calls"][0]["approval"]["arguments"]["date"] == "edited"
    assert (await poll(edited)).status_code == 304
    await gateway.register(deals.entry(update_deal={"Approval": "Manager"}, get_deal={"Redact": {"Fields": ["ssn"]}}))
    redacted = await poll(edited)
    assert redacted.json()["calls"][0]["approval"]["preview"]["ssn"] == "[hidden]"
    await gateway.send("DELETE", f"calls/{call['id']}")
    assert (await poll(redacted)).json()["calls"] == []


async def test_a_decision_that_comes_second_is_told_who_decided_first(launch, deals):
    gateway = await launch(deals.entry(update_deal={"Approval": "Manager"}))
    path = f"calls/{(await gateway.call(UPDATE, {'id': 'D1', 'date': 'new'}))['id']}/approval"
    await gateway.send("POST", path, user("first@example.com", "Manager"), json={"approved": False})
    refusal = await gateway.send("POST", path, MANAGER, json={"approved": True})
    assert refusal.json()["detail"] == "This call has already been denied by first@example.com."
