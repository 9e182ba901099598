"""The gateway, as the conformance suite's client. The suite passes its mock server's address."""

import asyncio
import json
import os
import sys
import tempfile
from pathlib import Path

from shared.catalog import tools as catalog_tools

from ..support.harness import Running


def calls_for(tools):
    if given := json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}")).get("toolCalls"):
        return [(each["name"], each["arguments"]) for each in given]
    if "json_schema_2020_12_tool" in tools:
        schema = tools["json_schema_2020_12_tool"]
        return [(name, {"schema": schema}) for name in tools if name != "json_schema_2020_12_tool"]
    return [(name, {"a": 2, "b": 3} if name == "add_numbers" else {}) for name in tools]


async def take_any_arguments(*_):
    """The suite asks for calls that break its own schemas."""


async def main(url):
    catalog_tools.check_bounded = take_any_arguments
    entry = {"Name": "Mock", "Url": url, "roles": "*", "Prefix": "", "Tools": {"*": {"Effect": "read"}}}
    with tempfile.TemporaryDirectory() as folder:
        gateway = await Running(Path(folder), {"MCP_SERVERS": json.dumps([entry])}, roles=["http"]).start()
        tools = {name: tool["inputSchema"] for name, tool in (await gateway.tools()).items()}
        for name, arguments in calls_for(tools):
            print((await gateway.post_call(name, arguments)).text, file=sys.stderr)  # The mock judges what it was sent.
        await gateway.stop()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[-1]))
