"""The async forms give what the plain ones give, a slice at a time."""

import asyncio
import json
from dataclasses import dataclass

import pytest

from shared import jsontext

from .support.passes import Passes

MOST_CHARS_A_PASS = 200_000
VALUES = {
    "text": 'a "line"\n\\ é😀\ud83d ' * 30_000,
    "rows": [{"id": n, "name": "A, [b]", "tags": [{}], "x": 2.0} for n in range(10_000)],
    "lists": [[]] * 150_000,
    "numbers": [1.5, 10**400, None] * 2000,
    "keys": {str(n * 7919 % 50_021): n for n in range(50_000)},
    "mixed": {"k" * 400_000: [1, {"a": ["x" * 400_000, 2]}, 3], "z": []},
}
each_value = pytest.mark.parametrize("value", VALUES.values(), ids=VALUES)


@pytest.fixture
async def passes(monkeypatch):
    with Passes() as passes:
        yield passes


@each_value
@pytest.mark.parametrize("options", [{}, {"indent": 1}], ids=["compact", "indented"])
async def test_a_large_text_is_parsed_in_slices(value, options, passes, monkeypatch):
    text = json.dumps(value, **options)
    passes.watch_json(monkeypatch)
    assert await jsontext.aloads(text.encode(), max_depth=64) == value
    assert passes.most < MOST_CHARS_A_PASS


@each_value
@pytest.mark.parametrize("name", ["dumps", "digest", "value_digest"])
async def test_a_large_value_is_written_and_digested_in_slices(value, name, passes, monkeypatch):
    expected = getattr(jsontext, name)(value)
    passes.watch_json(monkeypatch)
    assert await getattr(jsontext, f"a{name}")(value) == expected
    assert passes.most < MOST_CHARS_A_PASS


@pytest.mark.parametrize("size", [150_000, 400_000], ids=["parsed whole", "parsed in slices"])
async def test_many_large_values_at_once_take_no_more_of_a_pass_than_one(passes, monkeypatch, size):
    text = json.dumps("x" * size)
    passes.watch_json(monkeypatch)
    await asyncio.gather(*(jsontext.aloads(text) for _ in range(30)))
    assert passes.most < MOST_CHARS_A_PASS


async def test_a_small_value_waits_for_nothing(passes):
    before = passes.count
    await jsontext.aloads(await jsontext.adumps({"a": [1, "b"]}))
    assert passes.count == before


async def test_dataclasses_sets_and_keys_that_are_not_text_are_written_as_ever():
    @dataclass
    class Record:
        body: object
        absent: object = None

    value = Record({1: "x" * 100_000, None: (Record(frozenset(range(5000))),), 2.5: True})
    assert await jsontext.adumps(value) == jsontext.dumps(value)


@pytest.mark.parametrize(
    "ending",
    [
        *(b"", b"]", b",1]", b"1 2]", b"1]x", b"NaN,1]", b"1e999]", b'"\xff"]', b'"a', b'"\\x"]', b'"\n",1]'),
        *(b'{"a" 1},1]', b'{"a":1,}]', b"{1:1}]", b"[" * 64 + b"]" * 65, b"[" * 50_000, b"1" * 5000 + b"]"),
    ],
    ids=lambda ending: repr(ending[:12]),
)
async def test_a_fault_in_a_large_text_is_named_as_in_a_small_one(ending):
    text = b"[" + b'{"a":1},\n' * 10_000 + ending
    with pytest.raises(ValueError, match=r"\w") as whole:
        jsontext.loads(text, max_depth=64)
    with pytest.raises(ValueError, match=r"\w") as sliced:
        await jsontext.aloads(text, max_depth=64)
    assert str(sliced.value) == str(whole.value)


async def test_a_large_text_may_be_as_deep_as_the_limit():
    text = "[" * 128 + '"' + "x" * 100_000 + '"' + "]" * 128
    assert await jsontext.adumps(await jsontext.aloads(text, max_depth=128)) == text.encode()
