"""Earlier releases, run from git history, and the calls and turns with which each fills a store.

A release is seen only through HTTP, its webhook and what its servers were sent. Each call has a name of its own as its
argument. By that name a server picks its next step, and a test counts the call's runs.
"""

import asyncio
import base64
import json
import shutil
import sys
from collections import defaultdict, deque
from dataclasses import dataclass, field

import pytest
import standardwebhooks
from aiohttp import web

from ..support import scripted as do
from ..support.authorization import REDIRECT, AuthorizationServer
from ..support.harness import ADMIN, SELLER, eventually, user
from ..support.listening import Listening
from ..support.processes import Process
from ..support.programs import ROOT, Unavailable, run
from ..support.questions import answer
from ..support.scripted import IDEMPOTENT, READ, TOOLS, UNKNOWN, WRITE, Scripted, tool

FIRST, SECOND = "0.1.0", "0.2.0"
COMMITS = {FIRST: "0a53655d1823b6f63ad899647b588989a871361e", SECOND: "b5e33db214322a45261ba943f8661f1b2cb440e6"}

HELD, NEW = UNKNOWN, "get_new"
PREVIEWED, KEYED, CHECKED, UNTRUSTED, GUARDED = "apply_discount", "send_quote", "create_task", "read_mail", "send_mail"
ON_STREAM, PROTECTED = "legacy__book_slot", "locked__create_note"

MEMBER = user(workspace="w1")
BOSS = user("boss@example.com")
REPORT = user("report@example.com", manager="boss@example.com")
READER, ERASED, HURRIED = user("reader@example.com"), user("erased@example.com"), user("hurried@example.com")
CONNECTED, NEWCOMER, REVOKED = user("connected@example.com"), user("newcomer@example.com"), user("revoked@example.com")
LEAVER = user("leaver@example.com")

LONG_TEXT = "A long result. " * 200 + "The end."
LARGE = {"text": "Too large to be kept in its record. " * 2000}
SLOT = {"type": "object", "properties": {"slot": {"type": "string"}}}
FORM = {"method": "elicitation/create", "params": {"message": "Which slot?", "requestedSchema": SLOT}}
TEN, ELEVEN = ({"action": "accept", "content": {"slot": slot}} for slot in ("10:00", "11:00"))
SECRET = "whsec_" + base64.b64encode(b"the secret of the webhook").decode()

LAST_SECONDS = 10
"""A retry's delay, and the shortest wait with an inline read. The release must be killed before either has passed."""


def unpack(version, folder):
    """Put the release's source in the folder. It runs on today's dependencies."""
    commit, archive = COMMITS[version], folder / "source.tar"
    try:
        run("git", "archive", "--output", archive, commit, cwd=ROOT)
    except Unavailable:
        pytest.skip(f"This clone does not have the commit {commit[:7]}. Fetch the whole history.")
    shutil.unpack_archive(archive, folder, filter="data")
    return folder


def release_process(source, *arguments, env=None):
    command = [sys.executable, "-m", "shared", "serve", "--port", 0, *arguments]
    return Process(command, r"Tool gateway ready: (.+)\n", (env or {}) | {"PYTHONPATH": str(source)})


# What lies around the gateway, and outlives it.


class Receiver(Listening):
    """The webhook's receiver. It keeps the payloads that it has `refused` and `taken`, by their events' ids."""

    def __init__(self):
        self.is_down = False
        self.hangs_on = None
        """While it is down, it gives no answer at all to the events of this user."""
        self.refused, self.taken, self.repeats = {}, {}, []

    async def _handle(self, request):
        payload = standardwebhooks.Webhook(SECRET).verify(await request.read(), dict(request.headers))
        event_id = request.headers["webhook-id"]
        if not self.is_down:
            self.repeats += [event_id] if event_id in self.taken else []
            self.taken[event_id] = payload
            return web.Response(status=204)
        self.refused[event_id] = payload
        if payload["data"]["user"] == self.hangs_on:
            await asyncio.Event().wait()
        return web.Response(status=503)


