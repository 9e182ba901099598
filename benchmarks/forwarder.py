"""The floor: aiohttp turning a REST call into `tools/call`, with no registry, roles, checks, policy or log.

Arguments: its port, and the fleet's address.
"""

import asyncio
import json
import sys

import aiohttp
from aiohttp import web


async def serve(port, fleet):
    async def handle(request):
        call = json.loads(await request.content.read())
        server, _, tool = call["tool"].partition("__")
        message = {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "tools/call",
            "params": {"name": tool, "arguments": call["arguments"]},
        }
        headers = {"X-User-Email": request.headers["X-User-Email"]}
        async with client.post(f"{fleet}/{server}", json=message, headers=headers) as response:
            return web.json_response({"result": json.loads(await response.read())["result"]})

    client = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
    runner = web.ServerRunner(web.Server(handle, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=1024).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), sys.argv[2]))
