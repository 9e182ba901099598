"""A healthy user beside each kind of bad neighbour, on a fresh gateway with 2 GB. It needs Linux.

BENCHMARK_CASES chooses cases by name, with commas. A case's setup is not judged, except for its memory.
"""

import asyncio
import json
import math
import os
import re
import resource
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from pathlib import Path

from tests.support.processes import Process
from tests.support.programs import ROOT

from . import healthy_user
from .load import UNLIMITED, client, module_process, table
from .neighbour_cases import CASES, Neighbour
from .watched import Ticker

QUIET_SECONDS = 3
LEAST_SECONDS = 4
SETUP_TIMEOUT_SECONDS = 90
CASE_TIMEOUT_SECONDS = 45
MAX_HOLD_SECONDS = 0.5
MAX_MEGABYTES = 1000
HEADER = [
    "Case",
    "The neighbour",
    "Healthy calls failed",
    "Read p99 (quiet), ms",
    "Write p99 (quiet), ms",
    "Longest hold (in setup), ms",
    "Peak memory, MB",
    "Met",
]


class Watched(Process):
    """The gateway, with figures that outlive it."""

    def __init__(self, folder):
        self.ticker, self.megabytes, self.hold = Ticker(folder / "ticks"), 0, 0
        command = [sys.executable, "-m", "benchmarks.watched", folder / "ticks", "serve", "--port", 0]
        env = {"MCP_SERVERS_FILE": str(folder / "mcpservers.json"), "GATEWAY_STATE_DIR": str(folder / "state")}
        super().__init__(command, r"Tool gateway ready: (.+)\n", env | UNLIMITED)

    def sample(self):
        """Whether it is alive."""
        if self.popen.poll() is not None:
            return False
        if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.popen.pid}/status").read_text()):
            self.megabytes = int(peak[1]) * 1024 / 10**6
        self.hold = self.ticker.longest_hold()
        return True

    async def outlasts(self, work, seconds):
        """None if the work ends in time with the gateway alive; otherwise what went wrong."""
        task, deadline = asyncio.ensure_future(work), time.monotonic() + seconds
        while self.sample() and not task.done() and time.monotonic() < deadline:
            await asyncio.wait([task], timeout=0.05)
        if not task.done():
            task.cancel()
            await asyncio.wait([task])
        if not self.sample():
            return "the gateway died"
        if task.cancelled():
            return f"not done in {seconds} s"
        return task.exception() and repr(task.exception())


@asynccontextmanager
async def healthy_process(url):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "benchmarks.healthy_user", url, stdin=pipe, stdout=pipe, cwd=ROOT, limit=2**22
    )

    async def switch():
        """Starts the user; or stops it, and returns its report."""
        process.stdin.write(b"\n")
        return await process.stdout.readline()

    try:
        yield switch
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def p99(calls):
    """In milliseconds. A call that was given up counts with the time that it had taken."""
    return 1000 * sorted(seconds for seconds, _ in calls)[math.ceil(0.99 * len(calls)) - 1]


def tally(counter):
    return [f"{count} x {name}" for name, count in counter.most_common() if count]


async def measure(title, case, fleet_url):
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "mcpservers.json").write_text(json.dumps([healthy_user.entry(fleet_url)]))
        servers = stack.enter_context(module_process("bad_servers"))
        gateway = stack.enter_context(Watched(folder))
        switch = await stack.enter_async_context(healthy_process(gateway.url))
        for seconds in (0.5, QUIET_SECONDS):  # The first round warms up.
            await switch()
            await asyncio.sleep(seconds)
            quiet = json.loads(await switch())

        neighbour = Neighbour(await stack.enter_async_context(client()), gateway.url, servers.url, folder)
        stack.callback(lambda: [task.cancel() for task in neighbour.waiting])
        steps = await stack.enter_async_context(aclosing(case(neighbour)))
        gateway.ticker.reset()
        trouble = await gateway.outlasts(anext(steps), SETUP_TIMEOUT_SECONDS)
        setup_hold = f"({1000 * gateway.hold:.0f})"
        if trouble:
            return [title, f"in setup: {trouble}", "", "", "", setup_hold, f"{gateway.megabytes:.0f}", "NO: setup"]

        async def provoke():
            await asyncio.sleep(0.25)
            await asyncio.gather(anext(steps, None), asyncio.sleep(LEAST_SECONDS))

        neighbour.outcomes.clear()
        await switch()
        gateway.ticker.reset()
        trouble = await gateway.outlasts(provoke(), CASE_TIMEOUT_SECONDS)
        report = asyncio.create_task(switch())  # A flood is held until the healthy user's last call has ended.
        trouble = await gateway.outlasts(asyncio.shield(report), 2 * healthy_user.TIMEOUT_SECONDS) or trouble
        busy = json.loads(await report)

        faults = [fault for calls in (*quiet.values(), *busy.values()) for _, fault in calls if fault]
        faults += neighbour.bystander_faults
        targets = {
            "unfinished": not trouble,
            "calls": not faults,
            "p99": all(p99(busy[kind]) < max(250, 10 * p99(quiet[kind])) for kind in busy),
            "hold": gateway.hold < MAX_HOLD_SECONDS,
            "memory": gateway.megabytes < MAX_MEGABYTES,
        }
        missed = [name for name, met in targets.items() if not met]
        return [
            title,
            "; ".join(filter(None, [*tally(neighbour.outcomes), *neighbour.notes, trouble])),
            "; ".join([f"{len(faults)} of {sum(map(len, busy.values()))}", *tally(Counter(faults))]),
            *(f"{p99(busy[kind]):.0f} ({p99(quiet[kind]):.0f})" for kind in ("reads", "writes")),
            f"{1000 * gateway.hold:.0f} {setup_hold}",
            f"{gateway.megabytes:.0f}",
            f"NO: {', '.join(missed)}" if missed else "yes",
        ]


async def run():
    names = os.environ.get("BENCHMARK_CASES", "").replace(",", " ").split() or list(CASES)
    if unknown := set(names) - CASES.keys():
        sys.exit(f"There is no case named {unknown.pop()}. The cases are {', '.join(CASES)}.")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # A flood needs over 1,024 sockets.
    print(
        f"The healthy user makes {healthy_user.READS_A_SECOND} reads and {healthy_user.WRITES_A_SECOND} writes a "
        f"second, and gives each {healthy_user.TIMEOUT_SECONDS} s."
    )
    table(HEADER, [])
    missed = []
    with module_process("fleet", 2) as fleet:
        for name in names:
            title, case = CASES[name]
            row = await measure(f"`{name}`: {title}", case, fleet.url)
            print(f"| {' | '.join(row)} |", flush=True)
            missed += [name] if row[-1] != "yes" else []
    if missed:
        sys.exit(f"These cases miss a target: {', '.join(missed)}.")
