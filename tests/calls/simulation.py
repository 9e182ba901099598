"""The real gateway, down to its reading of HTTP answers, in a world where nothing happens until a test says so.

Every store operation and every step of a request to the server waits for its fate. Time is virtual. Each request,
activity and timer is an actor with a gateway of its own, as if no two ever met on one instance.
"""

import asyncio
import contextvars
import itertools
import json
import math
import random
import secrets
import time
from collections import Counter, deque
from dataclasses import dataclass
from functools import lru_cache
from types import SimpleNamespace

import pytest
from pydantic import TypeAdapter

from shared.calls.model.log import Attempt
from shared.calls.model.phases import Look
from shared.calls.model.record import Record
from shared.catalog import NeedsSignIn
from shared.catalog.listing import Listing
from shared.catalog.tools import build_server
from shared.errors import Problem
from shared.gateway import Gateway
from shared.registry import Entry, Registry
from shared.settings import load_settings
from shared.store import ANY, Conflict, Item, Listed, StoreError, WriteInDoubt
from shared.upstream import Credentials, UpstreamConnection
from shared.upstream.outcomes import Cause, in_doubt, unsent

from ..support.scripted import tool

RETENTION_SECONDS = 3600
FUNCTION_TIMEOUT_SECONDS = 2100
SETTINGS = load_settings(
    {
        "GATEWAY_LOCAL": "1",
        "GATEWAY_AUTH": "none",
        "GATEWAY_SECRET_KEY": "key",
        "GATEWAY_RETENTION_HOURS": "1",
        "GATEWAY_APPROVAL_MINUTES": "150",
        "MCP_MAX_ATTEMPTS": "3",
        "GATEWAY_OAUTH_REDIRECT_URI": "https://example.com/{issuer_hash}/callback",
    }
)
AFTER_SECONDS = 60
LAG_SECONDS = 30
VERIFY = {"Tool": "get", "Arguments": {"of": "call.id"}, "Found": "result.found", "AfterSeconds": AFTER_SECONDS}
RULES = {
    "create_held": {"Approval": "user"},
    "create_keyed": {"IdempotencyKey": {"Argument": "key"}},
    "create_checked": {"Verify": VERIFY},
    "create_both": {"IdempotencyKey": {"Argument": "key"}, "Verify": VERIFY},
}
ENTRY = Entry(Name="S", Url="http://127.0.0.1/mcp", roles="*", UserAuth="oauth", Tools=RULES)
NAMES = ["create", "get", *RULES]
LISTING = Listing([tool(name) | {"execution": {"taskSupport": "optional"}} for name in NAMES])
TOOLS = build_server(ENTRY, LISTING, {("s", name): name for name in NAMES}, SETTINGS, None).tools
FORM = {"message": "Which?", "requestedSchema": {"type": "object"}}
FATES = ["ok", "refused", "lost before", "lost after", "delayed"]

REFUSALS = ["401", "429", "a plain 400", "the session is lost"]
"""The server does not run the tool, and its answer proves that."""
ERRORS = [(status, code) for status in (200, 400, 404, 422, 500) for code in (-32000, -32021, -32601, -32602, -32603)]
NOT_PROOF = [*ERRORS, "408", "a cut", "a cut 400", "-32020 on a stream", "a question", "only its state"]
NOT_PROOF += ["a cut, and it arrives late", "a cut, and reads lag", "a cut before it arrives"]
"""The server runs the tool, and then answers so. The errors bear the request's id, and speak of a session."""
GOES_ON = ["a task", "a task that is lost", "a question on its stream"]
"""The server runs the tool, which has more to do."""

_actor = contextvars.ContextVar("actor")


_RECORD = TypeAdapter(Record)


@lru_cache(1000)
def facts_in(key, data):
    """What the guarantees speak of in a stored document, in the API's words. What a call lacks is left out."""
    value = json.loads(data)["value"]
    if not key.startswith("calls/"):
        return value
    call = _RECORD.validate_python(value)
    evidence, decisions = call.evidence, call.decisions
    facts = {
        **{name: value["request"].get(name) for name in ("caller", "tool", "fingerprint")},
        "effect": call.terms.effect,
        "has_verify": call.terms.has_verify,
        "status": call.status,
        "attempts": call.logged(Attempt),
        "asks": call.ask and call.ask.kind,
        "log": [entry.kind for entry in call.log],
        "finished_at": call.ended and call.ended.at,
        "result": call.result,
        "error": call.failure
        and {"code": call.failure.code, "may_have_run": evidence.may_have_run, "of": call.failure},
        "approval": {"decision": "approved" if decisions[-1].is_approval else "denied"} if decisions else None,
        "check": isinstance(call.step, Look) or None,
        "settled_by": evidence.settled_by,
        "resolution": evidence.finding and {"ran": evidence.finding.ran},
    }
    return {name: each for name, each in facts.items() if each is not None}


