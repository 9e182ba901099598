"""Starting the contenders, sending them work, checking every answer, and reading their cost."""

import asyncio
import json
import os
import platform
import random
import statistics
import sys
import time
from dataclasses import dataclass

import aiohttp
import psutil

from tests.support.processes import Process, free_port, gateway_process

from . import fleet

CALLERS = 32
UNLIMITED = {"GATEWAY_USER_CALLS_PER_MINUTE": "100000000"}  # The limit is still checked on every call.


@dataclass(frozen=True)
class Work:
    servers: int = 20
    tools: int = 25
    users: int = 32

    def pick(self, chance):
        user = f"user{chance.randrange(self.users)}@example.com"
        return user, f"s{chance.randrange(self.servers)}", fleet.tool_name(chance.randrange(self.tools))


def module_process(name, *arguments, python=sys.executable):
    port = free_port()
    return Process([python, "-m", f"benchmarks.{name}", port, *arguments], port)


def gateway_for(fleet_url, servers, **env):
    registry = json.dumps(fleet.entries(fleet_url, servers))
    return gateway_process(env={"MCP_SERVERS": registry} | UNLIMITED | env)


def client():
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(total=120))


def headers_of(user):
    return {"X-User-Email": user, "X-User-Roles": "Sales"}


async def rest_call(http, url, user, server, tool, n, **fields):
    body = {"tool": f"{server}__{tool}", "arguments": {"n": n, "name": "Contoso"}, **fields}
    async with http.post(f"{url}/api/v1/calls", json=body, headers=headers_of(user)) as response:
        return json.loads(await response.read())["result"]


def cpu_seconds(process):
    times = psutil.Process(process.popen.pid).cpu_times()
    return times.user + times.system


def megabytes(process):
    return psutil.Process(process.popen.pid).memory_info().rss / 2**20


async def drive(process, call, work, calls, callers=CALLERS, seed=1):
    """CPU per call in that process, and the median and 99th percentile of latency, all in milliseconds."""
    chance, numbers, latencies = random.Random(seed), iter(range(calls)), []

    async def caller(http):
        for n in numbers:
            user, server, tool = work.pick(chance)
            started = time.perf_counter()
            result = await call(http, process.url, user, server, tool, n)
            latencies.append(time.perf_counter() - started)
            assert result["structuredContent"] == {"n": n, "server": server, "user": user}, result

    async with client() as http:
        before = cpu_seconds(process)
        await asyncio.gather(*(caller(http) for _ in range(callers)))
        cpu = cpu_seconds(process) - before
    return {
        "cpu": 1000 * cpu / calls,
        "median": 1000 * statistics.median(latencies),
        "p99": 1000 * statistics.quantiles(latencies, n=100)[98],
    }


def spread(values):
    """The median, and the range."""
    return f"{statistics.median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def table(header, rows):
    print("\n" + "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows)))


def machine():
    return f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