class World:
    """The servers, the identity provider and the webhook's receiver."""

    def __init__(self, version):
        self.version = version
        self.steps = defaultdict(deque)
        """What to do with the coming sends of each name. After those, the tool runs."""
        self.amounts = defaultdict(lambda: 100)
        """What the preview of each name reads."""
        self.silent_checks = set()
        """The names whose `Verify` read gets no answer."""
        self.is_task_done = False

    async def start(self, stack):
        async def serve(name, tools, **options):
            server = await Scripted(tools, name=name, **options).start()
            stack.push_async_callback(server.stop)
            server.on["tools/call"] = self._call
            return server

        ruled = (PREVIEWED, KEYED, CHECKED, UNTRUSTED, GUARDED, "get_deal", "list_tasks")
        self.authorization = await stack.enter_async_context(AuthorizationServer())
        self.receiver = await stack.enter_async_context(Receiver())
        self.things = await serve("Things", TOOLS)
        self.vault = await serve("Vault", [tool("get_secret")])
        self.deals = await serve("Deals", map(tool, ruled))
        self.legacy = await serve("Legacy", [tool("book_slot")], legacy=True)
        self.locked = self.authorization.protect(await serve("Locked", [tool("create_note")]))
        self.things.on["tasks/get"] = self._poll
        return self

    @property
    def settings(self):
        if self.version == FIRST:
            return {}
        return {"GATEWAY_WEBHOOK_URL": self.receiver.url, "GATEWAY_WEBHOOK_SECRET": SECRET} | REDIRECT

    @property
    def registry(self):
        held = {HELD: {"Effect": "write", "Approval": "user"}}
        entries = [
            self.things.entry(Pinned=True, AllowedHeaders="X-Call", Tools=held),
            self.vault.entry(Workspaces="w1", Headers={"X-Own": "{{user.KEY}}", "X-Shared": "{{KEY}}"}),
        ]
        if self.version != FIRST:
            entries += [self.deals.entry(Tools=_RULES), self.legacy.entry(), self.locked.entry(UserAuth="oauth")]
        return {"MCP_SERVERS": json.dumps(entries)}

    def runs(self, name):
        servers = (self.things, self.vault, self.deals, self.legacy, self.locked)
        return [seen for server in servers for seen in server.runs if _name_in(seen) == name]

    def looks(self, name):
        """The reads that `Verify` has made for that name."""
        reads = [seen for seen in self.deals.requests() if seen.params["name"] == "list_tasks"]
        return [seen for seen in reads if _name_in(seen) == name]

    async def _call(self, seen):
        name = _name_in(seen)
        if seen.params["name"] == "get_deal":
            return seen.reply({"content": [], "structuredContent": {"amount": self.amounts[name]}})
        if seen.params["name"] == "list_tasks":
            if name in self.silent_checks:
                await do.hang(seen)
            return seen.reply({"content": [], "structuredContent": {"is_made": bool(self.runs(name))}})
        return await (self.steps[name].popleft() if self.steps[name] else do.succeed)(seen)

    async def _poll(self, seen):
        state = {"status": "working", "statusMessage": "Counting.", "pollIntervalMs": 500}
        if self.is_task_done:
            state = {"status": "completed", "result": {"content": [{"type": "text", "text": "Counted."}]}}
        return seen.reply({"taskId": seen.params["taskId"]} | state)


_RULES = {
    PREVIEWED: {
        "Approval": "user",
        "Guards": [{"When": "true", "Approval": "user.manager", "Reason": "The discount is large."}],
        "Preview": {"Tool": "get_deal", "Arguments": {"name": "args.name"}, "Unchanged": "result.amount"},
    },
    KEYED: {"IdempotencyKey": {"Header": "X-Key"}},
    CHECKED: {
        "Verify": {
            "Tool": "list_tasks",
            "Arguments": {"name": "args.name"},
            "Found": "result.is_made",
            "AfterSeconds": 0,
        }
    },
    UNTRUSTED: {"Untrusted": True},
    GUARDED: {"Guards": [{"When": "after_untrusted", "Approval": "user"}]},
}


