"""The gateway's transport, as the conformance suite's client. The suite passes its mock server's address."""

import asyncio
import json
import os
import sys
from contextlib import suppress

from shared.catalog.listing import Listing, list_server
from shared.registry import Entry
from shared.settings import load_settings
from shared.upstream import Fault, Hooks, Sender, Upstreams


async def nothing():
    pass


def calls_for(tools):
    if given := json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}")).get("toolCalls"):
        return [(each["name"], each["arguments"]) for each in given]
    if "json_schema_2020_12_tool" in tools:
        schema = tools["json_schema_2020_12_tool"]
        return [(name, {"schema": schema}) for name in tools if name != "json_schema_2020_12_tool"]
    return [(name, {"a": 2, "b": 3} if name == "add_numbers" else {}) for name in tools]


async def main(url):
    upstreams = Upstreams(load_settings({"GATEWAY_LOCAL": "1", "GATEWAY_AUTH": "none"}))
    entry = Entry(Name="Mock", Url=url)
    listing = await list_server(upstreams, entry, Sender(), Listing(), 10)
    print(listing.error, listing.omitted, file=sys.stderr)
    tools = {tool["name"]: tool["inputSchema"] for tool in listing.tools}
    for name, arguments in calls_for(tools):
        with suppress(Fault):  # The mock judges what it was sent.
            await upstreams.of(entry).connection.call_tool(
                Sender(), name, tools.get(name), arguments, Hooks(nothing), fresh=False
            )
    await upstreams.close()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[-1]))
