"""The two promises to whoever runs the release: its store opens in today's gateway, and its client and command work.

Both gateways are processes, seen only through HTTP and through what the scripted servers were sent, so that nothing
here depends on how either is built.
"""

import asyncio
import json
import re
import secrets
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from subprocess import PIPE
from types import SimpleNamespace

import pytest
import pytest_asyncio

from ..support import scripted as do
from ..support.harness import ADMIN, COLLEAGUE, SELLER, Api, eventually, user
from ..support.processes import Process, clean_environment, gateway_process, in_thread
from ..support.programs import RELEASE, ROOT, Unavailable, need, release_python, run
from ..support.scripted import IDEMPOTENT, READ, TOOLS, UNKNOWN, WRITE, Scripted, tool

pytestmark = [pytest.mark.xdist_group("release"), pytest.mark.timeout(500), pytest.mark.asyncio(loop_scope="module")]
module_fixture = pytest_asyncio.fixture(scope="module", loop_scope="module")

HELD, NEW = UNKNOWN, "get_new"
RULES = {"Pinned": True, "AllowedHeaders": "X-Call", "Tools": {HELD: {"Effect": "write", "Approval": "user"}}}
MEMBER = user(workspace="w1")
LONG_TEXT = "A long result. " * 200 + "The end."
FOLDERS = ["calls", "open/held", "open/running", "open/turns", "pins", "results", "snapshot", "turns", "variables"]

RETRY_AFTER_SECONDS = 10
"""Long enough for the release to be killed before its retry is due."""


@dataclass(frozen=True)
class Release:
    python: list
    """In isolated mode, where neither PYTHONPATH nor the working directory can put the checkout on its path."""
    command: list

    def serve(self, *arguments, env=None):
        return Process([*self.command, "serve", "--port", 0, *arguments], r"Tool gateway ready: (.+)\n", env)


@pytest.fixture(scope="module")
def release():
    try:
        run("git", "cat-file", "-e", f"{RELEASE}^{{commit}}", cwd=ROOT)
    except Unavailable:
        pytest.skip(f"This clone does not have the release's commit, {RELEASE[:7]}. Fetch the whole history.")
    python = need(release_python)
    isolated = [python, "-I", "-u"]
    return Release(isolated, [*isolated, python.with_name("tool-gateway")])


async def spawn(*command, **options):
    options = {"env": clean_environment(), "stdin": PIPE, "stdout": PIPE} | options
    return await asyncio.create_subprocess_exec(*map(str, command), **options)


async def end(process):
    with suppress(ProcessLookupError):
        process.kill()
    await process.communicate()


async def output_of(*command, **options):
    """What a program that succeeds prints."""
    process = await spawn(*command, stderr=PIPE, **options)
    try:
        printed, errors = await asyncio.wait_for(process.communicate(), 60)
    finally:
        await end(process)
    assert process.returncode == 0, (printed + errors).decode()
    return printed.decode()


async def start_server(stack, tools=TOOLS, **options):
    server = await Scripted(tools, **options).start()
    stack.push_async_callback(server.stop)
    return server


async def start_gateway(stack, process):
    """Its output is printed at the end, where pytest shows it if a fixture has failed."""
    await in_thread(stack, process)
    stack.callback(lambda: print(process.output))
    return await stack.enter_async_context(Api(process.url))


async def refresh(api):
    (await api.send("POST", "admin/refresh", ADMIN)).raise_for_status()


def runs(server, name):
    """Each call has a name of its own as its argument, by which the server's runs are counted."""
    return [seen for seen in server.runs if seen.params["arguments"].get("name") == name]