def _name_in(seen):
    return seen.params["arguments"].get("name")


def _asking(state, *ids):
    return do.result({"resultType": "input_required", "inputRequests": dict.fromkeys(ids, FORM), "requestState": state})


async def _ask_on_the_stream(seen):
    seen.run()
    stream = await seen.stream()
    await stream.write(do.event({"jsonrpc": "2.0", "id": "slot", **FORM}))
    await do.hang(seen)


# The calls and the turns.


@dataclass(frozen=True)
class Case:
    """A call, and the status in which the release leaves it."""

    tool: str
    status: str
    steps: tuple = ()
    """What its server does with its first sends."""
    since: str = FIRST
    """The first release that has such a call."""
    who: dict = field(default_factory=lambda: SELLER)
    arguments: dict = field(default_factory=dict)
    fields: dict = field(default_factory=dict)


_ASKS = {"can_ask_user": True}
_TASK = do.result({"resultType": "task", "taskId": "t1", "status": "working", "pollIntervalMs": 500})
_REJECTS = do.result({"content": [{"type": "text", "text": "No such account."}], "isError": True})

CALLS = {
    "completed": Case(WRITE, "completed"),
    "unknown": Case(WRITE, "failed", (do.run_and_drop,)),
    "large": Case(WRITE, "completed", arguments=LARGE),
    "failed": Case(WRITE, "failed", (do.status(403, "Not for you."),)),
    "rejected": Case(WRITE, "completed", (_REJECTS,)),
    "retried": Case(IDEMPOTENT, "completed", (do.run_and_drop,)),
    "durable-read": Case(READ, "completed", fields={"durable": True}),
    "approved": Case(HELD, "completed"),
    "cancelled": Case(HELD, "cancelled"),
    "denied": Case(HELD, "failed"),
    "held": Case(HELD, "awaiting_approval", fields={"headers": {"X-Call": "a sealed header"}}),
    "held-large": Case(HELD, "awaiting_approval", arguments=LARGE),
    "held-to-deny": Case(HELD, "awaiting_approval"),
    "held-to-cancel": Case(HELD, "awaiting_approval"),
    "cancelled-in-flight": Case(WRITE, "cancelled", (do.run_and_hang,)),
    "with-text": Case(WRITE, "completed", since=SECOND, fields={"text": True, "conversation": "chat"}),
    "resolved": Case(WRITE, "failed", (do.run_and_drop,), SECOND),
    "erased": Case(WRITE, "completed", (), SECOND, ERASED, LARGE),
    "erased-while-held": Case(HELD, "cancelled", (), SECOND, ERASED),
    "previewed": Case(PREVIEWED, "awaiting_approval", (), SECOND, REPORT),
    "approved-once": Case(PREVIEWED, "awaiting_approval", (), SECOND, REPORT),
    "stale": Case(PREVIEWED, "awaiting_approval", (), SECOND, REPORT),
    "asked": Case(WRITE, "awaiting_input", (_asking("first", "day"),), SECOND, fields=_ASKS | {"conversation": "chat"}),
    "asked-again": Case(
        WRITE, "awaiting_input", (_asking("first", "day"), _asking("second", "hour")), SECOND, fields=_ASKS
    ),
    "partly-answered": Case(WRITE, "awaiting_input", (_asking("first", "day", "hour"),), SECOND, fields=_ASKS),
    "answered": Case(WRITE, "completed", (_asking("first", "day"),), SECOND, fields=_ASKS),
    "signing-in": Case(PROTECTED, "awaiting_input", (), SECOND, NEWCOMER, fields=_ASKS),
    "signing-in-again": Case(PROTECTED, "awaiting_input", (), SECOND, REVOKED, fields=_ASKS),
    "settled-by-key": Case(KEYED, "completed", (do.run_and_drop,), SECOND),
    "settled-by-check": Case(CHECKED, "completed", (do.run_and_drop,), SECOND),
    "not-applied": Case(CHECKED, "failed", (do.status(500),), SECOND),
    "asked-on-stream": Case(ON_STREAM, "awaiting_input", (_ask_on_the_stream,), SECOND, fields=_ASKS),
    "task": Case(WRITE, "running", (_TASK,), SECOND),
    "being-checked": Case(CHECKED, "running", (do.run_and_drop,), SECOND),
    "cancelled-being-checked": Case(CHECKED, "cancelled", (do.run_and_hang,), SECOND),
    "checked-in-flight": Case(CHECKED, "running", (do.run_and_hang,), SECOND),
    "keyed-in-flight": Case(KEYED, "running", (do.run_and_hang,), SECOND),
    "keyed-resent": Case(KEYED, "running", (do.run_and_drop, do.run_and_hang), SECOND),
    "write-in-flight": Case(WRITE, "running", (do.run_and_hang,)),
    "idempotent-in-flight": Case(IDEMPOTENT, "running", (do.run_and_hang,)),
    "retry": Case(WRITE, "running", (do.status(429, Retry_After=str(LAST_SECONDS)),)),
}


