"""How soon an operator on one instance reads what has become of a server, and what their looking costs.

Two gateway processes share Azurite, with the default intervals. One takes the calls and runs the timers. The operator
asks the other, as often as the console's list of servers does.
"""

import asyncio
import json
import random
import statistics
import time
from contextlib import AsyncExitStack, asynccontextmanager

import psutil

from tests.support import scripted as do
from tests.support.harness import ADMIN, Api, eventually
from tests.support.processes import Azurite, gateway_process, in_thread
from tests.support.scripted import WRITE, Scripted

from . import fleet
from .load import UNLIMITED, judge, module_process, table

COPIES, POLL_SECONDS, GIVE_UP_SECONDS = 3, 3, 90
SERVERS, TOOLS, CONSOLES, WATCH_SECONDS = 200, 25, 10, 30


async def run():
    with Azurite(accounts=2) as azurite:
        delays = await _delays(azurite)
        table(["Until it shows, s", "Median", "Longest"], [[name, *_spread(each)] for name, each in delays.items()])
        await _cost(azurite)
    judge([("The longest delay, s", max(map(max, delays.values())), "at most", 15)])


async def _start(stack, azurite, entries):
    """Start the two gateways, and give the first's API, the second's, and the second's process."""
    env = UNLIMITED | {"AzureWebJobsStorage": azurite.new_account(), "MCP_SERVERS": json.dumps(entries)}
    env |= {"GATEWAY_SECRET_KEY": "k" * 32}
    apis = []
    for roles in ([], ["--roles", "http,backend"]):
        process = await in_thread(stack, gateway_process(*roles, env=env))
        apis.append(await stack.enter_async_context(Api(process.url)))
        await apis[-1].tools()
    return *apis, psutil.Process(process.popen.pid)


@asynccontextmanager
async def _repeating(work, seconds):
    async def repeat():
        while True:
            await asyncio.gather(work(), asyncio.sleep(seconds))

    async with asyncio.TaskGroup() as group:
        task = group.create_task(repeat())
        yield
        task.cancel()


async def _delays(azurite):
    """Time each change on a server of its own, all at once. Each comes at a random moment between two polls."""
    chance, delays, shown = random.Random(1), {}, {}

    async def poll():
        shown.update({row["id"]: row["status"] for row in (await operator.get("admin/servers", ADMIN))["servers"]})

    async def time_until(server, status, name):
        began = time.monotonic()
        await eventually(lambda: shown[server.name] == status, GIVE_UP_SECONDS)
        delays.setdefault(name, []).append(time.monotonic() - began)

    async def fail_and_recover(server, name, *, is_killed):
        await asyncio.sleep(chance.uniform(0, 2 * POLL_SECONDS))
        if is_killed:
            await server.stop()
        else:
            server.on["tools/call"] = do.status(503)
        await time_until(server, "unavailable", name)
        await asyncio.sleep(chance.uniform(5, 15))  # Long enough for the breaker to open.
        if is_killed:
            await server.start()
        server.on.clear()
        await time_until(server, "ok", f"{name}: recovery")

    async def call():
        tools = (f"{server.name}__{WRITE}" for server in (*refusing, *killed))
        await asyncio.gather(*(caller.post_call(tool, {"n": time.time()}, wait_seconds=0) for tool in tools))

    async with AsyncExitStack() as stack:
        servers = [await Scripted(name=f"s{number}").start() for number in range(3 * COPIES)]
        for server in servers:
            stack.push_async_callback(server.stop)
        refusing, killed, idle = servers[0::3], servers[1::3], servers[2::3]
        caller, operator, _ = await _start(stack, azurite, [server.entry() for server in servers])
        await poll()
        async with _repeating(poll, POLL_SECONDS), _repeating(call, 1):
            await asyncio.gather(
                *(fail_and_recover(server, "503 on each call", is_killed=False) for server in refusing),
                *(fail_and_recover(server, "Killed", is_killed=True) for server in killed),
                *(fail_and_recover(server, "Killed, with no calls", is_killed=True) for server in idle),
            )
    return dict(sorted(delays.items()))


async def _cost(azurite):
    """Watch many servers, one of which stops answering, with no console open and then with several."""
    rows, times = [], []

    async def poll():
        began = time.monotonic()
        await operator.get("admin/servers", ADMIN)
        times.append(1000 * (time.monotonic() - began))

    async with AsyncExitStack() as stack:
        others, hanging = await in_thread(stack, module_process("fleet", TOOLS)), await Scripted().start()
        stack.push_async_callback(hanging.stop)
        _, operator, process = await _start(stack, azurite, [*fleet.entries(others.url, SERVERS - 1), hanging.entry()])
        hanging.on["tools/list"] = do.hang
        for consoles in (0, CONSOLES):
            began = sum(process.cpu_times()[:2])
            async with AsyncExitStack() as watching:
                if consoles:
                    await watching.enter_async_context(_repeating(poll, POLL_SECONDS / consoles))
                await asyncio.sleep(WATCH_SECONDS)
            cpu = 100 * (sum(process.cpu_times()[:2]) - began) / WATCH_SECONDS
            rows.append([consoles, f"{cpu:.1f}", *(_spread(times) if times else ["", ""])])
    table([f"Consoles on {SERVERS} servers", "CPU, % of a core", "Median answer, ms", "Longest, ms"], rows)


def _spread(figures):
    return f"{statistics.median(figures):.1f}", f"{max(figures):.1f}"