def tool_calls(*written):
    return [
        {"id": f"c{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for n, (name, arguments) in enumerate(written)
    ]


async def post_turn(api, written, who=SELLER, **fields):
    response = await api.send("POST", "turns", who, json={"format": "openai", "tool_calls": written} | fields)
    assert response.is_success, response.text
    return response.json()


def without_additions(today, released):
    """Today's answer, less the fields that the release's did not have."""
    if isinstance(today, dict) and isinstance(released, dict):
        return {key: without_additions(value, released[key]) for key, value in today.items() if key in released}
    if isinstance(today, list) and isinstance(released, list) and len(today) == len(released):
        return list(map(without_additions, today, released))
    return today


async def test_the_release_cannot_import_the_checkout(release):
    show = "import importlib.util as u; print(u.find_spec('tool_gateway').origin); print(u.find_spec('shared'))"
    env = clean_environment() | {"PYTHONPATH": str(ROOT)}
    package, checkout = (await output_of(*release.python, "-c", show, env=env, cwd=ROOT)).splitlines()
    assert "/.tools/release/" in package
    assert checkout == "None"


# The release's store, in today's gateway.

CALLS = {
    "completed": (WRITE, {}),
    "unknown": (WRITE, {}),
    "cancelled": (HELD, {}),
    "denied": (HELD, {}),
    "held": (HELD, {"headers": {"X-Call": "a sealed header"}}),
    "retry": (WRITE, {}),
    "write-in-flight": (WRITE, {}),
    "idempotent-in-flight": (IDEMPOTENT, {}),
}
TURNS = {
    "ended-turn": tool_calls((READ, {"name": "ended-turn read"}), (WRITE, {"name": "ended-turn write"})),
    "held-turn": tool_calls((WRITE, {"name": "held-turn write"}), (HELD, {"name": "held-turn held"})),
    "open-turn": tool_calls((READ, {"name": "open-turn read"}), (WRITE, {"name": "open-turn write"})),
}


async def send_call(api, name, **fields):
    """The same request each time, with the call's name as its idempotency key."""
    called, extra = CALLS[name]
    return await api.call(called, {"name": name}, user(key=name), **extra, **fields)


async def send_turn(api, name):
    return await post_turn(api, TURNS[name], user(key=name))


async def write_settled_documents(api, things):
    """Everything that stays as it is until someone acts. Returns the release's answers, by name."""
    for who, query, value in ((MEMBER, {}, "a user's"), (ADMIN, {"workspace": "w1"}, "a workspace's")):
        (await api.send("PUT", "variables/KEY", who, params=query, json={"value": value})).raise_for_status()
    answers = {"completed": await send_call(api, "completed")}
    things.script.append(do.run_and_drop)
    for name in ("unknown", "cancelled", "denied", "held"):
        answers[name] = await send_call(api, name)
    answers["cancelled"] = (await api.send("DELETE", f"calls/{answers['cancelled']['id']}")).json()
    denial = {"approved": False, "reason": "Not today."}
    answers["denied"] = (await api.send("POST", f"calls/{answers['denied']['id']}/approval", json=denial)).json()
    for name in ("ended-turn", "held-turn"):
        answers[name] = await send_turn(api, name)
    for name, called in (("long read", READ), ("long write", WRITE)):
        things.script.append(do.result({"content": [{"type": "text", "text": LONG_TEXT}]}))
        answers[name] = await post_turn(api, tool_calls((called, {"name": name})), max_result_chars=500)
    things.tools.append(tool(NEW))
    await refresh(api)
    return answers | {"pins": await api.get("admin/pins", ADMIN), "tools": await api.tools()}


async def start_open_turn(api, things):
    """Its inline read hangs, so the read has no record yet: only the turn knows of it."""

    async def hang_on_the_read(seen):
        return await (do.run_and_hang if seen.params["name"] == READ else do.succeed)(seen)

    things.script.extend([hang_on_the_read] * 2)
    sending = asyncio.create_task(send_turn(api, "open-turn"))
    await eventually(lambda: runs(things, "open-turn read") and runs(things, "open-turn write"))
    return sending


async def start_running_calls(api, things):
    """The retry is first, so that its orchestration has set its timer by the time that the others are in flight."""
    things.script.append(do.status(429, Retry_After=str(RETRY_AFTER_SECONDS)))
    answers = {"retry": await send_call(api, "retry", wait_seconds=0)}

    async def was_refused():
        call = await api.get(f"admin/calls/{answers['retry']['id']}", ADMIN)
        return any(attempt["ended_at"] for attempt in call["timeline"])

    await eventually(was_refused)
    for name in ("write-in-flight", "idempotent-in-flight"):
        things.script.append(do.run_and_hang)
        answers[name] = await send_call(api, name, wait_seconds=0)
        await eventually(lambda name=name: runs(things, name))
    return answers


@module_fixture
async def upgrade(release, tmp_path_factory):
    """The release writes a store and is killed. The durable backend lives on, as Azure Storage does.

    Today's gateway first starts with no registry and no timers, and nobody asks it about a call. So it can have its
    tools only from the release's snapshot, and can make the retry only through the release's orchestration. Then it
    starts whole, and its sweep must find the other calls in the release's indexes.
    """
    state = tmp_path_factory.mktemp("state")
    env = {"GATEWAY_STATE_DIR": str(state), "GATEWAY_SECRET_KEY": "k" * 32, "GATEWAY_LEASE_SECONDS": "5"}
    async with AsyncExitStack() as stack:
        things, vault = await start_server(stack), await start_server(stack, [tool("get_secret")], name="Vault")
        variables = {"X-Own": "{{user.KEY}}", "X-Shared": "{{KEY}}"}
        registry = {"MCP_SERVERS": json.dumps([things.entry(**RULES), vault.entry(Workspaces="w1", Headers=variables)])}
        backend = await in_thread(stack, release.serve("--roles", "backend"))
        on_backend = ["--durable-port", re.search(r"durable port (\d+)", backend.output)[1]]
        whole = ["--roles", "http,durable,timer", *on_backend]

        async with AsyncExitStack() as until_killed:
            api = await start_gateway(until_killed, release.serve(*whole, env=env | registry))
            released = await write_settled_documents(api, things)
            unanswered = await start_open_turn(api, things)
            released |= await start_running_calls(api, things)
        await asyncio.gather(unanswered, return_exceptions=True)
        for folder in FOLDERS:
            assert any((state / "store" / folder).glob("[!.]*")), f"the release wrote nothing in {folder}"
        assert not runs(things, "retry"), "the release made the retry before it was killed"
        assert len(runs(things, "idempotent-in-flight")) == 1, "the release gave up its claim before it was killed"

        async with AsyncExitStack() as until_killed:
            api = await start_gateway(until_killed, gateway_process("--roles", "http,durable", *on_backend, env=env))
            snapshot_tools = await api.tools()
            with suppress(TimeoutError):
                await eventually(lambda: runs(things, "retry"))
            unprompted_retries = len(runs(things, "retry"))
            await api.ended(released["retry"])

        api = await start_gateway(stack, gateway_process(*whole, env=env | registry))
        repeatable = ("idempotent-in-flight", "open-turn read")
        with suppress(TimeoutError):
            await eventually(lambda: all(len(runs(things, name)) > 1 for name in repeatable))
        yield SimpleNamespace(
            api=api,
            things=things,
            vault=vault,
            released=released,
            snapshot_tools=snapshot_tools,
            unprompted_retries=unprompted_retries,
            runs_after_sweep={name: len(runs(things, name)) for name in repeatable},
        )


async def test_the_tools_are_served_from_the_snapshot(upgrade):
    assert upgrade.snapshot_tools.keys() == {f"things__{each['name']}" for each in TOOLS}
    assert without_additions(upgrade.snapshot_tools, upgrade.released["tools"]) == upgrade.released["tools"]


async def test_a_running_orchestration_makes_its_retry(upgrade):
    assert upgrade.unprompted_retries == 1
    call = await upgrade.api.ended(upgrade.released["retry"])
    assert call["status"] == "completed"
    assert call["attempts"] == 2
    assert len(runs(upgrade.things, "retry")) == 1


async def test_the_sweep_retries_an_idempotent_call_that_was_in_flight(upgrade):
    assert upgrade.runs_after_sweep["idempotent-in-flight"] == 2
    call = await upgrade.api.ended(upgrade.released["idempotent-in-flight"])
    assert call["status"] == "completed"
    assert call["attempts"] == 2
    assert len(runs(upgrade.things, "idempotent-in-flight")) == 2


@pytest.mark.parametrize("name", ["write-in-flight", "unknown"])
async def test_a_write_that_may_have_run_says_so_and_is_not_repeated(upgrade, name):
    call = await upgrade.api.ended(upgrade.released[name])
    assert call["status"] == "failed"
    assert call["error"]["code"] == "outcome_unknown"
    assert call["error"]["may_have_run"]
    assert len(runs(upgrade.things, name)) == 1


@pytest.mark.parametrize(
    ("name", "status"),
    [("completed", "completed"), ("unknown", "failed"), ("cancelled", "cancelled"), ("denied", "failed")],
)
async def test_an_ended_call_reads_as_it_did(upgrade, name, status):
    released = upgrade.released[name]
    call = await upgrade.api.get(f"calls/{released['id']}")
    assert call["status"] == status
    assert without_additions(call, released) == released


async def test_a_call_still_belongs_to_its_owner(upgrade):
    response = await upgrade.api.send("GET", f"calls/{upgrade.released['completed']['id']}", COLLEAGUE)
    assert response.status_code == 404


@pytest.mark.parametrize("name", CALLS)
async def test_a_key_still_finds_its_call(upgrade, name):
    before = len(runs(upgrade.things, name))
    assert (await send_call(upgrade.api, name))["id"] == upgrade.released[name]["id"]
    assert len(runs(upgrade.things, name)) == before


async def test_a_key_still_refuses_another_request(upgrade):
    response = await upgrade.api.post_call(WRITE, {"name": "another"}, user(key="completed"))
    assert response.json()["code"] == "idempotency_conflict"
    assert not runs(upgrade.things, "another")


async def test_an_admin_still_finds_a_call_by_its_user_tool_and_status(upgrade):
    query = {"user": "seller@example.com", "tool": f"things__{HELD}", "status": "failed", "code": "denied"}
    (found,) = (await upgrade.api.get("admin/calls", ADMIN, **query))["calls"]
    assert found["id"] == upgrade.released["denied"]["id"]
    assert found["decided_by"] == "seller@example.com"


async def test_a_held_call_runs_with_its_sealed_headers_once_approved(upgrade):
    api, released = upgrade.api, upgrade.released["held"]
    waiting = {call["id"]: call for call in (await api.get("approvals"))["calls"]}
    assert without_additions(waiting[released["id"]]["approval"], released["approval"]) == released["approval"]
    assert not runs(upgrade.things, "held")
    await api.send("POST", f"calls/{released['id']}/approval", json={"approved": True})
    assert (await api.ended(released))["status"] == "completed"
    (seen,) = runs(upgrade.things, "held")
    assert seen.headers["X-Call"] == "a sealed header"
    assert seen.headers["X-User-Email"] == "seller@example.com"


async def test_a_key_still_finds_its_ended_turn(upgrade):
    released = upgrade.released["ended-turn"]
    turn = await send_turn(upgrade.api, "ended-turn")
    assert turn["id"] == released["id"]
    assert turn["messages"] == released["messages"]
    assert without_additions(turn["calls"][1], released["calls"][1]) == released["calls"][1]
    assert len(runs(upgrade.things, "ended-turn write")) == 1


async def test_the_sweep_finishes_a_turn_whose_read_was_in_flight(upgrade):
    assert upgrade.runs_after_sweep["open-turn read"] == 2
    read, write = (await send_turn(upgrade.api, "open-turn"))["messages"]
    assert "open-turn read" in read["content"]
    assert "open-turn write" in write["content"]
    assert len(runs(upgrade.things, "open-turn write")) == 1


async def test_a_held_turn_ends_once_its_call_is_approved(upgrade):
    api, released = upgrade.api, upgrade.released["held-turn"]
    resent = await send_turn(api, "held-turn")
    assert resent["id"] == released["id"]
    assert resent["status"] == "awaiting_approval"
    held = released["calls"][1]
    await api.send("POST", f"calls/{held['id']}/approval", json={"approved": True})
    await api.ended(held)
    first, second = (await api.get(f"turns/{released['id']}", wait_seconds=30))["messages"]
    assert first["tool_call_id"] == "c0"
    assert "held-turn write" in first["content"]
    assert second["tool_call_id"] == "c1"
    assert "held-turn held" in second["content"]
    assert len(runs(upgrade.things, "held-turn write")) == 1
    assert len(runs(upgrade.things, "held-turn held")) == 1


@pytest.mark.parametrize("name", ["long read", "long write"])
async def test_a_handle_still_gives_the_rest_of_its_result(upgrade, name):
    (preview,) = upgrade.released[name]["messages"]
    handle, offset = re.search(r'handle "(\w+)" and offset (\d+)', preview["content"]).groups()
    read = tool_calls(("gateway__read_result", {"handle": handle, "offset": int(offset)}))
    (rest,) = (await post_turn(upgrade.api, read))["messages"]
    assert LONG_TEXT[int(offset) :] in rest["content"]
    assert len(runs(upgrade.things, name)) == 1


async def test_the_variables_still_reach_their_server(upgrade):
    assert (await upgrade.api.call("get_secret", {"name": "variables"}, MEMBER))["status"] == "completed"
    (seen,) = runs(upgrade.vault, "variables")
    assert seen.headers["X-Own"] == "a user's"
    assert seen.headers["X-Shared"] == "a workspace's"


async def test_a_held_tool_stays_held_until_its_digest_is_accepted(upgrade):
    api, released = upgrade.api, upgrade.released["pins"]
    await refresh(api)
    assert without_additions(await api.get("admin/pins", ADMIN), released) == released
    assert (await api.tools()).keys() == upgrade.released["tools"].keys()
    (held,) = released["tools"]
    accepted = await api.send("POST", "admin/pins/things", ADMIN, json={"tool": NEW, "digest": held["digest"]})
    assert accepted.is_success, accepted.text
    await refresh(api)
    assert f"things__{NEW}" in await api.tools()


# The released client, against today's gateway.


@module_fixture
async def today(release, tmp_path_factory):
    file = tmp_path_factory.mktemp("registry") / "mcpservers.json"
    async with AsyncExitStack() as stack:
        things = await start_server(stack)
        file.write_text(json.dumps([things.entry(**RULES)]))
        api = await start_gateway(stack, gateway_process(env={"MCP_SERVERS_FILE": str(file)}))
        yield SimpleNamespace(api=api, things=things, file=file)


@pytest.fixture
def name():
    """An argument that no other test's call has."""
    return secrets.token_hex(8)


class ReleasedClient:
    """Has the methods of the client in that process. Each gives as JSON what the real one returned."""

    def __init__(self, process):
        self._process = process

    async def outcome(self, method, *arguments, **options):
        self._process.stdin.write(json.dumps([method, arguments, options]).encode() + b"\n")
        line = await asyncio.wait_for(self._process.stdout.readline(), 60)
        assert line, "the client's process exited"
        return json.loads(line)

    def __getattr__(self, method):
        async def call(*arguments, **options):
            outcome = await self.outcome(method, *arguments, **options)
            assert "raised" not in outcome, outcome
            return outcome["returned"]

        return call


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=["Client", "AsyncClient"])
async def client(release, today, request):
    process = await spawn(*release.python, ROOT / "tests/support/release.py", today.api.url, request.param)
    yield ReleasedClient(process)
    await end(process)


