"""An undo is an ordinary call that runs once, never overwrites a later change, and reveals nothing."""

import asyncio
import json
import re

import pytest

from ..support import scripted as do
from ..support.authorization import REDIRECT
from ..support.deals import CREATE, DELETE, GET, PREVIEW, TOOLS, UNDO, UPDATE, Deals
from ..support.harness import ADMIN, COLLEAGUE, MANAGER, SELLER, eventually, user
from ..support.model_calls import call_on_mcp, run_turn, tool_call
from ..support.scripts import error_of, run_script

CREATE_AND_UPDATE = "await things__create_deal(id='N', date='made')\nawait things__update_deal(id='N', date='new')"
HIDE_SSN = {"Redact": {"Fields": ["ssn"]}}
QUOTED = {"type": "text", "text": "There is no owner 078-05-1120."}
RENAMING = UNDO | {"Arguments": {"id": "args.id", "owner": "before.ssn"}}


@pytest.fixture
async def deals(scripted):
    return Deals(await scripted(TOOLS))


@pytest.fixture
async def gateway(launch, deals):
    return await launch(deals.entry())


async def undo(gateway, made, who=SELLER):
    response = await gateway.send("POST", f"{'turns' if 'version' in made else 'calls'}/{made['id']}/undo", who)
    assert response.status_code == 200, response.text
    return response.json()


def outcomes(answer):
    return [(call["error"] or {}).get("code", call["status"]) for call in answer["calls"]]


async def test_one_undo_restores_a_scripts_writes_and_leaves_what_has_changed_since(gateway, deals):
    code = "import asyncio\nawait asyncio.gather(*[things__update_deal(id=f'D{n}', date='new') for n in range(25)])"
    script = await run_script(gateway, code)
    assert script["can_undo"]
    deals.records["D2"]["date"] = "theirs"
    answer = await undo(gateway, script)
    assert outcomes(answer) == ["completed"] * 2 + ["changed_since"] + ["completed"] * 22
    assert not answer["calls"][2]["error"]["may_have_run"]
    assert deals.dates(25) == [f"old {n}" if n != 2 else "theirs" for n in range(25)]
    assert [each["undoes"] for each in answer["calls"]] == [each["id"] for each in script["calls"]]
    after = await gateway.get(f"calls/{script['id']}")
    assert [each.get("undone_by") for each in after["calls"][1:3]] == [answer["calls"][1]["id"], None]
    assert not after["can_undo"]


async def test_undoing_twice_or_from_two_instances_is_undoing_once(launch, gateway, deals):
    turn = await run_turn(gateway, *(tool_call(CREATE, {"id": f"N{n}"}, f"c{n}") for n in range(5)))
    answers = await asyncio.gather(*(undo(each, turn) for each in (gateway, await launch(), gateway)))
    answers.append(await undo(gateway, turn))
    assert len({tuple(call["id"] for call in each["calls"]) for each in answers}) == 1
    assert sorted(given["id"] for name, given in deals.writes if name == DELETE) == [f"N{n}" for n in range(5)]


async def test_writes_to_one_record_are_undone_newest_first(gateway, deals):
    code = """
        await things__create_deal(id="N", date="made")
        for n in range(4):
            await things__update_deal(id="N", date=f"v{n}")
    """
    assert outcomes(await undo(gateway, await run_script(gateway, code))) == ["completed"] * 5
    assert [given.get("date") for _, given in deals.writes[5:]] == ["v2", "v1", "v0", "made", None]


