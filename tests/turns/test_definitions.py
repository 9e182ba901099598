"""Tools as each provider's model is shown them."""

import jsonschema_rs
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from shared.catalog.definitions import definition_fault
from shared.turns.definitions import own_arguments
from shared.turns.providers import PROVIDERS

from ..support.provider_rules import check_definition, check_size, schema_of, shown_to, tools_of
from ..support.scripted import tool

TEXT = {"type": "string"}
NAMES = st.sampled_from(["a", "b", "$filter", "type", "properties", "x" * 70])
LEAVES = st.sampled_from(
    [
        *(True, False, {}, TEXT, {"type": "object"}, {"type": "array"}, {"type": ["array", "object", "null"]}),
        *({"type": "integer", "minimum": 1, "default": 2}, {"type": ["string", "null"], "format": "date"}),
        *({"enum": ["a", 1, None]}, {"enum": [[1]]}, {"const": 5}, {"enum": []}, {"enum": ['"']}),
        *(
            {"pattern": "(?!a)"},
            {"patternProperties": {"(?=a)": TEXT}, "additionalProperties": False},
            {"not": TEXT},
            {"$ref": "#"},
            {"$ref": "#/$defs/d"},
        ),
    ]
)


def of(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def composites(children):
    several = st.lists(children, min_size=1, max_size=3)
    optional = {"required": st.lists(NAMES, unique=True, max_size=2), "additionalProperties": children}
    return st.one_of(
        st.fixed_dictionaries(
            {"type": st.just("object"), "properties": st.dictionaries(NAMES, children, max_size=3)}, optional=optional
        ),
        st.fixed_dictionaries({"type": st.just("array"), "items": children}, optional={"prefixItems": several}),
        st.dictionaries(st.sampled_from(["anyOf", "oneOf", "allOf"]), several, min_size=1, max_size=2),
    )


SCHEMAS = st.recursive(LEAVES, composites, max_leaves=10)


@settings(max_examples=300, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(composites(SCHEMAS), SCHEMAS)
def test_any_schema_is_repaired_to_within_each_providers_rules(root, referred):
    definition = tool("t", root | {"$defs": {"d": referred}})
    assume(not definition_fault(definition))
    for provider in PROVIDERS:
        for strict in (False, True):
            (shown,) = shown_to(provider, [definition], strict)
            check_definition(provider, shown)
            check_size(shown, definition)


@settings(max_examples=100, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.data(), st.integers(1, 8), st.integers(1, 30), st.sampled_from(["", "A text of some length. " * 9]))
def test_definitions_that_refer_to_each_other_grow_at_most_fourfold_and_each_is_shown(data, count, width, words):
    def definition_of(number):
        targets = [*data.draw(st.lists(st.integers(0, count - 1), max_size=width)), (number + 1) % count]
        references = {f"${n}": {"$ref": f"#/$defs/{target}"} for n, target in enumerate(targets)}
        return of(**references, **{f"only_in_{number}": {"const": 1, "description": words}})

    definition = tool("t", {"$ref": "#/$defs/0", "$defs": {str(n): definition_of(n) for n in range(count)}})
    for provider in PROVIDERS:
        for strict in (False, True):
            (shown,) = shown_to(provider, [definition], strict)
            check_definition(provider, shown)
            check_size(shown, definition)
            assert all(f"only_in_{number}" in str(shown) for number in range(count))


def test_a_strict_form_that_would_grow_too_much_is_not_used():
    definition = tool("t", of(**{f"{n}": {"const": 1} for n in range(90)}))
    check_size(*shown_to("openai", [definition], strict=True), definition)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("pattern", [r"^(?!\.)[a-z.]+@[a-z]+$", r"(?<=a)b", r"(a)\1", r"^\p{L}+$", r"(?<year>\d{4})"])
async def test_a_pattern_that_openai_refuses_is_told_in_words_and_still_checked(scripted, launch, pattern, strict):
    schema = of(a={"type": "array", "items": TEXT | {"pattern": pattern, "description": "An address."}})
    shown = parameters(schema, strict=strict)[0]["properties"]["a"]
    items = shown.get("anyOf", [shown])[0]["items"]
    assert "pattern" not in items
    assert items["description"] == f"An address. (pattern: {pattern})"
    gateway = await launch((await scripted([tool("t", schema)])).entry())
    assert (await gateway.post_call("t", {"a": ["."]})).status_code == 422


def test_a_pattern_that_every_engine_takes_stays():
    kept = TEXT | {"pattern": r"^(?:[\w\-.]{1,9}|\d+?)\.\(x\)$"}
    assert parameters(of(a=kept))[0]["properties"]["a"] == kept


@pytest.mark.parametrize(
    "schema", [of(a={"enum": ['13"', "15"]}), of(a={"const": "a\nb"}), of(a={"enum": ["C:\\"]}), of(**{'a"': TEXT})]
)
def test_a_text_that_strict_mode_cannot_spell_makes_the_tool_not_strict(schema):
    assert parameters(schema, strict=True)[1] is False


def test_half_a_character_in_a_definition_is_replaced():
    for provider in PROVIDERS:
        check_definition(provider, *shown_to(provider, [tool("t") | {"description": "Cut \ud83d, not \\ud83d"}]))


def parameters(schema, provider="openai", strict=False, **hints):
    (shown,) = shown_to(provider, [tool("t", schema, **hints)], strict)
    check_definition(provider, shown)
    return schema_of(shown), bool(shown.get("function", shown).get("strict"))


def test_objects_and_arrays_are_completed_at_any_depth():
    schema, _ = parameters(of(a={"type": "array", "items": of(b={"type": "object"}, c={"type": "array"})}))
    assert schema["properties"]["a"]["items"]["properties"] == {
        "b": {"type": "object", "properties": {}},
        "c": {"type": "array", "items": {}},
    }
    assert parameters({"type": "object"})[0] == {"type": "object", "properties": {}}


def test_alternatives_and_references_at_the_root_become_one_object():
    assert parameters({"$ref": "#/$defs/a", "$defs": {"a": of(["id"], id=TEXT)}})[0] == of(["id"], id=TEXT)
    schema, _ = parameters({"anyOf": [of(["org", "id"], org=TEXT, id=TEXT), of(["org", "name"], org=TEXT, name=TEXT)]})
    assert schema == of(["org"], org=TEXT, id=TEXT, name=TEXT) | {"description": "Give org, id; or org, name."}


def test_old_drafts_and_references_that_explode():
    draft4 = of(
        n={"type": "number", "minimum": 0, "exclusiveMinimum": True}, pair={"type": "array", "items": [TEXT, TEXT]}
    )
    assert "prefixItems" in parameters(draft4)[0]["properties"]["pair"]
    levels = {f"d{n}": of(a={"$ref": f"#/$defs/d{n + 1}"}, b={"$ref": f"#/$defs/d{n + 1}"}) for n in range(40)}
    assert len(str(parameters({"$ref": "#/$defs/d0", "$defs": levels | {"d40": TEXT}}))) < 10**6


def test_strict_mode_and_the_way_back():
    original = of(
        ["id"], id=TEXT | {"maxLength": 9}, note=TEXT, lines={"type": "array", "items": of(kind={"enum": ["a"]})}
    )
    schema, is_strict = parameters(original, strict=True)
    sent = {"id": "1", "note": None, "lines": [{"kind": None}, {"kind": "a"}]}
    assert (
        is_strict,
        jsonschema_rs.is_valid(schema, sent),
        "maxLength: 9" in schema["properties"]["id"]["description"],
    ) == (True,) * 3
    assert own_arguments(PROVIDERS["openai"], *tools_of([tool("t", original)]), sent, True)[0] == {
        "id": "1",
        "lines": [{}, {"kind": "a"}],
    }


def test_a_null_that_means_something_is_kept_and_is_never_forced_on_a_write():
    clearable = of(owner={"type": ["string", "null"]})
    assert own_arguments(PROVIDERS["openai"], *tools_of([tool("t", clearable)]), {"owner": None}, True)[0] == {
        "owner": None
    }
    assert [parameters(clearable, strict=True, readOnlyHint=hint)[1] for hint in (True, False)] == [True, False]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_free_form_object_makes_that_tool_alone_not_strict(provider):
    shown = shown_to(provider, [tool("a", of(x={"type": "object"})), tool("b", of(x=TEXT))], strict=True)
    assert [bool(each.get("function", each).get("strict")) for each in shown] == [False, True]


@pytest.mark.parametrize(("schema", "strict"), [(of(["a"], a=TEXT), 20), (of(a=TEXT, b=TEXT, c=TEXT), 8)])
def test_anthropics_budget_for_strict_tools_is_kept(schema, strict):
    assert (
        sum("strict" in each for each in shown_to("anthropic", [tool(f"t{n}", schema) for n in range(30)], True))
        == strict
    )


def test_a_parameter_name_that_anthropic_refuses_is_changed_and_changed_back():
    original = {"type": "object", "properties": {"$filter": TEXT}, "required": ["$filter"]}
    (name,) = parameters(original, "anthropic")[0]["required"]
    assert own_arguments(PROVIDERS["openai"], *tools_of([tool("t", original)]), {name: "x"}, None)[0] == {
        "$filter": "x"
    }


def test_a_description_too_long_for_azure_loses_nothing():
    (shown,) = shown_to("openai", [tool("t") | {"description": "x" * 1500 + " The end."}])
    check_definition("openai", shown)
    assert schema_of(shown)["description"].endswith("The end.")


async def test_past_openais_limit_what_is_left_out_is_named(scripted, launch):
    gateway = await launch((await scripted([tool(f"t{n:03}") for n in range(129)])).entry())
    for builtins, left_out in (("false", 1), ("true", 4)):
        listed = await gateway.get("tools", format="openai", builtins=builtins)
        assert (len(listed["tools"]), len(listed["omitted"]), listed["omitted"][-1]["tool"]) == (
            128,
            left_out,
            "things__t128",
        )
    assert len((await gateway.get("tools", format="anthropic"))["tools"]) == 132
