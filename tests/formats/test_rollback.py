"""What the release does with today's store and registry. docs/pipeline.md tells operators the same."""

import json
from contextlib import AsyncExitStack

import pytest

from ..support import scripted as do
from ..support.harness import eventually, user
from ..support.processes import gateway_process
from ..support.scripted import READ, WRITE
from .test_release import HELD, MEMBER, post_turn, release, runs, start_gateway, tool_calls  # noqa: F401

pytestmark = [pytest.mark.xdist_group("release"), pytest.mark.timeout(500)]

NEWER_RULES = {
    "Guards": [{"When": "true", "Deny": "No."}],
    "FixedArguments": {"region": "user.region"},
    "Preview": {"Tool": READ},
    "ApprovalMinutes": 5,
    "Redact": {"Fields": ["salary"]},
    "Untrusted": True,
    "IdempotencyKey": {"Argument": "key"},
    "Verify": {"Tool": READ, "Found": "true"},
    "Description": "A thing.",
    "Examples": ["make a thing"],
}


@pytest.fixture
def settings(tmp_path):
    def make(*entries, **more):
        env = {"GATEWAY_STATE_DIR": str(tmp_path), "GATEWAY_SECRET_KEY": "k" * 32, "GATEWAY_LEASE_SECONDS": "1"}
        return env | {"MCP_SERVERS": json.dumps(entries)} | more

    return make


async def test_the_release_cannot_read_newer_calls_and_they_go_on_after_rolling_forward(
    release,  # noqa: F811
    server,
    settings,
    cli,
):
    env = settings(server.entry(Headers={"X-Own": "{{user.KEY}}"}, Tools={HELD: {"Approval": "user"}}))
    keyed = MEMBER | {"Idempotency-Key": "ended"}
    async with AsyncExitStack() as stack:
        api = await start_gateway(stack, gateway_process(env=env))
        (await api.send("PUT", "variables/KEY", MEMBER, json={"value": "kept"})).raise_for_status()
        ended = await api.call(WRITE, {"name": "ended"}, keyed)
        held = await api.call(HELD, {"name": "held"}, MEMBER)
        turn = await post_turn(api, tool_calls((WRITE, {"name": "turn"})), MEMBER)

    async with AsyncExitStack() as stack:
        api = await start_gateway(stack, release.serve(env=env))
        for path in (f"calls/{ended['id']}", f"calls/{held['id']}", f"turns/{turn['id']}"):
            assert (await api.send("GET", path, MEMBER)).status_code == 503
        assert (await api.post_call(WRITE, {"name": "ended"}, keyed)).status_code == 503
        assert (await api.get("approvals", MEMBER))["calls"] == []
        approval = {"approved": True}
        assert (await api.send("POST", f"calls/{held['id']}/approval", MEMBER, json=approval)).status_code == 503
        meanwhile = await api.call(WRITE, {"name": "meanwhile"}, MEMBER)
        assert meanwhile["status"] == "completed"
        assert runs(server, "meanwhile")[0].headers["X-Own"] == "kept"
        who = ["--user", "seller@example.com", "--roles", "Sales", "--workspace", "w1"]
        smoke = await cli("smoke", "--url", api.url, "--tool", READ, *who)
        assert smoke.exit_code == 0, smoke.output

    async with AsyncExitStack() as stack:
        api = await start_gateway(stack, gateway_process(env=env))
        assert (await api.send("POST", f"calls/{held['id']}/approval", MEMBER, json=approval)).is_success
        for call in (ended, held, meanwhile):
            assert (await api.ended(call, MEMBER))["status"] == "completed"
    assert [len(runs(server, name)) for name in ("ended", "held", "turn", "meanwhile")] == [1] * 4


async def test_the_releases_retention_removes_a_write_in_doubt_and_a_call_that_waits_for_an_answer(
    release,  # noqa: F811
    server,
    settings,
    stack,
    tmp_path,
):
    entry = server.entry(Tools={HELD: {"Approval": "user"}})
    async with AsyncExitStack() as until_killed:
        api = await start_gateway(until_killed, gateway_process(env=settings(entry)))
        held = await api.call(HELD)
        server.script += [do.run_and_drop, do.run_and_ask]
        assert (await api.call(WRITE, {"n": 1}))["error"]["may_have_run"]
        assert (await api.call(WRITE, {"n": 2}, can_ask_user=True))["status"] == "awaiting_input"
    await start_gateway(stack, release.serve(env=settings(entry, GATEWAY_RETENTION_HOURS="0.0001")))
    await eventually(lambda: [path.name for path in (tmp_path / "store/calls").glob("[!.]*")] == [held["id"]])


async def test_the_release_drops_a_server_with_a_newer_rule_and_ignores_a_newer_field(
    release,  # noqa: F811
    server,
    settings,
    stack,
):
    ruled = [server.entry(Name=name, Tools={WRITE: {name: rule}}) for name, rule in NEWER_RULES.items()]
    fields = {
        "quota": {"CallQuota": "1/day", "UserCallQuota": "1/day"},
        "signed": {"SignedIdentity": True},
        "oauth": {"UserAuth": "oauth"},
        "obo": {"UserAuth": "obo", "Scope": "api://things"},
        "manager": {"Approval": "user.manager"},
    }
    entries = [*ruled, *(server.entry(Name=name, **more) for name, more in fields.items())]
    api = await start_gateway(stack, release.serve(env=settings(*entries)))
    assert {name.partition("__")[0] for name in await api.tools()} == fields.keys()
    for name in ("quota", "quota", "signed", "oauth", "obo"):
        assert (await api.call(f"{name}__{WRITE}"))["status"] == "completed"
    for seen in server.runs:
        assert "Authorization" not in seen.headers
        assert not [name for name in seen.headers if "identity" in name.lower()]

    held = await api.call(f"manager__{WRITE}", who=user(manager="boss@example.com"))
    assert (await api.get("approvals", user("boss@example.com")))["calls"] == []
    (listed,) = (await api.get("approvals", user("other@example.com", "user.manager")))["calls"]
    assert listed["id"] == held["id"]
