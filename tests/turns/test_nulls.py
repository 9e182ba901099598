"""A null may mean "clear this field", so none leaves a write in silence unless strict mode forced it there."""

import pytest

from ..support.model_calls import FORMATS, run_turn, tool_call
from ..support.scripted import READ, WRITE, tool

TEXT = {"type": "string"}
NULLABLE = TEXT | {"nullable": True}
REFERENCE = {"$ref": "#/$defs/text"}
CLEARING = {"id": "7", "phone": None}
SPELLINGS = {
    "a list of types": ({"type": ["string", "null"]}, None),
    "anyOf": ({"anyOf": [TEXT, {"type": "null"}]}, None),
    "nullable": (NULLABLE, None),
    "beside enum": (NULLABLE | {"enum": ["home", "work"]}, None),
    "beside $ref": (REFERENCE | {"nullable": True}, None),
    "behind $ref": ({"$ref": "#/$defs/nullable"}, None),
    "beside allOf": ({"allOf": [REFERENCE], "nullable": True}, None),
    "in an object": ({"type": "object", "properties": {"home": NULLABLE}}, {"home": None}),
    "in an array": ({"type": "array", "items": NULLABLE}, ["1", None]),
}


@pytest.fixture
def contacts(scripted, launch):
    """A gateway and its server, whose read and write take an id and an optional phone."""

    async def start(phone=TEXT, **more):
        properties = {"id": TEXT, "phone": phone, **more}
        definitions = {"text": TEXT, "nullable": NULLABLE}
        schema = {"type": "object", "properties": properties, "required": ["id"], "$defs": definitions}
        server = await scripted([tool(READ, schema), tool(WRITE, schema)])
        return await launch(server.entry()), server

    return start


def sent(server):
    return [run.params["arguments"] for run in server.runs]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", [READ, WRITE])
async def test_no_null_is_dropped_when_the_tools_were_not_listed_as_strict(contacts, name, format):
    gateway, server = await contacts()
    turn = await run_turn(gateway, tool_call(name, CLEARING, format=format), format=format, strict=False)
    assert sent(server) == []
    assert turn["calls"][0]["error"]["code"] == "invalid_arguments"


async def test_the_null_that_strict_mode_forces_is_dropped_without_a_word(contacts):
    gateway, server = await contacts()
    turn = await run_turn(gateway, tool_call(WRITE, CLEARING), strict=True)
    assert sent(server) == [{"id": "7"}]
    assert "phone" not in turn["messages"][0]["content"]


async def test_a_null_for_a_write_that_could_not_be_listed_as_strict_is_not_dropped_in_silence(contacts):
    gateway, _ = await contacts(free_form={"type": "object"})
    turn = await run_turn(gateway, tool_call(WRITE, CLEARING), strict=True)
    assert "phone" in turn["messages"][0]["content"]


@pytest.mark.parametrize(("format", "text"), [("openai", "content"), ("openai-responses", "output")])
async def test_when_strict_is_left_out_the_model_is_told_what_was_dropped_from_a_write(contacts, format, text):
    gateway, server = await contacts()
    turn = await run_turn(gateway, tool_call(WRITE, CLEARING, format=format), format=format)
    assert sent(server) == [{"id": "7"}]
    assert "phone" in turn["messages"][0][text]
    assert "null" in turn["messages"][0][text]


async def test_the_model_is_told_of_a_nested_null_after_an_approval_and_a_restart(contacts):
    gateway, server = await contacts({"type": "object", "properties": {"mobile": TEXT}})
    await gateway.register(server.entry(Approval="user"))
    turn = await run_turn(gateway, tool_call(WRITE, {"id": "7", "phone": {"mobile": None}}))
    await gateway.restart()
    await gateway.send("POST", f"calls/{turn['calls'][0]['id']}/approval", json={"approved": True})
    ended = await gateway.get(f"turns/{turn['id']}", wait_seconds=50)
    assert sent(server) == [{"id": "7", "phone": {}}]
    assert "mobile" in ended["messages"][0]["content"]


