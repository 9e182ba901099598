"""How a real server's tools fare: `python -m benchmarks.real_tools FILE`, where FILE is a JSON list of MCP tools."""

import asyncio
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.support.harness import Running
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


async def main(definitions):
    (listing,) = await listed(definitions, {})
    tools = {tool["name"].removeprefix("things__"): tool for tool in listing["tools"]}
    for definition in definitions:
        assert (definition | {"name": f"things__{definition['name']}"}).items() <= tools[definition["name"]].items()
    print(f"{len(tools)} of {len(definitions)} tools are listed whole.")
    counts = Counter((tool["effect"], tool["effect_source"]) for tool in tools.values())
    table(["Effect", "From", "Tools"], [[*key, count] for key, count in sorted(counts.items())])

    (bare,) = await listed(
        [{key: value for key, value in each.items() if key != "annotations"} for each in definitions], {}
    )
    pairs = Counter((tools[tool["name"].removeprefix("things__")]["effect"], tool["effect"]) for tool in bare["tools"])
    table(["With annotations", "By name alone", "Tools"], [[*key, count] for key, count in sorted(pairs.items())])


if __name__ == "__main__":
    asyncio.run(main(json.loads(Path(sys.argv[1]).read_text())))
