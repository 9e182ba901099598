"""No schema and no arguments decide how long the event loop is held."""

import json

import pytest

from shared.api import limits
from shared.schemas import checking
from shared.turns import strict

from ..support.provider_rules import shown_to
from ..support.scripted import READ, tool
from ..turns.test_turns import post

TEXT = {"type": "string"}
FILTER = {"$ref": "#/$defs/filter"}


def of(**properties):
    return {"type": "object", "properties": properties}


def filters(union):
    groups = [of(args={"type": "array", "items": FILTER}, op={"const": op}) for op in ("and", "or", "not")]
    branches = [each | {"required": list(each["properties"])} for each in (*groups, of(field=TEXT))]
    return of(filter=FILTER) | {"$defs": {"filter": {union: branches}}}


def nested(leaf, depth):
    for _ in range(depth):
        leaf = {"args": [leaf], "op": "not"}
    return {"filter": leaf}


def doubled(levels):
    defs = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(levels)}
    return of(a={"$ref": "#/$defs/d0"}) | {"$defs": defs | {f"d{levels}": TEXT}}


@pytest.fixture
def serving(scripted, launch):
    async def start(schema):
        return await launch((await scripted([tool(READ, schema)])).entry())

    return start


@pytest.fixture
def checks_apart(monkeypatch):
    made, check = [], checking._check_apart
    monkeypatch.setattr(checking, "_check_apart", lambda *given: made.append(given) or check(*given))
    return made


@pytest.mark.parametrize("union", ["oneOf", "anyOf"])
@pytest.mark.parametrize("depth", [2, 10, 25])
async def test_the_wrong_leaf_of_a_recursive_filter_is_named(serving, union, depth):
    response = await (await serving(filters(union))).post_call(READ, nested({"field": 5}, depth))
    assert response.status_code == 422
    assert response.json()["path"] == "/filter" + "/args/0" * depth + "/field"
    assert "string" in response.json()["detail"]


async def test_a_valid_recursive_filter_runs_without_another_process(serving, checks_apart):
    assert (await (await serving(filters("oneOf"))).call(READ, nested({"field": "a"}, 25)))["status"] == "completed"
    assert not checks_apart


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        (doubled(26), "subschemas to one value"),
        (of(**{f"p{n}": {} for n in range(limits.MAX_SUBSCHEMAS)}), "5000 subschemas"),
        (of(**{f"p{n}": {"pattern": f"a{n}+"} for n in range(limits.MAX_PATTERNS + 1)}), "200 patterns"),
        (of(a={"description": "x" * limits.MAX_TOOL_BYTES}), "256 KiB"),
    ],
    ids=["doubled references", "subschemas", "patterns", "bytes"],
)
async def test_a_tool_that_costs_too_much_is_left_out_with_its_reason(serving, schema, reason):
    listed = await (await serving(schema)).get("tools")
    assert not listed["tools"]
    assert reason in listed["omitted"][0]["reason"]


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"pattern": "(?=.*x)x"}, "a" * 3000 + "x", "a" * 3000),
        ({"uniqueItems": True}, list(range(400_000)), [*range(400_000), 7]),
        ({"items": {"type": "integer"}}, [0] * 10**6, [0] * 10**6 + ["x"]),
    ],
    ids=["lookahead", "uniqueItems", "large"],
)
async def test_a_check_that_may_be_slow_is_made_in_another_process(serving, checks_apart, schema, valid, invalid):
    gateway = await serving(of(a=schema))
    assert (await gateway.call(READ, {"a": valid}))["status"] == "completed"
    assert (await gateway.post_call(READ, {"a": invalid})).json()["path"].startswith("/a")
    assert len(checks_apart) == 2


async def test_references_that_go_round_in_circles_are_never_followed_on_the_event_loop(serving, checks_apart):
    circles = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{k}"} for k in range(3)]} for n in range(3)}
    gateway = await serving(of(a={"$ref": "#/$defs/d0"}) | {"$defs": circles})
    assert (await gateway.call(READ, {"a": 1}))["status"] == "completed"
    assert len(checks_apart) == 1


async def test_a_pattern_that_backtracks_a_lot_still_takes_what_matches(serving):
    gateway = await serving(of(a={"pattern": r"^(?:(a+)+\1b|a+c)$"}))
    assert (await gateway.call(READ, {"a": "a" * 13 + "c"}))["status"] == "completed"
    assert (await gateway.post_call(READ, {"a": "a" * 60})).status_code == 422


async def test_a_check_that_does_not_end_is_ended(serving, monkeypatch):
    monkeypatch.setattr(checking, "MAX_CHECK_SECONDS", 0.3)
    gateway = await serving(of(a={"uniqueItems": True}))
    response = await gateway.post_call(READ, {"a": [10**30 + n for n in range(3000)]})
    assert response.status_code == 422
    assert "cannot be checked" in response.json()["detail"]


async def test_looking_for_filler_has_a_limit(serving, monkeypatch):
    monkeypatch.setattr(strict, "_MAX_FILLER_STEPS", 10_000)
    gateway = await serving(of(a={"type": "array", "items": {"anyOf": [of(**{f"p{n}": TEXT}) for n in range(200)]}}))
    (call,) = (await post(gateway, (READ, {"a": [{}] * 100}))).json()["calls"]
    assert "cannot be checked" in call["error"]["message"]


def test_references_do_not_multiply_a_long_text_without_limit():
    schema = of(**{f"p{n}": {"$ref": "#/$defs/long"} for n in range(900)})
    shown = shown_to("anthropic", [tool("t", schema | {"$defs": {"long": TEXT | {"description": "x" * 100_000}}})])
    assert len(json.dumps(shown)) < 3 * limits.MAX_TOOL_BYTES
