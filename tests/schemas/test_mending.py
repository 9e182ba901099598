"""A schema whose meaning is plain is mended, and its tool is callable. Any other is left out, with the place named."""

import jsonschema
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from shared.catalog.definitions import definition_fault

from ..support.model_calls import FORMATS
from ..support.provider_rules import check_definition, tools_of
from ..support.schema_strategies import DRAFTS, VALUES, documents
from ..support.scripted import READ, tool

TEXT = {"type": "string"}
SLIPS = {
    "PHP's empty map": ({"type": "object", "properties": []}, {}, 5),
    "PHP's empty schema": ({"type": "array", "items": {"properties": {"b": []}, "additionalProperties": []}}, [{}], 5),
    "Go's nulls": ({"type": "object", "properties": None, "required": None, "description": None}, {}, 5),
    "draft 4's bound": ({"minimum": 0, "exclusiveMinimum": True}, 1, 0),
    "a bound that is not exclusive": ({"maximum": 5, "exclusiveMaximum": False}, 5, 6),
    "draft 3's required": ({"properties": {"b": TEXT | {"required": True}, "c": {"required": False}}}, {"b": ""}, {}),
    "one required name": ({"required": "b"}, {"b": 1}, {}),
    "a name required twice": ({"required": ["b", "b"]}, {"b": 1}, {}),
    "a tuple": ({"items": [TEXT], "additionalItems": False}, ["x"], ["x", "y"]),
    "dependencies": ({"dependencies": {"b": ["c"], "d": {"required": ["c"]}}}, {"b": 1, "c": 1}, {"d": 1}),
    "Gemini's capitals": ({"type": "STRING"}, "x", 5),
    "a language's types": ({"type": ["int", "bool", "int"]}, 5, "x"),
    "any": ({"type": "any", "minimum": 1}, "x", 0),
    "a type for a schema": ({"items": "string"}, ["x"], [5]),
    "numbers as text": ({"maxLength": "2", "minimum": "0.5"}, "ab", "abc"),
    "a flag as text": ({"additionalProperties": "false"}, {}, {"b": 1}),
    "annotations of the wrong type": (TEXT | {"examples": "x", "title": 5, "deprecated": "soon"}, "x", 5),
    "an empty union": (TEXT | {"anyOf": []}, "x", 5),
    "JavaScript's loose class": ({"pattern": r"^[\w-.]+$"}, "a-b.c", "a b"),
    "Python's end of text": ({"pattern": r"^a{,2}{x}\Z"}, "aa{x}", "aaa{x}"),
    "a $schema inside": (TEXT | {"$schema": "https://example.com/ours"}, "x", 5),
}


@pytest.fixture
def serving(scripted, launch):
    async def start(*tools):
        return await launch((await scripted(tools)).entry())

    return start


def taking(schema):
    return {"type": "object", "properties": {"a": schema}}


async def test_a_slip_is_mended_for_calls_and_providers_and_is_listed_as_it_was_sent(serving):
    names = {slip: f"get_{number}" for number, slip in enumerate(SLIPS)}
    gateway = await serving(*(tool(names[slip], taking(schema)) for slip, (schema, _, _) in SLIPS.items()))
    listed = await gateway.tools()
    for slip, (schema, valid, invalid) in SLIPS.items():
        assert (await gateway.post_call(names[slip], {"a": valid})).status_code == 200, slip
        assert (await gateway.post_call(names[slip], {"a": invalid})).status_code == 422, slip
        assert listed[f"things__{names[slip]}"]["inputSchema"] == taking(schema), slip
    for format in FORMATS:
        for strict in ("false", "true"):
            for shown in (await gateway.get("tools", format=format, strict=strict))["tools"]:
                check_definition(format, shown)


@pytest.mark.parametrize(
    "parts",
    [
        {"inputSchema": []},
        {"inputSchema": {"type": "OBJECT", "properties": []}, "annotations": [], "_meta": [], "outputSchema": []},
        {"inputSchema": {"$schema": "https://json-schema.org/draft-07/schema", "type": ["object", "null"]}},
        {"inputSchema": {"$schema": "http://json-schema.org/schema#", "$defs": {"unused": {"$ref": "#/nowhere"}}}},
    ],
)
async def test_a_tool_that_plainly_takes_nothing_can_be_called(serving, parts):
    assert (await (await serving(tool(READ) | parts)).call(READ))["status"] == "completed"


@pytest.mark.parametrize(
    ("schema", "place"),
    [
        ({"type": "strnig"}, "/properties/a/type"),
        ({"items": {"minimum": "low"}}, "/properties/a/items/minimum"),
        ({"anyOf": [TEXT, {"$ref": "#/$defs/missing"}]}, "/properties/a/anyOf/1/$ref"),
        ({"$ref": "https://example.com/schema.json"}, "/properties/a/$ref"),
        ({"pattern": "(a"}, "/properties/a/pattern"),
        ({"properties": [{"name": "b"}]}, "/properties/a/properties"),
    ],
)
async def test_a_schema_whose_meaning_is_not_plain_is_left_out_with_the_place_named(serving, schema, place):
    listed = await (await serving(tool(READ, taking(schema)))).get("tools")
    assert listed["tools"] == []
    assert f" {place}:" in listed["omitted"][0]["reason"]


@settings(max_examples=300, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(documents(), st.lists(VALUES, min_size=8, max_size=8))
def test_a_mended_schema_takes_and_refuses_what_the_original_does_under_its_own_draft(original, values):
    definition = tool("t", original)
    assert definition_fault(definition) is None
    (mended,) = tools_of([definition])
    assert mended.schema.get("$schema", DRAFTS[2020]) == DRAFTS[2020]
    judge = jsonschema.validators.validator_for(original)(original)  # Another library than the gateway's.
    for arguments in (each for value in values for each in ({"a": value}, {"b": [value]}, {"id": {"a": value}})):
        assert mended.validator.compiled.is_valid(arguments) == judge.is_valid(arguments), arguments


def test_a_clean_schema_is_left_as_it_is():
    clean = taking({"$ref": "#/$defs/Text"}) | {"$schema": DRAFTS[2020], "$defs": {"Text": TEXT}, "x-ours": [1]}
    assert tools_of([tool("t", clean)])[0].schema == clean


@pytest.mark.parametrize("more", [{}, {"pattern": "^(?!x)"}], ids=["on the loop", "in another process"])
async def test_every_wrong_argument_is_named_at_once(serving, more):
    properties = {"a": TEXT | more, "b": {"items": TEXT}, "c": {"anyOf": [TEXT, {"type": "null"}]}}
    gateway = await serving(tool(READ, {"type": "object", "properties": properties, "required": ["d"]}))
    problem = (await gateway.post_call(READ, {"a": 1, "b": ["x", 2], "c": 3})).json()
    for named in ("arguments/a:", "arguments/b/1:", "arguments/c:", '"d" is a required'):
        assert named in problem["detail"]


async def test_one_argument_with_many_faults_does_not_hide_the_others(serving):
    gateway = await serving(tool(READ, {"type": "object", "properties": {"a": {"items": TEXT}, "b": TEXT}}))
    detail = (await gateway.post_call(READ, {"a": [1] * 500, "b": 1})).json()["detail"]
    assert "arguments/b:" in detail
    assert len(detail) < 2000
