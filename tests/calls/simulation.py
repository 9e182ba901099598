"""The real call logic in a world where nothing happens until a test says so.

Every store operation and every step of a request to the server waits for its fate. Time is virtual.
"""

import asyncio
import contextvars
import itertools
import json
from collections import Counter
from dataclasses import dataclass
from types import SimpleNamespace

from shared.calls import Calls, Ledger, Runner
from shared.catalog.listing import Listing
from shared.catalog.tools import build_server
from shared.errors import Problem
from shared.registry import Entry
from shared.settings import load_settings
from shared.store import ANY, Conflict, Item, Listed, Sealer, StoreError, WriteInDoubt
from shared.upstream import Fault, Kind, Sender
from shared.upstream.breaker import Breaker
from shared.upstream.pool import Upstream

from ..support.scripted import tool

SETTINGS = load_settings({"GATEWAY_LOCAL": "1", "GATEWAY_AUTH": "none", "MCP_MAX_ATTEMPTS": "3"})
ENTRY = Entry(Name="S", Url="https://example.com", roles="*", Tools={"create_held": {"Approval": "user"}})
NAMES = ["create", "create_held", "get"]
TOOLS = build_server(
    ENTRY, Listing([tool(name) for name in NAMES]), {("s", name): name for name in NAMES}, SETTINGS, None
).tools
FATES = ["ok", "refused", "lost before", "lost after", "delayed"]

_actor = contextvars.ContextVar("actor")


class VirtualLoop(asyncio.SelectorEventLoop):
    now = 1000.0

    def time(self):
        return self.now

    def run_until_idle(self):
        while True:
            self.call_soon(self.stop)
            self.run_forever()
            if not self._ready:
                return


@dataclass(eq=False)
class Actor:
    task: asyncio.Task = None
    is_dead: bool = False


class World:
    def __init__(self):
        self.loop = VirtualLoop()
        self.items, self.jobs, self.waiting, self.actors, self.delayed = {}, [], [], [], []
        self.runs, self.accepted, self.finals, self.violations = Counter(), set(), {}, []
        self._etags = itertools.count()
        catalog = SimpleNamespace(find=self._find, find_again=self._find_again, sender=self._sender)
        connection = SimpleNamespace(call_tool=self._call_tool, renew=lambda fault: None)
        upstreams = SimpleNamespace(of=lambda entry: Upstream(connection, asyncio.Semaphore(1), Breaker()))
        self.ledger = Ledger(self, self, SETTINGS.lease_seconds, self.loop.time)
        self.calls = Calls(SETTINGS, catalog, upstreams, self.ledger, Sealer(["key"]))
        self.runner = Runner(self.ledger, catalog, upstreams, Sealer(["key"]))

    # What a test does.

    def spawn(self, coroutine):
        async def act():
            try:
                await coroutine
            except (Problem, StoreError):
                return

        actor, context = Actor(), contextvars.copy_context()
        context.run(_actor.set, actor)
        actor.task = self.loop.create_task(act(), context=context)
        self.actors.append(actor)
        self.loop.run_until_idle()
        return actor

    def deliver(self, job):
        async def activity():
            try:
                again = await self.runner.advance(*job) is not None
            except StoreError:
                again = True
            if again:
                self.jobs.append(job)

        return self.spawn(activity())

    def blocked(self, actor=None):
        self.waiting = [(who, gate) for who, gate in self.waiting if not gate.done() and not who.is_dead]
        return [(who, gate) for who, gate in self.waiting if actor in (None, who)]

    def release(self, gate, fate):
        gate.set_result(fate)
        self.loop.run_until_idle()

    def pass_time(self, seconds):
        self.loop.now += seconds
        self.loop.run_until_idle()

    def records(self):
        return {key[6:]: json.loads(item.data)["value"] for key, item in self.items.items() if key.startswith("calls/")}

    def end(self):
        while tasks := asyncio.all_tasks(self.loop):
            for task in tasks:
                task.cancel()
            self.loop.run_until_idle()
        self.loop.close()

    async def _fate(self):
        gate = self.loop.create_future()
        self.waiting.append((_actor.get(), gate))
        return await gate

    # The store.

    async def get(self, key, known=None):
        if await self._fate() != "ok":
            raise StoreError
        item = self.items.get(key)
        return Item(known, None) if item and item.etag == known else item

    async def put(self, key, data, expect, labels=None):
        fate = await self._fate()
        if fate == "refused":
            raise StoreError
        if fate == "delayed":  # It is still on its way, and may land after the writer has read back.
            self.delayed.append((key, data, expect))
        committed = fate in ("ok", "lost after") and self.commit(key, data, expect)
        if fate != "ok":
            raise WriteInDoubt
        if not committed:
            raise Conflict
        return self.items[key].etag

    def commit(self, key, data, expect):
        if expect not in (ANY, self.items[key].etag if key in self.items else None):
            return False
        self.items[key] = Item(str(next(self._etags)), data)
        if key.startswith("calls/"):
            record = json.loads(data)["value"]
            state = [record.get(name) for name in ("status", "result", "error", "finished_at")]
            if self.finals.get(key, state) != state:
                self.violations.append(f"a final state changed: {self.finals[key]} to {state}")
            if "finished_at" in record:
                self.finals[key] = state
        return True

    async def delete(self, key, expect=ANY):
        if await self._fate() != "ok":
            raise StoreError
        if key in self.items and expect not in (ANY, self.items[key].etag):
            raise Conflict
        self.items.pop(key, None)

    async def scan(self, folder):
        for key, item in list(self.items.items()):
            if key.startswith(folder):
                yield Listed(key, item.etag, self.loop.now, {})

    # The durable engine.

    async def start(self, call_id, run):
        if await self._fate() == "ok":
            self.jobs.append((call_id, run))

    # The catalog, and the server.

    async def _find(self, caller, name, server):
        return TOOLS[name]

    async def _find_again(self, caller, server, name):
        return TOOLS[name]

    async def _sender(self, entry, caller, extra):
        return Sender()

    async def _call_tool(self, sender, name, schema, arguments, hooks, *, fresh):
        if await self._fate() != "ok":
            raise Fault(Kind.UNREACHABLE, "", sent=False)
        await hooks.before_send()
        fate = await self._fate()  # The worker may stall for any time between its claim and the wire.
        if fate in ("refused", "delayed"):
            raise Fault(Kind.RATE_LIMITED if fate == "refused" else Kind.SESSION_LOST, "")
        if fate != "lost before":
            self.runs[arguments["id"]] += 1
            approval = self.records().get(arguments["id"], {}).get("approval", {})
            if name == "create_held" and approval.get("decision") != "approved":
                self.violations.append("a call ran unapproved")
        if fate != "ok" or await self._fate() != "ok":
            raise Fault(Kind.CUT, "", may_have_run=True)
        return {"content": []}