async def test_the_client_lists_tools_and_servers(client):
    effects = {each["name"]: each["effect"] for each in (await client.list_tools())["tools"]}
    assert effects[f"things__{READ}"] == "read"
    assert effects[f"things__{WRITE}"] == "write"
    options = {"strict": True, "servers": ["things"], "search": "create", "limit": 1, "builtins": False}
    (found,) = (await client.list_tools("openai", **options))["tools"]
    assert found["function"]["name"] == f"things__{WRITE}"
    (server,) = await client.list_servers()
    assert server["id"] == "things"
    assert server["status"] == "ok"


async def test_the_client_acts_for_its_user_on_any_route(client):
    me = await client.request("GET", "/api/v1/me")
    assert me["email"] == "seller@example.com"
    assert me["workspace"] == "w1"


async def test_the_client_makes_an_inline_read(client, name):
    call = await client.call_tool(READ, {"name": name})
    assert not call["durable"]
    assert call["result"]["structuredContent"] == {"arguments": {"name": name}, "user": "seller@example.com"}


async def test_the_client_makes_a_write_once_under_its_key(client, today, name):
    options = {"server": "things", "headers": {"X-Call": "extra"}, "idempotency_key": name}
    call = await client.call_tool(WRITE, {"name": name}, **options)
    assert call["status"] == "completed"
    assert await client.call_tool(WRITE, {"name": name}, **options) == call
    assert await client.get_call(call["id"]) == call
    (seen,) = runs(today.things, name)
    assert seen.headers["X-Call"] == "extra"
    assert seen.headers["X-User-Region"] == "Z%C3%BCrich"