async def test_what_cannot_be_undone_is_named_with_the_reason(launch, deals):
    gateway = await launch(deals.entry(create_deal={"Guards": [{"When": "args.id == 'H'", "Approval": "user"}]}))
    deals.server.script.append(do.run_and_drop)
    doubted = await gateway.call(UPDATE, {"id": "D1", "date": "new"})
    written = [(GET, "D2"), (DELETE, "D3"), (UPDATE, "D404"), (CREATE, "H")]
    turn = await run_turn(gateway, *(tool_call(name, {"id": id}, id) for name, id in written))
    assert not any(call.get("can_undo") for call in (doubted, *turn["calls"]))
    refusals = (await undo(gateway, doubted))["not_undone"] + (await undo(gateway, turn))["not_undone"]
    assert [each["code"] for each in refusals] == ["outcome_unknown", "no_undo", "did_not_run", "did_not_run"]


async def test_the_old_value_is_that_from_just_before_the_send_and_an_undo_is_held_as_its_tool_is(launch, deals):
    preview = {"Tool": GET, "Arguments": {"id": "args.id"}}
    gateway = await launch(deals.entry(update_deal={"Approval": "Manager", "Preview": preview}))
    call = await gateway.call(UPDATE, {"id": "D1", "date": "new"})
    deals.records["D1"]["date"] = "meanwhile"
    await gateway.send("POST", f"calls/{call['id']}/approval", MANAGER, json={"approved": True})
    await gateway.ended(call)
    for who in (MANAGER, ADMIN, COLLEAGUE):
        assert (await gateway.send("POST", f"calls/{call['id']}/undo", who)).status_code == 404
    (held,) = (await undo(gateway, call))["calls"]
    assert (held["approval"]["changes"], deals.dates(2)[1]) == (
        [{"field": "date", "old": "new", "new": "meanwhile"}],
        "new",
    )
    await gateway.send("POST", f"calls/{held['id']}/approval", MANAGER, json={"approved": True})
    assert ((await gateway.ended(held))["status"], deals.dates(2)[1]) == ("completed", "meanwhile")


async def test_an_undo_needs_the_roles_of_its_tool(launch, deals):
    gateway = await launch(deals.entry(delete_deal={"roles": "Manager"}))
    call = await gateway.call(CREATE, {"id": "N"})
    assert (outcomes(await undo(gateway, call)), "N" in deals.records) == (["unknown_tool"], True)
    assert outcomes(await undo(gateway, call, user(roles="Sales,Manager"))) == ["completed"]


async def test_an_undo_that_met_an_outage_can_be_asked_for_again(launch, deals):
    gateway = await launch(deals.entry(), MCP_MAX_ATTEMPTS=1)
    call = await gateway.call(UPDATE, {"id": "D1", "date": "new"})
    await deals.server.stop()
    assert outcomes(await undo(gateway, call)) == ["unreachable"]
    await deals.server.start()
    assert (await gateway.get(f"calls/{call['id']}"))["can_undo"]
    assert (outcomes(await undo(gateway, call)), deals.dates(2)[1]) == (["completed"], "old 1")


async def test_a_write_is_not_undone_again_once_its_undo_is_no_longer_kept(gateway, deals, tmp_path):
    call = await gateway.call(CREATE, {"id": "N"})
    (made,) = (await undo(gateway, call))["calls"]
    (tmp_path / "state/store/calls" / made["id"]).unlink()
    assert (await undo(gateway, call))["not_undone"][0]["detail"] == "It has been undone already."


async def test_an_undo_puts_back_a_hidden_field_and_never_shows_it(launch, deals):
    rule = RENAMING | {"OnlyIf": "current.ssn == args.ssn"}
    guard = {"When": "has(args.owner)", "Approval": "user"}
    entry = deals.entry(update_deal={"Undo": rule, "Guards": [guard]}, get_deal=HIDE_SSN)
    gateway = await launch(entry)
    call = await gateway.call(UPDATE, {"id": "D1", "ssn": "another"})
    (held,) = (await undo(gateway, call))["calls"]
    seen = [held, await gateway.get("approvals")]
    seen.append((await gateway.send("POST", f"calls/{held['id']}/approval", json={"approved": True})).json())
    seen += [await gateway.ended(held), await gateway.get(f"admin/calls/{held['id']}", ADMIN, content=True)]
    seen.append(await gateway.call("gateway__undo", {"handle": call["id"]}))
    assert deals.records["D1"]["owner"] == "078-05-1120"
    assert "078-05" not in json.dumps(seen)


