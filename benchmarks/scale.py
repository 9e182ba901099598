"""Ten times the servers, tools and users; a search of 5,000 tools; and a soak."""

import json
import statistics
from contextlib import ExitStack

import psutil

from .load import (
    Work,
    client,
    drive,
    gateway_for,
    headers_of,
    judge,
    megabytes,
    milliseconds,
    module_process,
    paired_ratio,
    rest_call,
    spread,
    table,
)

ROUNDS = 5
CALLS = 6000
SOAK_CALLS = 100_000
QUERIES = (
    "who owns this account",
    "history of an invoice",
    "upcoming meetings with the lead",
    "sales forecast by territory",
)


async def refresh_milliseconds(process, work):
    async def refresh():
        async with http.post(
            f"{process.url}/api/v1/admin/refresh",
            headers=headers_of("a@example.com") | {"X-User-Roles": "Gateway.Admin"},
        ) as response:
            assert (await response.json())["tools"] == work.servers * work.tools

    async with client() as http:
        return statistics.median(await milliseconds(refresh, 3))


async def search(http, url, user, server, tool, n):
    query = {"q": QUERIES[n % len(QUERIES)], "limit": 5}
    async with http.get(f"{url}/api/v1/tools", params=query, headers=headers_of(user)) as response:
        found = json.loads(await response.read())["tools"]
    assert [each["name"].split("_")[-2] in query["q"] for each in found] == [True] * 5
    return {"structuredContent": {"n": n, "server": server, "user": user}}


async def run():
    small, large = Work(), Work(servers=200, users=320)
    cpu, refresh, searches = {small: [], large: []}, {small: [], large: []}, []
    with ExitStack() as stack:
        servers = stack.enter_context(module_process("fleet", small.tools)).url
        running = {work: stack.enter_context(gateway_for(servers, work.servers)) for work in cpu}
        for work, process in running.items():
            await drive(
                process, rest_call, work, 4 * CALLS if work is large else CALLS, seed=0
            )  # Every tool's first call.
        await drive(running[large], search, large, 100)
        for round_number in range(1, ROUNDS + 1):
            for work, process in running.items():
                cpu[work].append((await drive(process, rest_call, work, CALLS, seed=round_number))["cpu"])
                refresh[work].append(await refresh_milliseconds(process, work))
            searches.append((await drive(running[large], search, large, 400))["cpu"])
        memory = {work: megabytes(process) for work, process in running.items()}
    rows = [
        [
            f"{work.servers} servers, {work.servers * work.tools} tools, {work.users} users",
            spread(cpu[work]),
            spread(refresh[work]),
            f"{memory[work]:.0f}",
        ]
        for work in cpu
    ]
    table(
        ["", "CPU a call, ms", "Refresh, ms", "Memory, MB"],
        [*rows, ["A search of the 5000 tools", spread(searches), "", ""]],
    )

    judge(
        [
            ("CPU a call, at ten times the size", paired_ratio(cpu[large], cpu[small]), "at most", 1.2),
            ("Refresh time", paired_ratio(refresh[large], refresh[small]), "at most", 10),
            ("Memory", memory[large] / memory[small], "at most", 10),
            ("CPU of a search, over an inline call's", paired_ratio(searches, cpu[large]), "at most", 5),
        ]
    )


async def soak():
    work, rows = Work(users=1000), []
    with module_process("fleet", work.tools) as servers, gateway_for(servers.url, work.servers) as process:
        for part in range(1, 6):
            await drive(process, rest_call, work, SOAK_CALLS // 5, seed=part)
            rows.append(
                [
                    SOAK_CALLS // 5 * part,
                    f"{megabytes(process):.1f}",
                    len(psutil.Process(process.popen.pid).net_connections()),
                ]
            )
    table(["Calls, from 1,000 users", "Memory, MB", "Sockets"], rows)