async def test_the_client_follows_a_running_call_and_its_progress(client, today, name):
    async def slowly(seen):
        stream = await seen.stream()
        progress = {"progressToken": seen.params["_meta"]["progressToken"], "progress": 1, "total": 2}
        await stream.write(do.event({"jsonrpc": "2.0", "method": "notifications/progress", "params": progress}))
        await asyncio.sleep(3)  # The client polls twice a second, and the server cannot see when it has.
        await stream.write(do.event(seen.envelope(seen.run())))
        return stream

    today.things.script.append(slowly)
    outcome = await client.outcome("call_tool", WRITE, {"name": name}, on_progress=True)
    assert outcome["returned"]["status"] == "completed"
    assert outcome["progress"] == [{"progress": 1, "total": 2, "message": None}]


async def test_the_client_is_told_that_a_write_may_have_run(client, today, name):
    today.things.script.append(do.run_and_drop)
    call = await client.call_tool(WRITE, {"name": name})
    assert call["error"]["code"] == "outcome_unknown"
    assert call["error"]["may_have_run"]
    assert len(runs(today.things, name)) == 1


async def test_the_client_raises_a_refusal(client):
    outcome = await client.outcome("call_tool", "no_such_tool")
    assert outcome["raised"] == "Refused"
    assert outcome["status"] == 404
    assert outcome["code"] == "unknown_tool"