def giving(value):
    async def give(*arguments, **options):
        return value

    return give


class VirtualLoop(asyncio.SelectorEventLoop):
    """While it runs, clocks and new ids depend on nothing outside it, so the same steps always have the same end."""

    def __init__(self):
        super().__init__()
        self.now, self._chance = 1000.0, random.Random(0)

    def time(self):
        return self.now

    def run_until_idle(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(time, "monotonic", self.time)
            patch.setattr(time, "perf_counter", lambda: 0)
            patch.setattr(secrets, "token_bytes", self._chance.randbytes)
            while True:
                self.call_soon(self.stop)
                self.run_forever()
                if not self._ready:
                    return


@dataclass(eq=False)
class Actor:
    started_at: float
    call_id: str = None
    """The call that it is an activity for."""
    task: asyncio.Task = None
    is_dead: bool = False


class World:
    """It is also the store, and the durable engine."""

    def __init__(self):
        self.loop = VirtualLoop()
        self.server = Server(self)
        self.items, self.listed, self.finals = {}, {}, {}
        self.jobs, self.waiting, self.actors, self.delayed, self.violations = [], [], [], [], []
        self.on_create = self.on_remove = lambda key, value: None
        self.is_signed_in = True
        """Until the user is, their tools cannot be listed or called."""
        self._etags = itertools.count()

    # What a test does.

    def spawn(self, work, call_id=None):
        """`work` takes a gateway."""

        async def act():
            try:
                await work(self._gateway())
            except (Problem, StoreError):
                return

        actor, context = Actor(self.loop.now, call_id), contextvars.copy_context()
        context.run(_actor.set, actor)
        actor.task = self.loop.create_task(act(), context=context)
        self.actors.append(actor)
        self.loop.run_until_idle()
        return actor

    def deliver(self, job):
        async def activity(gateway):
            try:
                again = await gateway.worker.advance(*job) is not None
            except StoreError:
                again = True
            if again:
                self.jobs.append(job)

        return self.spawn(activity, job[0])

    def blocked(self, actor=None):
        self.waiting = [(who, gate) for who, gate in self.waiting if not gate.done() and not who.is_dead]
        return [(who, gate) for who, gate in self.waiting if actor in (None, who)]

    def release(self, gate, fate):
        gate.set_result(fate)
        self.loop.run_until_idle()

    def pass_time(self, seconds):
        """The host ends a function that has run too long, and no write is on its way for longer than that."""
        self.loop.now += seconds
        for actor in self.actors:
            actor.is_dead |= self.loop.now - actor.started_at > FUNCTION_TIMEOUT_SECONDS
        if seconds > FUNCTION_TIMEOUT_SECONDS:
            self.delayed.clear()
        self.loop.run_until_idle()

    def documents(self, folder):
        found = ((key, item) for key, item in self.items.items() if key.startswith(folder))
        return {key.removeprefix(folder): facts_in(key, item.data) for key, item in found}

    def end(self):
        while tasks := asyncio.all_tasks(self.loop):
            for task in tasks:
                task.cancel()
            self.loop.run_until_idle()
        self.loop.close()

    async def fate(self):
        gate = self.loop.create_future()
        self.waiting.append((_actor.get(), gate))
        return await gate

    def _gateway(self):
        async def find(caller, name, server):
            if not self.is_signed_in:
                raise NeedsSignIn(ENTRY, unsent(Cause.SIGN_IN, "the user has to sign in").failed)
            return TOOLS[name]

        async def find_again(caller, server, name):
            if not self.is_signed_in:
                raise unsent(Cause.SIGN_IN, "the user has to sign in")
            return TOOLS[name]

        async def is_signed_in(entry, caller):
            return self.is_signed_in

        async def snapshot():
            return SimpleNamespace(registry=Registry({"s": ENTRY}), addresses=gateway.snapshots.index.addresses)

        gateway = Gateway(SETTINGS, self, self, clock=self.loop.time)
        gateway.catalog.find, gateway.catalog.find_again = find, find_again
        gateway.catalog.current, gateway.calls.admission.reads.find = snapshot, find_again
        gateway.keyring.credentials, gateway.keyring.destination = giving(Credentials()), giving("one account")
        gateway.sign_ins.start, gateway.sign_ins.has_refused = giving("https://example.com/sign-in"), giving(False)
        gateway.sign_ins.is_answered = is_signed_in
        gateway.upstreams._connect = lambda entry: UpstreamConnection(self.server)
        gateway.upstreams._tidying = self.loop.create_future()
        return gateway

    # The store.

    async def get(self, key, known=None):
        if await self.fate() != "ok":
            raise StoreError
        item = self.items.get(key)
        return Item(known, None) if item and item.etag == known else item

    async def put(self, key, data, expect, labels=None):
        fate, write = await self.fate(), (key, data, expect, labels or {})
        if fate == "refused":
            raise StoreError
        if fate == "delayed":  # It is still on its way, and may land after the writer has read back.
            self.delayed.append(write)
        committed = fate in ("ok", "lost after") and self.commit(*write)
        if fate != "ok":
            raise WriteInDoubt
        if not committed:
            raise Conflict
        return self.items[key].etag

    def commit(self, key, data, expect, labels):
        if expect not in (ANY, self.items[key].etag if key in self.items else None):
            return False
        if key.startswith("calls/"):
            record = facts_in(key, data)
            state = [record.get(name) for name in ("status", "result", "error", "finished_at")]
            if self.finals.get(key, state) != state:
                self.violations.append(f"a final state changed: {self.finals[key]} to {state}")
            if "finished_at" in record:
                self.finals[key] = state
            if key not in self.items:
                self.on_create(key, record)
        self.items[key] = Item(etag := str(next(self._etags)), data)
        self.listed[key] = Listed(key, etag, self.loop.now, labels, len(data))
        return True

    async def delete(self, key, expect=ANY):
        if await self.fate() != "ok":
            raise StoreError
        if key in self.items and expect not in (ANY, self.items[key].etag):
            raise Conflict
        if key in self.items and key.startswith(("calls/", "turns/")):
            self.on_remove(key, facts_in(key, self.items[key].data))
        for each in (self.items, self.listed, self.finals):
            each.pop(key, None)

    async def scan(self, folder):
        for key, listed in sorted(self.listed.items()):
            if key.startswith(folder):
                yield listed

    # The durable engine.

    async def start(self, call_id, run):
        if await self.fate() == "ok":
            self.jobs.append((call_id, run))

    async def purge(self, before):
        """It keeps no history."""


class Server:
    """A server with sessions, in the place of the transport."""

    secrets = ()

    def __init__(self, world):
        self.script = deque()
        """What it does with each coming `tools/call`; after those, it runs the tool and answers."""
        self.spares_baselines = True
        """Whether the script passes over the read that comes before a checked write."""
        self.runs = Counter()
        """By call and by round. An inline read has no call yet."""
        self.effects = Counter()
        """By call. A key that it has seen before has none."""
        self.too_late = set()
        """The calls whose effect could be read only after `AfterSeconds`, which no check can allow for."""
        self.heard = []
        """The answers to its questions."""
        self._visible_at, self._polls, self._replies = {}, {}, {}
        self._world, self._sessions, self._ids = world, set(), itertools.count()

    def ran(self, call_id):
        return any(call == call_id for call, _ in self.runs)

    async def send(self, method, headers, body=None, *, fresh=False):
        if method == "GET":
            return Response(405, {}, {})
        message = json.loads(body)
        if "method" not in message:
            await self._world.fate()
            self.heard += [message["result"]] if "result" in message else []
            self._replies[message["id"]].set()
            return Response(202, {}, {})
        if message["method"] == "initialize":
            if await self._world.fate() != "ok":
                raise unsent(Cause.UNREACHABLE, "")
            self._sessions.add(session := str(next(self._ids)))
            return Response(200, message, {"result": {"protocolVersion": "2025-11-25"}}, {"Mcp-Session-Id": session})
        if message["method"] == "tools/call":
            sent_at = self._world.loop.now
            await self._world.fate()  # The worker may stall for any time between its claim and the wire.
            of = message["params"]["arguments"].get("of")
            is_checking = "check" in self._world.documents("calls/").get(of, {})
            is_baseline = of is not None and not is_checking and self.spares_baselines
            answer = self.script.popleft() if self.script and not is_baseline else "a result"
            if answer == "the session is lost":
                self._sessions.clear()
        if headers.get("Mcp-Session-Id") not in self._sessions:
            return Response(404, message, {"error": {"code": -32600, "message": "Session not found"}})
        if message["method"] in ("tasks/get", "tasks/result"):
            if await self._world.fate() != "ok":
                raise in_doubt(Cause.CUT, "")
            return Response(200, message, self._poll(message["params"]["taskId"]))
        if message["method"] != "tools/call":
            return Response(200 if "id" in message else 202, message, {"result": {}})
        if answer in REFUSALS:
            return Response(int(answer[-3:]), {}, {})
        if answer == "a cut before it arrives":
            raise in_doubt(Cause.CUT, "")
        arguments, now = message["params"]["arguments"], self._world.loop.now
        found = self._visible_at.get(arguments.get("of"), math.inf) <= now
        if "of" not in arguments:
            self._run(message["params"], sent_at, now + LAG_SECONDS * ("late" in answer or "lag" in answer))
        await self._world.fate()
        return self._answer(answer, message, {"found": found})

    def forget(self, call_id):
        for run in [run for run in self.runs if run[0] == call_id]:
            del self.runs[run]
        self.effects.pop(call_id, None)
        self._visible_at.pop(call_id, None)

    def _run(self, params, sent_at, visible_at):
        """A request that arrives late and a read that lags look the same from outside: the effect shows later."""
        call_id = _actor.get().call_id
        self.runs[call_id, params.get("requestState")] += 1
        if "requestState" not in params and not (self.effects[call_id] and params["arguments"].get("key") == call_id):
            self.effects[call_id] += 1
            self._visible_at[call_id] = visible_at
            if visible_at > sent_at + AFTER_SECONDS - SETTINGS.lease_seconds:
                self.too_late.add(call_id)
        approval = self._world.documents("calls/").get(call_id, {}).get("approval", {})
        if params["name"] == "create_held" and approval.get("decision") != "approved":
            self._world.violations.append("a call ran unapproved")
        responses = list(params.get("inputResponses", {}).values())
        self.heard += responses
        if params["name"] != "get" and (call_id is None or any("content" not in each for each in responses)):
            self._world.violations.append("a write ran inline, or with an answer that no person gave")

    def _poll(self, task_id):
        if task_id not in self._polls:
            return {"error": {"code": -32602}}
        return {"result": {"status": "completed" if next(self._polls[task_id]) else "working", "content": []}}

    def _asking(self, message, result):
        question = {"id": (id := f"q{next(self._ids)}"), "method": "elicitation/create", "params": FORM}
        self._replies[id] = asyncio.Event()

        async def chunks():
            yield f"data: {json.dumps(question)}\n\n".encode()
            await self._replies[id].wait()
            yield f"data: {json.dumps({'id': message['id'], 'result': result})}\n\n".encode()

        response = Response(200, {}, {}, {"Content-Type": "text/event-stream"})
        response.content.readany = chunks().__anext__
        return response

    def _answer(self, answer, message, data):
        another_round = {"resultType": "input_required", "requestState": str(next(self._ids))}
        match answer:
            case (status, code):
                return Response(status, message, {"error": {"code": code, "message": "Saved; no session invite went"}})
            case "408":
                return Response(408, {}, {})
            case "a cut" | "a cut, and it arrives late" | "a cut, and reads lag":
                raise in_doubt(Cause.CUT, "")
            case "a cut 400":
                return Response(400, message, {"error": {"code": -32603}}, frame=lambda text: text[:-5])
            case "-32020 on a stream":
                stream = {"Content-Type": "text/event-stream"}
                return Response(200, message, {"error": {"code": -32020}}, stream, lambda text: f"data: {text}\n\n")
            case "a question":
                asked = {"inputRequests": {"q": {"method": "elicitation/create", "params": FORM}}}
                return Response(200, message, {"result": another_round | asked})
            case "a task" | "a task that is lost" if "task" in message["params"]:
                task_id = str(next(self._ids))
                self._polls |= {task_id: itertools.count()} if answer == "a task" else {}
                return Response(200, message, {"result": {"task": {"taskId": task_id}}})
            case "a question on its stream":
                return self._asking(message, {"content": [], "structuredContent": data})
            case "only its state":
                return Response(200, message, {"result": another_round})
        return Response(200, message, {"result": {"content": [], "structuredContent": data}})


class Response:
    def __init__(self, status, request, answer, headers=None, frame=str):
        chunks = iter([frame(json.dumps({"jsonrpc": "2.0", "id": request.get("id"), **answer})).encode()])

        async def readany():
            return next(chunks, b"")

        self.status, self.headers, self.url = status, headers or {}, ENTRY.url
        self.content = SimpleNamespace(readany=readany, is_eof=lambda: True, at_eof=lambda: False)

    def release(self):
        """It holds no connection."""

    async def __aenter__(self):
        return self

    async def __aexit__(self, *error):
        self.release()
