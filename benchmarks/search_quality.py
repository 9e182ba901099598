"""How often search finds the right tool: `python -m benchmarks.search_quality FILE [MODEL]`.

FILE is JSON: `tools` maps each name to its description; each of `queries` has a `query` and its `tool`.
"""

import asyncio
import json
import sys
import tempfile
from pathlib import Path

from tests.support.harness import Running
from tests.support.programs import SEARCH_MODEL
from tests.support.scripted import Scripted, tool

from .load import table


async def shares(data, env):
    server = await Scripted([tool(name) | {"description": text} for name, text in data["tools"].items()]).start()
    env |= {"MCP_SERVERS": json.dumps([server.entry()])}
    with tempfile.TemporaryDirectory() as folder:
        gateway = await Running(Path(folder), env).start()
        first = five = 0
        for query, wanted in ((each["query"], each["tool"]) for each in data["queries"]):
            found = [each["description"] for each in (await gateway.tools(q=query, limit=5)).values()]
            first, five = first + (data["tools"][wanted] in found[:1]), five + (data["tools"][wanted] in found)
        await gateway.stop()
    await server.stop()
    return [f"{count / len(data['queries']):.3f}" for count in (first, five)]


async def main(data, model=SEARCH_MODEL):
    print(f"{len(data['tools'])} tools, {len(data['queries'])} queries")
    rows = [
        ["BM25", *await shares(data, {})],
        ["With embeddings", *await shares(data, {"GATEWAY_SEARCH_MODEL": model})],
    ]
    table(["", "First", "In the first five"], rows)


if __name__ == "__main__":
    asyncio.run(main(json.loads(Path(sys.argv[1]).read_text()), *sys.argv[2:]))