async def test_the_client_approves_a_held_call(client, today, name):
    held = await client.call_tool(HELD, {"name": name})
    assert held["status"] == "awaiting_approval"
    waiting = {call["id"]: call for call in await client.list_approvals()}
    assert waiting[held["id"]]["approval"]["arguments"] == {"name": name}
    await client.approve(held["id"], "Go ahead.")
    assert (await client.wait_for_call(held["id"]))["status"] == "completed"
    assert len(runs(today.things, name)) == 1


@pytest.mark.parametrize(("method", "code"), [("deny", "denied"), ("cancel", "cancelled")])
async def test_the_client_stops_a_held_call(client, today, name, method, code):
    held = await client.call_tool(HELD, {"name": name})
    stopped = await getattr(client, method)(held["id"])
    assert stopped["error"]["code"] == code
    assert not stopped["error"]["may_have_run"]
    assert not runs(today.things, name)


async def test_the_client_runs_a_turn(client, today, name):
    written = tool_calls((READ, {"name": f"read {name}"}), (WRITE, {"name": name}), ("no_such_tool", {}))
    turn = await client.run_turn("openai", written, on_progress=True)
    assert [call["status"] for call in turn["calls"]] == ["completed", "completed", "failed"]
    assert [message["tool_call_id"] for message in turn["messages"]] == ["c0", "c1", "c2"]
    assert len(runs(today.things, name)) == 1