@pytest.mark.parametrize("is_error", [False, True])
async def test_an_undos_own_preview_does_not_show_a_hidden_value_under_its_new_name(launch, deals, is_error):
    async def echo(seen):
        return seen.reply({"content": [{"type": "text", "text": json.dumps(seen.params)}], "isError": is_error})

    preview = {"Tool": DELETE, "Arguments": {"id": "args.id", "owner": "args.owner"}}
    rules = {CREATE: {"Approval": "user", "Preview": preview}, DELETE: {"Effect": "read"}, GET: HIDE_SSN}
    gateway = await launch(deals.entry(update_deal={"Undo": RENAMING | {"Tool": CREATE}}, **rules))
    call = await gateway.call(UPDATE, {"id": "D1", "date": "new"})
    deals.server.script.append(echo)
    answer = await undo(gateway, call)
    assert outcomes(answer) == ["denied_by_rule" if is_error else "awaiting_approval"]
    assert "078-05" not in json.dumps(answer)


@pytest.mark.parametrize("source", ["before.ssn", "result.ssn"])
async def test_a_value_that_was_hidden_at_its_write_stays_hidden_in_its_undo(launch, deals, source):
    rule = {"Undo": UNDO | {"Arguments": {"id": "args.id", "owner": source}}}
    spared = {"Redact": {"Fields": ["ssn"], "Unless": "'sales' in user.roles"}}
    rules = {UPDATE: rule, GET: HIDE_SSN} if source == "before.ssn" else {UPDATE: rule | spared}
    gateway = await launch(deals.entry(**rules))
    call = await gateway.call(UPDATE, {"id": "D1", "date": "new"})
    await gateway.register(deals.entry(update_deal=rule))
    answer = await undo(gateway, call)
    assert deals.records["D1"]["owner"] == "078-05-1120"
    assert "078-05" not in json.dumps(answer)


async def test_a_field_that_is_hidden_later_is_hidden_in_an_undo_that_has_been_made(launch, deals):
    rule = {"Undo": UNDO | {"Arguments": {"id": "args.id", "ssn": "before.ssn"}}}
    gateway = await launch(deals.entry(update_deal=rule))
    (made,) = (await undo(gateway, await gateway.call(UPDATE, {"id": "D1", "date": "new"})))["calls"]
    await gateway.register(deals.entry(update_deal=rule, get_deal=HIDE_SSN))
    assert (await gateway.ended(made))["arguments"] == {"id": "D1", "ssn": "[hidden]"}


async def test_a_model_is_given_a_handle_and_undoes_by_it_but_not_in_a_script(gateway, deals):
    told = (await run_turn(gateway, tool_call(UPDATE, {"id": "D1", "date": "new"})))["messages"][0]["content"]
    handle = re.search(r'gateway__undo with handle "(\w+)"', told)[1]
    assert "cannot undo" in error_of(await run_script(gateway, f"await gateway__undo(handle='{handle}')"))
    turn = await run_turn(gateway, tool_call("gateway__undo", {"handle": handle}))
    assert (turn["messages"][0]["content"], deals.dates(2)[1]) == ("1 of 1 write undone.", "old 1")
    assert "gateway__undo" in (await call_on_mcp(gateway, CREATE, {"id": "N"}))["content"][-1]["text"]


