"""Where the sandbox is not Python, a script either gets Python's value or is refused before its first write."""

import re

import pytest

from ..support.programs import ROOT
from ..support.scripted import READ, WRITE, tool
from ..support.scripts import run_script, text_of, value_of
from .test_writes import numbers

A_WRITE = "await things__create_thing(n=1)\n"


def is_refused(call):
    return "refused before it ran" in text_of(call)


@pytest.mark.parametrize(
    "rest",
    [
        "from decimal import Decimal\nDecimal('1E+400')",
        "from decimal import Decimal\nawait things__create_thing(n=Decimal('1E+400'))",
        "def _gateway_finish(value):\n    return 'oops'\n1",
    ],
)
async def test_a_script_ends_even_if_the_gateway_cannot_parse_what_it_gave(gateway, rest):
    assert (await run_script(gateway, A_WRITE + rest, wait_seconds=3))["status"] == "completed"


@pytest.mark.parametrize("consumer", ["any", "next"])
async def test_a_generator_that_is_left_early_makes_no_more_writes(gateway, server, consumer):
    await run_script(gateway, f"{consumer}(await things__create_thing(n=n) for n in range(3))")
    assert numbers(server) in ([], [0])


@pytest.mark.parametrize(
    ("code", "value"),
    [
        (r"import re; re.sub(r'(\w+) (\w+)', r'\1_\2', 'Jane Doe')", "Jane_Doe"),
        (r"import re; re.sub(r'(\d+)', r'\1st', '1')", "1st"),
        (r"import re; re.sub(';', r'\n', 'a;b')", "a\nb"),
        (r"import re; re.compile('(?P<a>a)').sub(r'\g<a>\\1\1', 'a')", "a\\1a"),
        ("list(map(str.upper, filter({'a': 1}.get, 'ab')))", ["A"]),
        ("hasattr({}, 'get')", True),
        ("class Empty:\n    def __len__(self):\n        return 0\nbool(Empty())", False),
    ],
)
async def test_ordinary_python_gives_pythons_value_or_is_refused(gateway, code, value):
    call = await run_script(gateway, code)
    assert is_refused(call) or value_of(call) == value


@pytest.mark.parametrize(
    "rest",
    [
        "totals = {'a': 1}\nmax(totals, key=totals.get)",
        "sorted(['b', 'A'], key=str.lower)",
        "next(enumerate('ab'))",
        "import re\nf = lambda m: 'b'\nre.sub('a', f, 'a')",
    ],
)
async def test_ordinary_python_does_not_fail_only_after_a_write(gateway, rest):
    call = await run_script(gateway, A_WRITE + rest)
    assert is_refused(call) or not call["result"]["isError"], text_of(call)


@pytest.mark.parametrize(
    "line", ["asyncio.gather(things__create_thing(n=1))", "[things__create_thing(n=n) for n in range(2)]"]
)
async def test_writes_that_are_never_awaited_are_refused(gateway, line):
    assert is_refused(await run_script(gateway, f"import asyncio\n{line}\n'done'"))


async def test_a_tool_that_is_not_for_a_model_is_refused_before_the_first_write(launch, scripted):
    server = await scripted([tool(WRITE), tool(READ) | {"_meta": {"ui": {"visibility": ["app"]}}}])
    await run_script(await launch(server.entry()), A_WRITE + "await things__get_thing()")
    assert server.runs == []


async def test_each_module_that_the_manual_lists_can_be_imported(gateway):
    listed = re.search(r"can import these modules(.*?)\n\n", (ROOT / "docs/scripts.md").read_text(), re.DOTALL)[1]
    imports = "".join(f"import {name}\n" for name in re.findall(r"`(\w+)`", listed))
    assert value_of(await run_script(gateway, f"{imports}math.floor(1.5)")) == 1