async def test_the_client_waits_for_a_held_turn(client, today, name):
    turn = await client.run_turn("anthropic", [{"type": "tool_use", "id": "c0", "name": HELD, "input": {"name": name}}])
    assert turn["status"] == "awaiting_approval"
    await client.approve(turn["calls"][0]["id"])
    (message,) = (await client.wait_for_turn(turn["id"]))["messages"]
    assert message["content"][0]["tool_use_id"] == "c0"
    assert len(runs(today.things, name)) == 1


async def test_the_client_cancels_a_turn(client, today, name):
    turn = await client.run_turn("openai", tool_calls((HELD, {"name": name})))
    cancelled = await client.cancel_turn(turn["id"])
    assert cancelled["status"] == "completed"
    assert cancelled["calls"][0]["status"] == "cancelled"
    assert not runs(today.things, name)


# The released command, against today's gateway. It prints text here, since `--json` would pass on fields unread.

AS_SELLER = ["--user", "seller@example.com", "--roles", "Sales"]


@pytest.fixture
def command(release, today, tmp_path):
    return lambda *arguments: output_of(*release.command, *arguments, "--url", today.api.url, cwd=tmp_path)


@pytest.mark.parametrize(
    ("arguments", "line"),
    [
        (["tools", *AS_SELLER], rf"things__{WRITE} +write"),
        (["servers", *AS_SELLER], r"things +ok +\d"),
        (["servers", "--all"], r"things +ok +\d"),
        (["explain", "seller@example.com", "--roles", "Sales"], rf"things__{WRITE} +yes"),
        (["explain", "visitor@example.com"], r"things.* no +\w"),
        (["doctor"], r"ok .*things"),
        (["registry", "refresh"], r"1 servers and \d tools"),
    ],
    ids=["tools", "servers", "servers-all", "explain-yes", "explain-no", "doctor", "registry-refresh"],
)
async def test_the_command_describes_the_gateway(command, arguments, line):
    assert re.search(line, await command(*arguments))


