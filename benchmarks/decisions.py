"""How the cost of one decision, and of one undo, grows with the number of calls that it is about."""

import asyncio
import time
from collections import defaultdict
from contextlib import AsyncExitStack
from functools import partial

from shared.api.calls import FINAL
from shared.api.limits import MAX_SCRIPT_WRITES
from tests.support.deals import TOOLS, UPDATE, Deals
from tests.support.model_calls import tool_call
from tests.support.scripted import Scripted
from tests.support.scripts import RUN_SCRIPT

from .load import judge, paired_ratio, spread, table
from .scripts import MEASURES, MOST_GROWTH, ask, counted_gateway, fresh

ROUNDS = 3
SIZES = {"script": MAX_SCRIPT_WRITES, "turn": 60}
HELD = {"When": "args.date.startsWith('new')", "Approval": "user"}
"""A write is held, and its undo is not."""


class Batch:
    """A script's or a turn's held writes, each to a record of its own."""

    def __init__(self, send, deals, kind, count):
        self.send, self.deals, self.kind, self.count = send, deals, kind, count
        self.date = f"new {fresh(1)[0] // 1000}"

    async def hold(self):
        writes = [{"id": f"D{n}", "date": self.date} for n in range(self.count)]
        if self.kind == "turn":
            calls = [tool_call(UPDATE, each, each["id"]) for each in writes]
            route, body = "turns", {"format": "openai", "tool_calls": calls}
        else:
            code = f"import asyncio\nlen(await asyncio.gather(*[{UPDATE}(**each) for each in {writes}]))"
            route, body = "calls", {"tool": RUN_SCRIPT, "arguments": {"code": code}}
        made = await self.send("POST", route, body | {"wait_seconds": 100})
        self.path, self.held = f"{route}/{made['id']}", [each["id"] for each in made["calls"] if each["approval"]]
        assert len(self.held) == self.count

    async def decide_and_follow(self):
        decisions, deadline = [{"call": each, "approved": True} for each in self.held], time.monotonic() + 300
        assert not (await self.send("POST", "approvals", {"decisions": decisions}))["refused"]
        while (await self.send("GET", f"{self.path}?wait_seconds=60"))["status"] not in FINAL:
            assert time.monotonic() < deadline
        assert self.deals.dates(self.count) == [self.date] * self.count

    async def undo(self):
        undone = await self.send("POST", f"{self.path}/undo?wait_seconds=100")
        assert [each["status"] for each in undone["calls"]] == ["completed"] * self.count
        assert self.deals.dates(self.count) == [f"old {n}" for n in range(self.count)]


class Chain(Batch):
    """A script's writes to one record, whose undos go one at a time."""

    async def write(self):
        code = f"for n in range({self.count}):\n    await {UPDATE}(id='D0', date=f'{fresh(1)[0] // 1000} {{n}}')"
        made = await self.send("POST", "calls", {"tool": RUN_SCRIPT, "arguments": {"code": code}, "wait_seconds": 100})
        self.path = f"calls/{made['id']}"


async def run():
    costs = defaultdict(lambda: defaultdict(list))
    async with AsyncExitStack() as stack, asyncio.timeout(1200):
        deals = Deals(await Scripted(TOOLS).start(), MAX_SCRIPT_WRITES)
        stack.push_async_callback(deals.server.stop)
        gateway, http = await stack.enter_async_context(counted_gateway(deals.entry(update_deal={"Guards": [HELD]})))
        send = partial(ask, http, gateway.url)
        warm_up = Batch(send, deals, "turn", 10)
        for work in (warm_up.hold, warm_up.decide_and_follow, warm_up.undo):
            await work()
        for kind, most in list(SIZES.items()) * ROUNDS:
            for count in (most // 10, most):
                batch = Batch(send, deals, kind, count)
                await gateway.cost_of(batch.hold)
                for title, work in (("Deciding and following", batch.decide_and_follow), ("Undoing", batch.undo)):
                    costs[f"{title} a {kind}'s calls"][count].append(await gateway.cost_of(work))
        for count in (MAX_SCRIPT_WRITES // 10, MAX_SCRIPT_WRITES) * ROUNDS:
            chain = Chain(send, deals, "script", count)
            await gateway.cost_of(chain.write)
            costs["Undoing writes to one record"][count].append(await gateway.cost_of(chain.undo))
    rows, targets = [], []
    for title, sizes in costs.items():
        few, many = figures = [{key: [each[key] for each in size] for key in MEASURES} for size in sizes.values()]
        rows += [[title, count, *map(spread, each.values())] for count, each in zip(sizes, figures, strict=True)]
        targets += [
            (f"{title}: {key.partition(',')[0]}", paired_ratio(many[key], few[key]), "at most", MOST_GROWTH)
            for key in MEASURES[1:]
        ]
    table(["", "Calls", *MEASURES], rows)
    judge(targets)
