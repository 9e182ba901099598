"""What the other parts cost: a token check, Microsoft's worker, a durable call, and a turn."""

import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from shared.auth import authenticator_for
from shared.settings import load_settings
from shared.store.folder import FolderStore
from tests.support.entra import Entra
from tests.support.faulty_store import FaultyStore
from tests.support.harness import Running
from tests.support.processes import Azurite, clean_environment
from tests.support.programs import ROOT

from . import fleet
from .load import (
    UNLIMITED,
    client,
    gateway_for,
    headers_of,
    judge,
    milliseconds,
    module_process,
    rest_call,
    spread,
    table,
)

TOOL = f"s0__{fleet.tool_name(0)}"
USER = "user@example.com"


async def token_check_microseconds():
    async with Entra() as entra:
        authenticator = authenticator_for(load_settings(entra.settings | {"GATEWAY_LOCAL": "1"}))
        headers = {"authorization": f"Bearer {entra.app_token()}", "x-user-email": USER, "x-user-roles": "Sales"}
        await authenticator.identify(headers, "1")
        started = time.process_time()
        for _ in range(50_000):
            assert (await authenticator.identify(headers, "1")).email == USER
        return (time.process_time() - started) / 50_000 * 1e6


def worker_cpu_milliseconds(servers, folder, calls=3000):
    env = {"GATEWAY_LOCAL": "1", "GATEWAY_AUTH": "none", "GATEWAY_STATE_DIR": f"{folder}/worker"}
    env |= UNLIMITED | {"MCP_SERVER_SOURCE": json.dumps(fleet.entries(servers, 1))}
    command = [sys.executable, "-P", ROOT / "tests/support/worker.py", TOOL, TOOL, str(calls)]
    done = subprocess.run(command, cwd=ROOT, env=clean_environment() | env, capture_output=True, check=True)
    return 1000 * json.loads(done.stdout)["cpu_seconds"] / calls


async def store_operations(servers, folder, calls=100):
    store = FaultyStore(FolderStore(Path(folder, "counted")))
    env = {"MCP_SERVERS": json.dumps(fleet.entries(servers, 1))}
    gateway = await Running(Path(folder), env, ["http", "durable", "backend"], store=store).start()
    await gateway.call(TOOL, {"n": 0}, durable=True)
    store.counts.clear()
    for n in range(calls):
        assert (await gateway.call(TOOL, {"n": n}, durable=True))["status"] == "completed"
    await gateway.stop()
    return ", ".join(f"{count / calls:.1f} {name}" for name, count in sorted(store.counts.items()))


async def latency(http, url, durable):
    call = partial(rest_call, http, url, USER, "s0", fleet.tool_name(0), 1, durable=durable)
    await milliseconds(call, 20)
    return await milliseconds(call, 100)


async def turn_milliseconds(http, url, size, durable):
    async def turn():
        written = [{"id": str(n), "function": {"name": TOOL, "arguments": {"n": n, "seconds": 1}}} for n in range(size)]
        body = {"format": "openai", "tool_calls": written, "durable": durable}
        async with http.post(f"{url}/api/v1/turns", json=body, headers=headers_of(USER)) as response:
            assert [json.loads(each["content"])["n"] for each in (await response.json())["messages"]] == list(
                range(size)
            )

    return statistics.median(await milliseconds(turn, 3))


async def run():
    with module_process("fleet", 25) as servers, Azurite(1) as azurite, tempfile.TemporaryDirectory() as folder:
        rows = [
            ["Checking a cached Entra token, CPU", f"{await token_check_microseconds():.1f} µs"],
            [
                "An inline call through Microsoft's worker, one at a time, CPU",
                f"{await asyncio.to_thread(worker_cpu_milliseconds, servers.url, folder):.2f} ms",
            ],
            ["Store operations for a durable call", await store_operations(servers.url, folder)],
        ]
        async with client() as http:
            with gateway_for(servers.url, 1, AzureWebJobsStorage=azurite.new_account()) as process:
                rows.append(
                    ["Latency of a durable call on Azurite, ms", spread(await latency(http, process.url, True))]
                )
            with gateway_for(servers.url, 1) as process:
                rows.append(
                    [
                        "Latency of a durable call on the folder store, ms",
                        spread(await latency(http, process.url, True)),
                    ]
                )
                rows.append(["Latency of an inline call, ms", spread(await latency(http, process.url, False))])
                turns = {
                    durable: [await turn_milliseconds(http, process.url, size, durable) for size in (1, 8)]
                    for durable in (False, True)
                }
    table(["", "Cost"], rows)
    judge(
        [
            (
                f"A turn of eight one-second {'durable' if durable else 'inline'} calls, over one",
                eight / one,
                "at most",
                1.2,
            )
            for durable, (one, eight) in turns.items()
        ]
    )
