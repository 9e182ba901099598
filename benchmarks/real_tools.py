"""How a real server's tools fare: `python -m benchmarks.real_tools FILE`, where FILE is a JSON list of MCP tools."""

import asyncio
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

from shared.turns.providers import PROVIDERS
from tests.support.harness import Running
from tests.support.provider_rules import check_definition, shown_to
from tests.support.scripted import Scripted

from .load import table


async def listed(definitions, *queries):
    server = await Scripted(definitions).start()
    with tempfile.TemporaryDirectory() as folder:
        gateway = await Running(Path(folder), {"MCP_SERVERS": json.dumps([server.entry()])}).start()
        try:
            return [await gateway.get("tools", **query) for query in queries]
        finally:
            await gateway.stop()
            await server.stop()


def is_strict_alone(provider, definition):
    (shown,) = shown_to(provider, [definition], strict=True)
    return bool(shown.get("function", shown).get("strict"))


async def main(definitions):
    (listing,) = await listed(definitions, {})
    tools = {tool["name"].removeprefix("things__"): tool for tool in listing["tools"]}
    for definition in definitions:
        assert (definition | {"name": f"things__{definition['name']}"}).items() <= tools[definition["name"]].items()
    print(f"{len(tools)} of {len(definitions)} tools are listed whole.")
    counts = Counter((tool["effect"], tool["effect_source"]) for tool in tools.values())
    table(["Effect", "From", "Tools"], [[*key, count] for key, count in sorted(counts.items())])

    rows = []
    for name in PROVIDERS:
        plain, strict = await listed(
            definitions, {"format": name, "builtins": "false"}, {"format": name, "builtins": "false", "strict": "true"}
        )
        for tool in (*plain["tools"], *strict["tools"]):
            check_definition(name, tool)
        able = sum(is_strict_alone(name, definition) for definition in definitions)
        rows.append(
            [
                name,
                len(plain["tools"]),
                able,
                sum(bool(tool.get("function", tool).get("strict")) for tool in strict["tools"]),
            ]
        )
    table(["Format", "Converted", "Can be strict", "Strict in one request"], rows)

    (bare,) = await listed(
        [{key: value for key, value in each.items() if key != "annotations"} for each in definitions], {}
    )
    pairs = Counter((tools[tool["name"].removeprefix("things__")]["effect"], tool["effect"]) for tool in bare["tools"])
    table(["With annotations", "By name alone", "Tools"], [[*key, count] for key, count in sorted(pairs.items())])


if __name__ == "__main__":
    asyncio.run(main(json.loads(Path(sys.argv[1]).read_text())))
