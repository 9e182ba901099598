"""What lists, sweeps and a small durable call ask of a full store, on Azurite.

BENCHMARK_STORE_SCALE, such as 0.02, multiplies the numbers of held and kept calls.
"""

import asyncio
import inspect
import itertools
import json
import os
import tempfile
import time
import uuid
from collections import Counter
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

from azure.storage.blob import generate_container_sas

from shared.local.host import ROLES
from shared.settings import load_settings
from shared.store import open_store
from shared.store.blob import CONTAINER
from tests.support.harness import Running, user
from tests.support.processes import Azurite

from . import fleet
from .load import UNLIMITED, client, judge, mcp_call, module_process, rest_call, table
from .watched import Ticker

HELD, KEPT = 5000, 50_000
CALLS = "calls/"
WRITE, FOR_FINANCE, FOR_MANAGER = map(fleet.tool_name, range(3))
RULES = {
    WRITE: {"Effect": "write"},
    FOR_FINANCE: {"Effect": "write", "Approval": "Finance"},
    FOR_MANAGER: {"Effect": "write", "Approval": "Manager"},
}
_SETTLE_SECONDS = 1


class CountingStore:
    """Leaves out the snapshot, which is read every few seconds whatever is asked."""

    def __init__(self, store):
        self._store = store
        self.reset()

    def reset(self):
        self.operations, self.records_read, self.items_listed = Counter(), 0, 0

    def __getattr__(self, name):
        method = getattr(self._store, name)
        if name == "close" or not callable(method):
            return method

        def counted(key, *arguments, **options):
            if not key.startswith("snapshot/"):
                self.operations[name] += 1
                self.records_read += name == "get" and key.startswith(CALLS)
            answer = method(key, *arguments, **options)
            return self._listed(answer) if inspect.isasyncgen(answer) else answer

        return counted

    async def _listed(self, items):
        async for item in items:
            self.items_listed += 1
            yield item


async def each_of(count, work, label):
    numbers, started = iter(range(count)), time.monotonic()

    async def worker():
        for n in numbers:
            await work(n)

    await asyncio.gather(*(worker() for _ in range(16)))
    print(f"{count:,} {label} in {time.monotonic() - started:.0f} s", flush=True)


async def copy_record(http, store, connection, count):
    """By plain requests, since the SDK would take as much CPU as Azurite."""
    (original,) = [item async for item in store.scan(CALLS)]
    data = (await store.get(original.key)).data
    account = dict(part.split("=", 1) for part in connection.split(";"))
    signature = generate_container_sas(
        account["AccountName"],
        CONTAINER,
        account["AccountKey"],
        permission="cw",
        expiry=datetime.now(UTC) + timedelta(days=1),
    )
    headers = {"x-ms-blob-type": "BlockBlob"} | {f"x-ms-meta-{name}": text for name, text in original.labels.items()}

    async def copy(_):
        url = f"{account['BlobEndpoint']}/{CONTAINER}/{CALLS}{uuid.uuid4().hex}?{signature}"
        async with http.put(url, data=data, headers=headers) as response:
            assert response.status == 201, await response.text()

    await each_of(count, copy, "kept calls copied")


async def run():
    scale = float(os.environ.get("BENCHMARK_STORE_SCALE", 1))
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        servers = stack.enter_context(module_process("fleet", len(RULES)))
        connection = stack.enter_context(Azurite(accounts=1)).new_account()
        env = UNLIMITED | {
            "AzureWebJobsStorage": connection,
            "GATEWAY_APPROVAL_MINUTES": "1440",
            "MCP_REFRESH_SECONDS": "86400",
        }
        store = CountingStore(open_store(load_settings(env | {"GATEWAY_LOCAL": "true", "GATEWAY_AUTH": "none"})))
        running = Running(folder, env, roles=set(ROLES) - {"timer"}, store=store)  # A timer's sweep would be counted.
        stack.push_async_callback(running.stop)
        await running.start()
        await running.register(fleet.entries(servers.url, 1)[0] | {"Tools": RULES})
        http, numbers = await stack.enter_async_context(client()), itertools.count()

        async def write(call):
            n = next(numbers)
            assert (await call(http, running.url, "seller@example.com", "s0", WRITE, n))["structuredContent"]["n"] == n

        async def hold(n):
            body = {"tool": f"s0__{FOR_MANAGER if n < 3 else FOR_FINANCE}", "arguments": {"n": n}}
            headers = user(f"user{n % 500}@example.com")
            async with http.post(f"{running.url}/api/v1/calls", json=body, headers=headers) as response:
                assert response.status == 202, await response.text()

        async def approvals(who, expected):
            async with http.get(f"{running.url}/api/v1/approvals", headers=who, timeout=None) as response:
                assert len(json.loads(await response.read())["calls"]) == expected

        await write(rest_call)
        await copy_record(http, store, connection, round(KEPT * scale))
        await each_of(max(3, round(HELD * scale)), hold, "calls held")
        await write(mcp_call)  # The first request to /mcp imports the SDK.
        await asyncio.sleep(_SETTLE_SECONDS)

        ticker, rows, targets = Ticker(), [], []
        stack.callback(asyncio.create_task(ticker.run()).cancel)
        manager = user("manager@example.com", "Manager")
        for name, work, most_records in (
            ("An unrelated user's approvals", lambda: approvals(user("other@example.com"), 0), 0),
            ("An approver's list of 3", lambda: approvals(manager, 3), 3),
            ("An idle sweep", lambda: running.gateway.sweep(after_outage=False), 0),
            ("A small durable call, by REST", lambda: write(rest_call), None),
            ("A small durable call, by /mcp", lambda: write(mcp_call), None),
        ):
            await asyncio.sleep(0.05)
            store.reset()
            ticker.reset()
            started = time.perf_counter()
            await work()
            times = [f"{1000 * seconds:.0f}" for seconds in (time.perf_counter() - started, ticker.longest_hold())]
            await asyncio.sleep(_SETTLE_SECONDS)  # What follows the answer counts too.
            kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(store.operations.items()))
            rows.append([name, store.operations.total(), kinds, store.records_read, store.items_listed, *times])
            if most_records is None:
                targets.append((f"{name}: operations", store.operations.total(), "at most", 7))
            else:
                targets.append((f"{name}: records read", store.records_read, "at most", most_records))
    table(["", "Operations", "By kind", "Records read", "Items listed", "Time, ms", "Longest hold, ms"], rows)
    judge(targets)