async def test_the_undo_tool_is_listed_only_for_a_user_who_has_a_tool_with_the_rule(launch, deals):
    gateway = await launch(deals.entry(update_deal={"roles": "Manager"}, create_deal={"roles": "Manager"}))
    assert ["gateway__undo" in await gateway.tools(who, format="anthropic") for who in (SELLER, MANAGER)] == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ({"Undo": UNDO | {"OnlyIf": None}}, "needs an OnlyIf"),
        ({"Undo": UNDO | {"Arguments": {"id": "current.id"}}}, "has no `current`"),
    ],
)
async def test_a_rule_that_could_overwrite_a_later_change_is_invalid(launch, deals, rule, said):
    assert said in (await (await launch(deals.entry(update_deal=rule))).unavailable())["things"]


async def test_a_record_that_someone_has_changed_is_not_deleted_by_the_undo_of_its_creation(gateway, deals):
    script = await run_script(gateway, CREATE_AND_UPDATE)
    deals.records["N"]["date"] = "theirs"
    assert (outcomes(await undo(gateway, script)), deals.records["N"]["date"]) == (["changed_since"] * 2, "theirs")


async def test_an_undo_is_not_lost_because_the_one_before_it_met_an_outage(launch, deals):
    gateway = await launch(deals.entry(), MCP_MAX_ATTEMPTS=1)
    script = await run_script(gateway, "for date in 'ab':\n    await things__update_deal(id='D0', date=date)")
    deals.server.script.append(do.status(429))
    assert outcomes(await undo(gateway, script)) == ["not_allowed", "upstream_rate_limited"]
    assert (outcomes(await undo(gateway, script)), deals.dates(1)) == (["completed"] * 2, ["old 0"])


@pytest.mark.parametrize(("meanwhile", "outcome"), [("theirs", "outcome_unknown"), ("old 0", "completed")])
@pytest.mark.parametrize("rule", [{"Effect": "idempotent"}, {"IdempotencyKey": {"Argument": "owner"}}])
async def test_an_undo_whose_answer_was_lost_is_not_resent_over_a_later_change(launch, deals, rule, meanwhile, outcome):
    async def lose_the_answer(seen):
        deals.records["D0"]["date"] = meanwhile
        return await do.run_and_drop(seen)

    gateway = await launch(deals.entry(update_deal=rule))
    call = await gateway.call(UPDATE, {"id": "D0", "date": "new"})
    deals.server.script.append(lose_the_answer)
    assert (outcomes(await undo(gateway, call)), deals.dates(1)) == ([outcome], [meanwhile])


async def test_a_held_undo_is_answered_at_once_and_those_behind_it_follow_it(launch, deals):
    guard = {"When": "args.date == 'made'", "Approval": "user"}
    gateway = await launch(deals.entry(update_deal={"Guards": [guard]}))
    script = await run_script(gateway, CREATE_AND_UPDATE)
    async with asyncio.timeout(10):
        behind, held = (await undo(gateway, script))["calls"]
    await gateway.send("POST", f"calls/{held['id']}/approval", json={"approved": False})
    assert ((await gateway.ended(behind))["error"]["code"], "N" in deals.records) == ("not_allowed", True)
    behind, held = (await undo(gateway, script))["calls"]
    await decide(gateway, held)
    assert ((await gateway.ended(behind))["status"], "N" in deals.records) == ("completed", False)


async def test_an_undo_can_be_undone(gateway, deals):
    (made,) = (await undo(gateway, await gateway.call(UPDATE, {"id": "D0", "date": "new"})))["calls"]
    assert (outcomes(await undo(gateway, made)), deals.dates(1)) == (["completed"], ["new"])


@pytest.mark.parametrize("source", ["string(int(before.ssn))", "{'a': 'b'}[before.ssn]"])
async def test_a_rule_that_fails_on_a_hidden_field_does_not_quote_it(launch, deals, source):
    rule = UNDO | {"Arguments": {"id": "args.id", "owner": source}}
    gateway = await launch(deals.entry(update_deal={"Undo": rule}, get_deal=HIDE_SSN))
    (refusal,) = (await undo(gateway, await gateway.call(UPDATE, {"id": "D0", "date": "new"})))["not_undone"]
    assert "078-05" not in refusal["detail"]


