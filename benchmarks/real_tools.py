"""How real servers' tools fare: `python -m benchmarks.real_tools FILE...`, where each is a JSON list of MCP tools."""

import asyncio
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from shared.catalog.effects import effect_of
from shared.turns.providers import PROVIDERS
from tests.support.harness import Running
from tests.support.processes import clean_environment
from tests.support.programs import ROOT, node_modules
from tests.support.provider_rules import check_definition, check_size, schema_of, shown_to, size_of
from tests.support.scripted import Scripted

from .load import table


async def served(definitions):
    """The tools of the REST listing, and the names that the TypeScript SDK's client reads from `/mcp`."""
    server = await Scripted(definitions).start()
    env = {
        "MCP_SERVERS": json.dumps([server.entry()]),
        "GATEWAY_DEV_USER": "a@example.com",
        "GATEWAY_DEV_ROLES": "Sales",
    }
    with tempfile.TemporaryDirectory() as folder:
        gateway = await Running(Path(folder), env).start()
        try:
            listed = await gateway.get("tools")
            command = ["node", ROOT / "tests/support/sdk_client.cjs", f"{gateway.url}/mcp"]
            node_env = clean_environment() | {"NODE_PATH": str(node_modules())}
            read = await asyncio.to_thread(subprocess.check_output, command, env=node_env, timeout=120)
        finally:
            await gateway.stop()
            await server.stop()
    assert not listed["omitted"], listed["omitted"]
    return listed["tools"], json.loads(read)["tools"]


def converted(definition):
    """Its largest growth in any format, and those in which it can be strict. Each must meet its provider's rules."""
    growth, strict_in = 0, set()
    for provider in PROVIDERS:
        for strict in (False, True):
            (shown,) = shown_to(provider, [definition], strict)
            check_definition(provider, shown)
            check_size(shown, definition)
            growth = max(growth, size_of(schema_of(shown)) / max(500, size_of(definition["inputSchema"])))
            strict_in |= {provider} if shown.get("function", shown).get("strict") else set()
    return growth, strict_in


async def measure(file):
    definitions = json.loads(file.read_text())
    tools, read = await served(definitions)
    assert {tool["name"] for tool in tools} <= set(read)
    by_schema = Counter(json.dumps(each["inputSchema"]) for each in definitions)
    assert by_schema == Counter(json.dumps(tool["inputSchema"]) for tool in tools)
    growths, strict_in = zip(*map(converted, definitions), strict=True)
    strict = [sum(provider in each for each in strict_in) for provider in ("openai", "anthropic")]
    hinted = [each for each in definitions if effect_of(each, None)[1] == "annotations"]
    effects = Counter((effect_of(each, None)[0], effect_of({"name": each["name"]}, None)[0]) for each in hinted)
    return [file.name, len(tools), f"{max(growths):.1f}", *strict], effects


async def main(files):
    measured = [await measure(file) for file in files]
    header = ["Server", "Tools, whole in every format", "Largest growth", "Strict for OpenAI", "For Anthropic"]
    table(header, [row for row, _ in measured])
    pairs = sum((effects for _, effects in measured), Counter())
    table(["With annotations", "By name alone", "Tools"], [[*key, count] for key, count in sorted(pairs.items())])


if __name__ == "__main__":
    asyncio.run(main(list(map(Path, sys.argv[1:]))))
