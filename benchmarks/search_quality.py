"""How often search finds the right tool: `python -m benchmarks.search_quality FILE [MODEL]`.

FILE is JSON: `tools` maps each name to its description; each of `queries` has a `query` and its `tool`.
No query is ever searched for while it is among the examples.
"""

import asyncio
import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from tests.support.harness import Running
from tests.support.programs import SEARCH_MODEL
from tests.support.scripted import Scripted, tool

from .load import table

FOLDS = 5


def trials(data):
    """By name, the rounds of each: the queries that are examples, and those that are searched for."""
    by_tool = defaultdict(list)
    for name, query in dict.fromkeys((each["tool"], each["query"]) for each in data["queries"]):
        by_tool[name].append((name, query))
    first, second = ([pair for pairs in by_tool.values() for pair in pairs[start::2]] for start in (0, 1))
    folds = [second[start::FOLDS] for start in range(FOLDS)]
    bare = set(list(data["tools"])[::2])
    of_bare = [pair for pair in second if pair[0] in bare]
    return {
        "All queries, no examples": [([], [(each["tool"], each["query"]) for each in data["queries"]])],
        "Second half, no examples": [([], second)],
        "Second half, the first as examples": [(first, second)],
        "Second half, cross-validated": [
            (first + [pair for pair in second if pair not in fold], fold) for fold in folds
        ],
        "Every other tool, no examples": [([], of_bare)],
        "Every other tool, when only the rest have examples": [
            ([pair for pair in first if pair[0] not in bare], of_bare)
        ],
    }


async def shares(gateway, server, descriptions, rounds):
    first = five = asked = 0
    for examples, queries in rounds:
        rules = defaultdict(lambda: {"Examples": []})
        for name, query in examples:
            rules[name]["Examples"].append(query)
        await gateway.register(server.entry(Tools=rules))
        for wanted, query in queries:
            found = [each["description"] for each in (await gateway.tools(q=query, limit=5)).values()]
            first += descriptions[wanted] in found[:1]
            five += descriptions[wanted] in found
            asked += 1
    return [f"{count / asked:.3f}" for count in (first, five)]


async def main(data, model=SEARCH_MODEL):
    tools, planned = data["tools"], trials(data)
    rows = {
        name: [name, sum(len(queries) for _, queries in rounds), f"{len(rounds[0][0]) / len(tools):.1f}"]
        for name, rounds in planned.items()
    }
    server = await Scripted([tool(name) | {"description": text} for name, text in tools.items()]).start()
    for env in ({}, {"GATEWAY_SEARCH_MODEL": model}):
        with tempfile.TemporaryDirectory() as folder:
            gateway = Running(Path(folder), env)
            gateway.file.write_text("[]")
            await gateway.start()
            for name, rounds in planned.items():
                rows[name] += await shares(gateway, server, tools, rounds)
            await gateway.stop()
    await server.stop()
    print(f"{len(tools)} tools")
    columns = ["Queries", "Examples a tool", "BM25: first", "First five", "With embeddings: first", "First five"]
    table(["", *columns], list(rows.values()))


if __name__ == "__main__":
    asyncio.run(main(json.loads(Path(sys.argv[1]).read_text()), *sys.argv[2:]))