@pytest.mark.parametrize("number", ["0.12345678901234567890123", "9007199254740993"])
async def test_an_undo_never_puts_back_a_rounded_number(launch, deals, number):
    async def answer(seen):
        record = b'{"date":"new","percent":%s}' % number.encode()
        return await do.body(b'{"jsonrpc":"2.0","id":$ID,"result":{"content":[],"structuredContent":%s}}' % record)(
            seen
        )

    deals.server.on["tools/call"] = answer
    rule = UNDO | {"Arguments": {"id": "args.id", "percent": "before.percent"}}
    gateway = await launch(deals.entry(update_deal={"Undo": rule}))
    answer = await undo(gateway, await gateway.call(UPDATE, {"id": "D0", "date": "new", "percent": 1}))
    assert f'"percent":{number}'.encode() in deals.server.runs[-1].body, answer


@pytest.mark.parametrize("settled_by", ["a check", "an admin"])
async def test_a_write_whose_answer_was_lost_cannot_be_undone_by_its_result(launch, deals, settled_by):
    verify = {"Tool": GET, "Arguments": {"id": "args.id"}, "Found": "result.date == args.date", "AfterSeconds": 0}

    async def lose_the_answer(seen):
        deals.records["D0"]["date"] = "new"
        return await do.run_and_drop(seen)

    gateway = await launch(deals.entry(create_deal={"Verify": verify} if settled_by == "a check" else {}))
    deals.server.script.append(lose_the_answer)
    call = await gateway.ended(await gateway.call(CREATE, {"id": "D0", "date": "new"}))
    if settled_by == "an admin":
        await gateway.send("POST", f"admin/calls/{call['id']}/resolution", ADMIN, json={"ran": True, "note": "Seen."})
    assert not (await gateway.ended(call))["can_undo"]
    assert "answer was lost" in (await undo(gateway, call))["not_undone"][0]["detail"]


@pytest.mark.parametrize("source", ["result.owner", "args.owner", "before.owner", "result.ssn"])
async def test_no_undo_is_offered_if_a_value_that_it_needs_is_missing_or_hidden(launch, deals, source):
    rule = UNDO | {"Arguments": {"id": "args.id", "owner": source}}
    gateway = await launch(deals.entry(update_deal={"Undo": rule} | HIDE_SSN))
    call = await gateway.call(UPDATE, {"id": "D0", "date": "new"})
    assert not call["can_undo"]
    assert "owner" in (await undo(gateway, call))["not_undone"][0]["detail"]


async def test_an_undo_is_offered_only_to_an_owner_who_can_use_the_tools_that_it_needs(launch, deals):
    gateway = await launch(deals.entry(get_deal={"roles": "Manager"}))
    promoted = user(roles="Sales,Manager")
    call = await gateway.call(UPDATE, {"id": "D0", "date": "new"}, promoted)
    readers = (promoted, SELLER, user("operator@example.com", "Gateway.Admin,Sales,Manager"))
    assert [(await gateway.get(f"calls/{call['id']}", who))["can_undo"] for who in readers] == [True, False, False]
    assert f"needs {GET}, which this user may not use" in (await undo(gateway, call))["calls"][0]["error"]["message"]
    assert outcomes(await undo(gateway, call, promoted)) == ["completed"]


async def decide(gateway, call, who=SELLER, *, approved=True):
    response = await gateway.send("POST", f"calls/{call['id']}/approval", who, json={"approved": approved})
    assert response.status_code == 200, response.text


def holding_undos(deals, approver, **more):
    return deals.entry(update_deal={"Guards": [{"When": "args.date != 'new'", "Approval": approver}]} | more)