async def test_the_command_exports_the_registry(command, today):
    (entry,) = json.loads(await command("registry", "export"))
    assert entry == today.things.entry(**RULES)


async def test_the_command_probes_an_entry(command, today):
    assert f"{WRITE} (write)" in await command("probe", today.file)


async def test_the_command_makes_a_write_once_under_its_key(command, today, name):
    for _ in range(2):
        printed = await command("call", WRITE, json.dumps({"name": name}), "--key", name, *AS_SELLER)
        assert json.loads(printed)["arguments"] == {"name": name}
    assert len(runs(today.things, name)) == 1


async def test_the_command_lists_and_approves_a_held_call(command, today, name):
    printed = await command("call", HELD, json.dumps({"name": name}), *AS_SELLER)
    call_id = re.search(r"tool-gateway approve (\S+)", printed)[1]
    assert call_id in await command("approvals", *AS_SELLER)
    assert json.loads(await command("approve", call_id, *AS_SELLER))["arguments"] == {"name": name}
    assert len(runs(today.things, name)) == 1


@pytest.mark.parametrize(("arguments", "code"), [(["deny", *AS_SELLER], "denied"), (["cancel"], "cancelled")])
async def test_the_command_stops_a_held_call(command, today, name, arguments, code):
    held = await today.api.call(HELD, {"name": name})
    printed = await command(*arguments, held["id"])
    assert f"Call {held['id']}: {code}:" in printed
    assert "The tool did not run." in printed
    assert not runs(today.things, name)


async def test_the_command_finds_a_call_and_its_attempts(command, today, name):
    today.things.script.append(do.run_and_drop)
    call = await today.api.call(WRITE, {"name": name})
    found = await command("calls", "--by", "seller@example.com", "--code", "outcome_unknown")
    assert re.search(rf"{call['id']} .* outcome_unknown \(may have run\)", found)
    assert "Attempt 1:" in await command("calls", call["id"])


async def test_the_command_shows_and_accepts_a_held_tool(command, today):
    today.things.tools.append(tool(NEW))
    await refresh(today.api)
    change = re.search(r"pins --accept (\S+)", await command("pins"))[1]
    assert f"things__{NEW}" not in await today.api.tools()
    assert await command("pins", "--accept", change) == "Accepted.\n"
    await refresh(today.api)
    assert f"things__{NEW}" in await today.api.tools()
