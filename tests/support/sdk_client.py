"""A client on version 1 of the official SDK. Arguments: the address, then the tools to call."""

import asyncio
import json
import sys

from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client


async def main(url, *names):
    async with streamable_http_client(url) as (read, write, _), ClientSession(read, write) as session:
        await session.initialize()
        tools = [tool.name for tool in (await session.list_tools()).tools]
        results = [(await session.call_tool(name, {"a": 1})).structuredContent for name in names]
    print(json.dumps({"tools": tools, "results": results}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
