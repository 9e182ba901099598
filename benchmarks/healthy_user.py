"""A user who reads and writes at a steady rate, whether or not earlier calls have ended.

It is a process of its own, so that a neighbour's client cannot slow it. Its argument is the gateway's address. One line
of input starts it and the next stops it. It then prints each call's seconds and fault as JSON, and can start again.
"""

import asyncio
import itertools
import json
import sys
import time

import aiohttp

from . import fleet

READS_A_SECOND, WRITES_A_SECOND = 20, 5
TIMEOUT_SECONDS = 10
_READ, _WRITE = fleet.tool_name(0), fleet.tool_name(1)
_USER = "healthy@example.com"
_numbers = itertools.count()


def entry(fleet_url):
    return {"Name": "healthy", "Url": f"{fleet_url}/healthy", "roles": "Sales", "Tools": {_WRITE: {"Effect": "write"}}}


async def fault_of(http, tool):
    n = next(_numbers)
    async with http.post("/api/v1/calls", json={"tool": f"healthy__{tool}", "arguments": {"n": n}}) as response:
        call = json.loads(await response.read() or "{}")
    while response.status == 202:
        async with http.get(f"/api/v1/calls/{call['id']}?wait_seconds={TIMEOUT_SECONDS}") as response:
            call = json.loads(await response.read() or "{}")
    if response.status != 200:
        return f"HTTP {response.status}"
    if call["error"]:
        return call["error"]["code"]
    expected = {"n": n, "server": "healthy", "user": _USER}
    return None if call["result"].get("structuredContent") == expected else "wrong result"


async def timed(http, tool):
    started = time.monotonic()
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            fault = await fault_of(http, tool)
    except TimeoutError:
        fault = f"over {TIMEOUT_SECONDS} s"
    except (aiohttp.ClientError, ValueError):
        fault = "no answer"
    return time.monotonic() - started, fault


async def steadily(http, tool, rate, stop):
    started, calls = time.monotonic(), []
    while not stop.done():
        calls.append(asyncio.create_task(timed(http, tool)))
        await asyncio.wait([stop], timeout=max(0, started + len(calls) / rate - time.monotonic()))
    return await asyncio.gather(*calls)


async def main(url):
    headers = {"X-User-Email": _USER, "X-User-Roles": "Sales"}
    async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0), headers=headers) as http:
        while await asyncio.to_thread(sys.stdin.readline):
            print("started", flush=True)
            stop = asyncio.create_task(asyncio.to_thread(sys.stdin.readline))
            reads, writes = await asyncio.gather(
                steadily(http, _READ, READS_A_SECOND, stop), steadily(http, _WRITE, WRITES_A_SECOND, stop)
            )
            print(json.dumps({"reads": reads, "writes": writes}), flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