@pytest.mark.parametrize("how", ["denied", "cancelled"])
async def test_an_undo_that_its_user_has_dropped_can_be_asked_for_again_and_runs_once(launch, deals, how):
    gateway = await launch(holding_undos(deals, "user"))
    call = await gateway.call(UPDATE, {"id": "D0", "date": "new"})
    (first,) = (await undo(gateway, call))["calls"]
    await (
        decide(gateway, first, approved=False) if how == "denied" else gateway.send("DELETE", f"calls/{first['id']}")
    )
    assert (await gateway.ended(call))["can_undo"]
    (second,), (resent,) = [each["calls"] for each in await asyncio.gather(undo(gateway, call), undo(gateway, call))]
    assert second["id"] == resent["id"] != first["id"]
    await decide(gateway, second)
    assert outcomes(await undo(gateway, call)) == ["completed"]
    assert [given["date"] for _, given in deals.writes] == ["new", "old 0"]


@pytest.mark.parametrize("how", ["cancelled", "expired"])
async def test_a_manager_is_asked_again_only_once_the_user_agrees_and_their_denial_stands(launch, deals, how):
    gateway = await launch(holding_undos(deals, "Manager", ApprovalMinutes=0.005 if how == "expired" else 60))
    call = await gateway.call(UPDATE, {"id": "D0", "date": "new"})
    (first,) = (await undo(gateway, call))["calls"]
    if how == "cancelled":
        await gateway.send("DELETE", f"calls/{first['id']}")
    assert (await gateway.ended(first))["error"]["code"] == how
    await gateway.register(holding_undos(deals, "Manager"))
    (second,) = (await undo(gateway, call))["calls"]
    assert (second["approval"]["approver"], (await gateway.get("approvals", MANAGER))["calls"]) == ("user", [])
    await decide(gateway, second)
    await decide(gateway, second, MANAGER, approved=False)
    assert (outcomes(await undo(gateway, call)), (await gateway.ended(call))["can_undo"]) == (["denied"], False)


@pytest.mark.parametrize(("more", "outcome"), [({"percent": 2}, "completed"), ({"date": "newer"}, "not_allowed")])
async def test_an_undo_behind_a_dropped_one_goes_if_its_values_are_intact_and_else_can_wait(
    launch, deals, more, outcome
):
    rule = UNDO | {"Tool": CREATE}
    guard = {"When": "args.date == 'new'", "Approval": "user"}
    gateway = await launch(deals.entry(update_deal={"Undo": rule}, create_deal={"Guards": [guard]}))
    writes = [{"id": "D0", "date": "new"}, {"id": "D0", "date": "new"} | more]
    script = await run_script(gateway, f"for each in {writes}:\n    await things__update_deal(**each)")
    behind, held = (await undo(gateway, script))["calls"]
    await decide(gateway, held, approved=False)
    assert outcomes({"calls": [await gateway.ended(behind)]}) == [outcome]


async def test_a_dropped_undo_waits_for_its_user_even_across_a_sign_in(launch, deals, authorization):
    authorization.protect(deals.server)
    gateway = await launch(holding_undos(deals, "Manager") | {"UserAuth": "oauth"}, **REDIRECT)
    await authorization.connect(gateway, SELLER)
    call = await gateway.call(f"things__{UPDATE}", {"id": "D0", "date": "new"}, can_ask_user=True)
    (first,) = (await undo(gateway, call))["calls"]
    await gateway.send("DELETE", f"calls/{first['id']}")
    authorization.issued.revoke_all()
    await gateway.restart()  # So that it has to list the user's tools again.
    (second,) = (await undo(gateway, call))["calls"]
    await authorization.finish(gateway, SELLER, second["questions"][0]["url"])
    assert (await undo(gateway, call))["calls"][0]["approval"]["approver"] == "user"