def tool_calls(*written):
    return [
        {"id": f"c{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for n, (name, arguments) in enumerate(written)
    ]


_BUILT_IN_AND_REFUSED = (("gateway__search_tools", {"query": "thing"}), ("no_such_tool", {}))

TURNS = {
    "ended-turn": (SELLER, (READ, {"name": "ended-turn read"}), (WRITE, {"name": "ended-turn write"})),
    "held-turn": (SELLER, (WRITE, {"name": "held-turn write"}), (HELD, {"name": "held-turn held"})),
    "turn-to-cancel": (SELLER, (HELD, {"name": "turn-to-cancel"})),
    "open-turn": (HURRIED, (READ, {"name": "open-turn read"}), (WRITE, {"name": "open-turn write"})),
    "twin-turn": (SELLER, (WRITE, {"name": "twin"})),
    "erased-turn": (ERASED, (WRITE, {"name": "erased-turn"})),
    "signing-in-turn": (NEWCOMER, (PROTECTED, {"name": "signing-in-turn"})),
}
"""Each turn's user and its first calls. A built-in and a refused call follow those."""


async def send_call(api, name, **fields):
    """Send the same request each time, with the call's name as its idempotency key."""
    case = CALLS[name]
    who = case.who | {"Idempotency-Key": name}
    return await api.call(case.tool, {"name": name} | case.arguments, who, **case.fields, **fields)


async def post_turn(api, written, who=SELLER, **fields):
    response = await api.send("POST", "turns", who, json={"format": "openai", "tool_calls": written} | fields)
    assert response.is_success, response.text
    return response.json()


async def send_turn(api, name, **fields):
    """Send the same request each time, with the turn's name as its idempotency key."""
    who, *written = TURNS[name]
    fields |= _ASKS | {"conversation": "chat"} if name == "signing-in-turn" else {}
    return await post_turn(api, tool_calls(*written, *_BUILT_IN_AND_REFUSED), who | {"Idempotency-Key": name}, **fields)


async def decide(api, call, who=SELLER, approved=True, **fields):
    response = await api.send("POST", f"calls/{call['id']}/approval", who, json={"approved": approved, **fields})
    assert response.is_success, response.text
    return response.json()


async def refresh(api):
    (await api.send("POST", "admin/refresh", ADMIN)).raise_for_status()


async def as_task(api, method, call, **params):
    """Make a request about the call on `/mcp`, which alone takes answers one at a time."""
    headers = SELLER | {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": method, "Mcp-Name": call["id"]}
    declared = {"elicitation": {"form": {}}, "extensions": {"io.modelcontextprotocol/tasks": {}}}
    meta = {"protocolVersion": "2026-07-28", "clientCapabilities": declared}
    params |= {"taskId": call["id"], "_meta": {f"io.modelcontextprotocol/{key}": meta[key] for key in meta}}
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    response = await api.http.post("/mcp", headers=headers, json=message)
    assert "result" in response.json(), response.text
    return response.json()["result"]


class Filling:
    """Has a release make every call and turn that it knows of. It keeps their last states in `calls` and `turns`."""

    def __init__(self, api, world):
        self._api, self._world = api, world
        self.calls, self.turns = {}, {}
        self.unanswered = None
        """The request for the open turn, which ends only when the release is killed."""

    async def fill(self):
        is_first = self._world.version == FIRST
        await self._set_variables()
        if not is_first:
            await self._prepare_people()
            await self._leave_mark()
        await self._make_turns()
        self._world.things.tools.append(tool(NEW))
        await refresh(self._api)
        for name, case in CALLS.items():
            if name == "retry":
                await self._start_open_turn()
            if case.since == FIRST or not is_first:
                await self._make_call(name, case)
        return self

    async def _set_variables(self):
        for who, query, value in ((MEMBER, {}, "a user's"), (ADMIN, {"workspace": "w1"}, "a workspace's")):
            (await self._api.send("PUT", "variables/KEY", who, params=query, json={"value": value})).raise_for_status()

    async def _prepare_people(self):
        """One user's grant is revoked and two others' are good. One event is delivered, and then the receiver fails."""
        api, authorization, receiver = self._api, self._world.authorization, self._world.receiver
        await authorization.connect(api, REVOKED, "locked")
        await api.tools(REVOKED)
        authorization.issued.revoke_all()
        for who in (CONNECTED, LEAVER):
            await authorization.connect(api, who, "locked")
        await api.call(HELD, {"name": "announced"}, MEMBER)
        await eventually(lambda: receiver.taken)
        receiver.is_down, receiver.hangs_on = True, NEWCOMER["X-User-Email"]

    async def _leave_mark(self):
        """The read is inline. A stored one would leave its mark again whenever a test fetched it."""
        assert not (await self._api.call(UNTRUSTED, {"name": "mail"}, READER, conversation="mail"))["durable"]

    async def _make_turns(self):
        api, steps = self._api, self._world.steps
        names = ["ended-turn", "held-turn", "turn-to-cancel"]
        if self._world.version != FIRST:
            names += ["twin-turn", "erased-turn", "signing-in-turn"]
        steps["twin"].append(do.run_and_drop)
        for name in names:
            self.turns[name] = await send_turn(api, name)
        for name, called in (("long read", READ), ("long write", WRITE)):
            steps[name].append(do.result({"content": [{"type": "text", "text": LONG_TEXT}]}))
            self.turns[name] = await post_turn(api, tool_calls((called, {"name": name})), max_result_chars=500)

    async def _start_open_turn(self):
        """Its inline read hangs, so the read has no record yet: only the turn knows of it."""

        async def has_written():
            found = await self._api.get("admin/calls", ADMIN, user=HURRIED["X-User-Email"], status="completed")
            return found["calls"] and self._world.runs("open-turn read")

        self._world.steps["open-turn read"].append(do.run_and_hang)
        self.unanswered = asyncio.create_task(send_turn(self._api, "open-turn", wait_seconds=LAST_SECONDS))
        await eventually(has_written)

    async def _make_call(self, name, case):
        api, world = self._api, self._world

        async def has_settled():
            latest = await api.get(f"calls/{call['id']}", case.who)
            return latest["status"] == case.status and not world.steps[name] and latest

        world.steps[name] += case.steps
        if name.endswith("being-checked"):
            world.silent_checks.add(name)
        call = await send_call(api, name, wait_seconds=0)
        await self._act_on(name, call)
        self.calls[name] = await eventually(has_settled)

    async def _act_on(self, name, call):
        """Do what people do to the call, or wait for what its status does not show."""
        api, world, path = self._api, self._world, f"calls/{call['id']}"

        async def shows(condition, path=path, who=SELLER):
            async def look():
                return condition(await api.get(path, who))

            await eventually(look)

        match name:
            case "approved" | "approved-once" | "stale":
                await decide(api, call, CALLS[name].who, reason="Go ahead.")
            case "denied":
                await decide(api, call, approved=False, reason="Not today.")
            case "cancelled" | "cancelled-in-flight" | "cancelled-being-checked":
                await eventually(lambda: not world.steps[name])
                (await api.send("DELETE", path)).raise_for_status()
            case "resolved":
                await api.ended(call)
                finding = {"ran": True, "note": "It is in the CRM."}
                (await api.send("POST", f"admin/{path}/resolution", ADMIN, json=finding)).raise_for_status()
            case "erased-while-held":
                (await api.send("DELETE", f"admin/users/{ERASED['X-User-Email']}", ADMIN)).raise_for_status()
            case "answered" | "asked-again":
                await shows(lambda call: "questions" in call)
                assert await answer(api, call, day=TEN) == 200
            case "partly-answered":
                await shows(lambda call: "questions" in call)
                await as_task(api, "tasks/update", call, inputResponses={"day": TEN})
            case "task":
                await shows(lambda call: call.get("progress", {}).get("message") == "Counting.")
            case "retry":
                await shows(lambda row: any(each["ended_at"] for each in row["timeline"]), f"admin/{path}", ADMIN)
        if name in world.silent_checks:
            await eventually(lambda: world.looks(name))

    async def read(self, api):
        """What a gateway says of everything in the store, by a name for each request. None of them changes anything."""
        requests = {
            "tools": ("tools", SELLER, {}),
            "pins": ("admin/pins", ADMIN, {}),
            "variables": ("variables", MEMBER, {}),
            "approvals": ("approvals", SELLER, {}),
            "search": ("admin/calls", ADMIN, {"limit": 200}),
            "search by user": ("admin/calls", ADMIN, {"user": SELLER["X-User-Email"], "limit": 200}),
            "search by tool": ("admin/calls", ADMIN, {"tool": f"things__{HELD}"}),
            "search by status": ("admin/calls", ADMIN, {"status": "running"}),
            "search by code": ("admin/calls", ADMIN, {"code": "outcome_unknown"}),
        }
        if self._world.version != FIRST:
            requests |= _LISTS_SINCE_THE_SECOND
        for name, call in self.calls.items():
            requests[f"call {name}"] = (f"calls/{call['id']}", CALLS[name].who, {})
            requests[f"summary {name}"] = (f"admin/calls/{call['id']}", ADMIN, {})
            if self._world.version != FIRST:
                requests[f"content {name}"] = (f"admin/calls/{call['id']}", ADMIN, {"content": True})
        for name in self.turns.keys() & TURNS.keys():
            requests[f"turn {name}"] = (f"turns/{self.turns[name]['id']}", TURNS[name][0], {})
        return {name: await api.get(path, who, **query) for name, (path, who, query) in requests.items()}


_LISTS_SINCE_THE_SECOND = {
    "a manager's approvals": ("approvals", BOSS, {}),
    "a report's approvals": ("approvals", REPORT, {}),
    "own calls": ("calls", SELLER, {"limit": 200}),
    "own open calls": ("calls", SELLER, {"open": True}),
    "a conversation's calls": ("calls", SELLER, {"conversation": "chat"}),
    "own turns": ("turns", SELLER, {}),
    "own open turns": ("turns", SELLER, {"open": True}),
    "a conversation's turns": ("turns", NEWCOMER, {"conversation": "chat"}),
    "connections": ("connections", CONNECTED, {}),
    "search in doubt": ("admin/calls", ADMIN, {"in_doubt": True}),
    "search by outcome": ("admin/calls", ADMIN, {"outcome": "checking"}),
}