async def test_when_strict_is_left_out_a_null_is_dropped_from_a_read_without_a_word(contacts):
    gateway, server = await contacts()
    turn = await run_turn(gateway, tool_call(READ, CLEARING))
    assert sent(server) == [{"id": "7"}]
    assert "phone" not in turn["messages"][0]["content"]


@pytest.mark.parametrize(("phone", "value"), SPELLINGS.values(), ids=SPELLINGS)
async def test_a_null_that_the_schema_takes_is_sent_in_every_format_and_by_rest(contacts, phone, value):
    gateway, server = await contacts(phone)
    written = [{"id": edge, "phone": value} for edge in (*FORMATS, "REST")]
    for format, arguments in zip(FORMATS, written, strict=False):
        await run_turn(gateway, tool_call(WRITE, arguments, format=format), format=format)
    await gateway.post_call(WRITE, written[-1])
    assert sent(server) == written


@pytest.mark.parametrize("strict", [False, True])
async def test_a_null_that_the_schema_takes_is_sent_whatever_strict_says(contacts, strict):
    gateway, server = await contacts(NULLABLE)
    await run_turn(gateway, tool_call(WRITE, CLEARING), strict=strict)
    assert sent(server) == [CLEARING]


@pytest.mark.parametrize(
    ("phone", "value"),
    [(NULLABLE, 5), (SPELLINGS["beside enum"][0], "car"), (TEXT | {"nullable": False}, None)],
    ids=["another type", "outside the enum", "nullable is false"],
)
async def test_nullable_allows_nothing_more(contacts, phone, value):
    gateway, server = await contacts(phone)
    response = await gateway.post_call(WRITE, {"id": "7", "phone": value})
    assert sent(server) == []
    assert response.json()["code"] == "invalid_arguments"


async def test_a_null_that_is_allowed_under_components_is_sent(scripted, launch):
    schema = {
        "type": "object",
        "properties": {"phone": {"$ref": "#/components/schemas/Phone"}},
        "components": {"schemas": {"Phone": NULLABLE}},
    }
    server = await scripted([tool(WRITE, schema)])
    await run_turn(await launch(server.entry()), tool_call(WRITE, {"phone": None}), strict=True)
    assert [run.params["arguments"] for run in server.runs] == [{"phone": None}]


@pytest.mark.parametrize(
    "other", [{"type": "null"}, {"type": "integer", "nullable": True}], ids=["null", "also nullable"]
)
async def test_a_null_that_two_branches_of_one_of_take_is_sent(scripted, launch, other):
    schema = {"type": "object", "properties": {"phone": {"oneOf": [NULLABLE, other]}}}
    server = await scripted([tool(WRITE, schema)])
    await (await launch(server.entry())).post_call(WRITE, {"phone": None})
    assert [run.params["arguments"] for run in server.runs] == [{"phone": None}]


@pytest.mark.parametrize("combiner", ["anyOf", "oneOf"])
async def test_a_reference_into_a_nullable_union_keeps_its_meaning(scripted, launch, combiner):
    properties = {
        "home": {combiner: [TEXT, {"type": "integer"}], "nullable": True},
        "work": {"$ref": f"#/properties/home/{combiner}/1"},
    }
    server = await scripted([tool(WRITE, {"type": "object", "properties": properties})])
    response = await (await launch(server.entry())).post_call(WRITE, {"work": 5})
    assert response.is_success, response.text
    assert len(server.runs) == 1


async def test_a_model_that_reads_a_held_writes_result_is_told_of_its_dropped_null(scripted, launch):
    server = await scripted([tool(WRITE, {"type": "object", "properties": {"id": TEXT, "phone": TEXT}})])
    gateway = await launch(server.entry(Approval="user"))
    (call,) = (await run_turn(gateway, tool_call(WRITE, {"id": "7", "phone": None})))["calls"]
    await gateway.send("POST", f"calls/{call['id']}/approval", json={"approved": True})
    await gateway.ended(call)
    read = await run_turn(gateway, tool_call("gateway__read_result", {"handle": call["id"]}))
    assert "phone" in read["messages"][0]["content"]