@pytest.mark.parametrize("error", [do.result({"content": [QUOTED], "isError": True}), do.rpc_error(-1, QUOTED["text"])])
async def test_a_hidden_value_is_not_quoted_by_the_read_for_a_guard_of_an_undos_preview(launch, deals, error):
    preview = {"Tool": "get_owner", "Arguments": {"id": "args.id", "owner": "args.owner"}}
    guarded = {"Preview": preview | {"Tool": DELETE}, "Guards": [{"When": "record.id == ''", "Deny": "No."}]}
    rules = {GET: HIDE_SSN, CREATE: {"Approval": "user", "Preview": preview}, DELETE: {"Effect": "read"}}
    deals.server.tools.append(TOOLS[0] | {"name": "get_owner"})
    gateway = await launch(deals.entry(update_deal={"Undo": RENAMING | {"Tool": CREATE}}, get_owner=guarded, **rules))
    call = await gateway.call(UPDATE, {"id": "D1", "date": "new"})
    deals.server.script.append(error)
    answer = await undo(gateway, call)
    assert (outcomes(answer), "078-05" in json.dumps(answer)) == (["denied_by_rule"], False)


async def test_an_undos_guard_goes_by_the_record_as_it_is_after_the_wait_for_its_writes_lock(launch, deals):
    async def hand_over(seen):
        await may_write.wait()
        deals.records["D0"]["owner"] = "another"
        return await do.succeed(seen)

    guard = {"When": "has(record.owner)", "Deny": "It is not yours."}
    own_read = {"Tool": GET, "Arguments": {"id": "args.id", "percent": "1"}}
    rules = {UPDATE: {"Undo": UNDO | {"Tool": CREATE}}, CREATE: {"Preview": own_read, "Guards": [guard]}}
    gateway, may_write = await launch(deals.entry(**rules)), asyncio.Event()
    call = await gateway.call(UPDATE, {"id": "D0", "date": "new"})
    deals.server.script.append(hand_over)
    await gateway.call(UPDATE, {"id": "D0", "owner": "another"}, COLLEAGUE, wait_seconds=0)
    await eventually(lambda: not deals.server.script)
    undoing = asyncio.create_task(undo(gateway, call))
    await eventually(lambda: any(line.locked() for line in gateway.gateway.worker.readmission.locks._queues.values()))
    may_write.set()
    assert (outcomes(await undoing), deals.dates(1)) == (["denied_by_rule"], ["new"])


@pytest.mark.parametrize("rule", [{"Approval": "user"}, {"Guards": [{"When": "record.id == ''", "Deny": "No."}]}])
async def test_no_undo_is_offered_to_a_user_who_cannot_read_the_preview_of_the_undo_itself(launch, deals, rule):
    gateway = await launch(deals.entry(get_deal={"roles": "Manager"}, delete_deal={"Preview": PREVIEW} | rule))
    call = await gateway.call(CREATE, {"id": "N"})
    assert not call["can_undo"]
    assert outcomes(await undo(gateway, call)) == ["unknown_tool"]
    assert (await gateway.ended(call, user(roles="Sales,Manager")))["can_undo"]


@pytest.mark.parametrize(("meanwhile", "restored"), [("theirs", "theirs"), ("new", "old 0")])
@pytest.mark.parametrize("pause", ["a question", "a lost answer"])
async def test_a_write_that_is_sent_again_is_undone_to_what_it_overwrote(launch, deals, pause, meanwhile, restored):
    async def interrupt(seen):
        deals.records["D0"]["date"] = meanwhile
        return await (do.run_and_ask if pause == "a question" else do.run_and_drop)(seen)

    gateway = await launch(deals.entry(update_deal={"Effect": "idempotent"}))
    deals.server.script.append(interrupt)
    call = await gateway.call(UPDATE, {"id": "D0", "date": "new"}, can_ask_user=True)
    for question in call.get("questions", ()):
        answers = {question["id"]: {"action": "accept", "content": {}}}
        await gateway.send("POST", f"calls/{call['id']}/answers", json={"answers": answers})
    assert ((await gateway.ended(call))["status"], deals.dates(1)) == ("completed", ["new"])
    assert (outcomes(await undo(gateway, call)), deals.dates(1)) == (["completed"], [restored])
