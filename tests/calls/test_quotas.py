"""Quotas, in memory and on a real Redis, which also shares the rate limit."""

import asyncio
import logging
import signal
import sys
import time

import pytest
from pydantic import ValidationError

from shared.calls import counters
from shared.errors import SettingsError
from shared.registry import Entry
from shared.settings import load_settings

from ..support import scripted as do
from ..support.authorization import REDIRECT
from ..support.harness import ADMIN, COLLEAGUE, SELLER, eventually, user
from ..support.model_calls import call_on_mcp, run_turn, tool_call
from ..support.processes import Process, Redis, in_thread
from ..support.programs import need
from ..support.scripted import READ, WRITE


@pytest.fixture
def redis():
    with need(Redis) as process:
        yield process


@pytest.fixture(params=["memory", "redis"])
def env(request):
    return {"GATEWAY_REDIS_URL": request.getfixturevalue("redis").url} if request.param == "redis" else {}


async def status(gateway, who=SELLER):
    return (await gateway.post_call(READ, who=who)).status_code


async def remaining(gateway, email="seller@example.com"):
    owner = f"\n{email}"
    entry = (await gateway.gateway.snapshots.current()).registry.entries["things"]
    return {each.field: each.remaining for each in await gateway.gateway.quotas.balances(entry, owner)}


async def doctor(gateway):
    return {check["name"]: check for check in (await gateway.get("admin/doctor", ADMIN))["checks"]}


@pytest.mark.parametrize("field", ["CallQuota", "UserCallQuota"])
@pytest.mark.parametrize("quota", ["0/day", "-1/day", "1.5/day", "5", 5, True, "", "5/week", "5/day;1/second", []])
def test_a_bad_quota_makes_the_entry_invalid(field, quota):
    with pytest.raises(ValidationError, match=f"{field}\n.*(15000/day|at least one call)"):
        Entry.model_validate({"Name": "Things", "Url": "https://example.com/mcp", field: quota})


@pytest.mark.parametrize("url", ["https://:marked@example.com", "redis://:marked/x@example.com", "marked"])
def test_a_bad_redis_url_is_refused_and_not_quoted(url):
    with pytest.raises(SettingsError, match="GATEWAY_REDIS_URL") as refusal:
        load_settings({"GATEWAY_LOCAL": "true", "GATEWAY_AUTH": "none", "GATEWAY_REDIS_URL": url})
    assert "marked" not in str(refusal.value)


async def test_every_edge_refuses_a_call_past_the_quota(env, launch, server):
    gateway = await launch(server.entry(CallQuota="1/day"), **env)
    await gateway.call(READ)
    for name, arguments in ((READ, {}), (WRITE, {}), ("gateway__call_tool", {"name": WRITE, "arguments": {}})):
        refusal = await gateway.post_call(name, arguments)
        assert refusal.status_code == 429
        assert refusal.json()["code"] == "quota_exceeded"
        assert 86000 < int(refusal.headers["Retry-After"]) <= 86400
        turn = await run_turn(gateway, tool_call(name, arguments))
        assert turn["calls"][0]["error"]["code"] == "quota_exceeded"
        assert "Until the quota is renewed" in turn["messages"][0]["content"]
        assert "Until the quota is renewed" in (await call_on_mcp(gateway, name, arguments))["content"][0]["text"]
    assert len(server.runs) == 1


async def test_a_quota_is_renewed(env, launch, server):
    gateway = await launch(server.entry(CallQuota="1/second"), **env)
    await gateway.call(READ)
    await asyncio.sleep(1.1)
    assert await status(gateway) == 200


async def test_a_call_that_one_quota_refuses_does_not_spend_the_other(env, launch, server):
    gateway = await launch(server.entry(CallQuota="3/day", UserCallQuota="2/day"), **env)
    assert (await asyncio.gather(*(status(gateway) for _ in range(8)))).count(200) == 2
    assert (await asyncio.gather(*(status(gateway, COLLEAGUE) for _ in range(8)))).count(200) == 1
    assert await remaining(gateway, "colleague@example.com") == {"CallQuota": 0, "UserCallQuota": 1}


async def test_a_resend_spends_nothing_and_is_answered_when_the_quota_is_spent(env, launch, server):
    gateway = await launch(server.entry(CallQuota="1/day"), **env)
    calls = await asyncio.gather(*(gateway.call(WRITE, who=user(key="k")) for _ in range(4)))
    await gateway.restart()
    calls.append(await gateway.call(WRITE, who=user(key="k")))
    assert len({call["id"] for call in calls}) == 1
    assert len(server.runs) == 1


@pytest.mark.parametrize("quota", [2, 5])
async def test_a_resent_turn_spends_nothing(env, launch, server, quota):
    gateway = await launch(server.entry(CallQuota=f"{quota}/day"), **env)
    for _ in range(2):
        turn = await run_turn(gateway, tool_call(READ, {}, "a"), tool_call(WRITE, {}, "b"), who=user(key="k"))
        assert [call["status"] for call in turn["calls"]] == ["completed", "completed"]
    assert await remaining(gateway) == {"CallQuota": quota - 2}


async def test_a_joined_twin_and_a_possible_repeat_spend_nothing(launch, server):
    gateway = await launch(server.entry(CallQuota="5/day"))
    server.script.extend([do.after(gate := asyncio.Event()), do.run_and_drop])
    twins = asyncio.gather(*(call_on_mcp(gateway, WRITE) for _ in range(3)))
    await eventually(lambda: server.runs)
    await asyncio.sleep(0.3)
    gate.set()
    await twins
    assert await remaining(gateway) == {"CallQuota": 4}
    await call_on_mcp(gateway, WRITE, {"a": 1})
    assert "possible_repeat" in (await call_on_mcp(gateway, WRITE, {"a": 1}))["content"][0]["text"]
    assert await remaining(gateway) == {"CallQuota": 3}


async def test_a_call_that_is_refused_for_anything_else_spends_nothing(launch, server, store):
    gateway = await launch(server.entry(CallQuota="5/day"), parts={"store": store})
    assert (await gateway.post_call(READ, headers={"X-Other": "1"})).status_code == 400
    await gateway.call(WRITE, who=user(key="k"))
    assert (await gateway.post_call(WRITE, {"a": 1}, user(key="k"))).status_code == 422
    store.is_down = True
    assert (await gateway.post_call(WRITE)).status_code == 503
    store.is_down = False
    assert await remaining(gateway) == {"CallQuota": 4}


async def test_a_call_that_waits_for_a_sign_in_spends_once(launch, scripted, authorization):
    server = authorization.protect(await scripted(), {})
    gateway = await launch(server.entry(UserAuth="oauth", CallQuota="5/day"), **REDIRECT)
    assert (await gateway.call(f"things__{WRITE}"))["error"]["code"] == "sign_in_required"
    call = await gateway.call(f"things__{WRITE}", can_ask_user=True)
    await authorization.finish(gateway, SELLER, call["questions"][0]["url"])
    assert (await gateway.ended(call))["status"] == "completed"
    assert await remaining(gateway) == {"CallQuota": 4}


async def test_two_instances_on_one_redis_admit_exactly_the_quota(redis, launch, server, monkeypatch):
    monkeypatch.setattr(counters, "TIMEOUT_SECONDS", 30)
    entry = server.entry(CallQuota="25/day", UserCallQuota="10/day")
    pair = [await launch(entry, GATEWAY_REDIS_URL=redis.url) for _ in range(2)]
    users = [user(f"user{number}@example.com") for number in range(4)]
    statuses = await asyncio.gather(*(status(each, who) for who in users for _ in range(10) for each in pair))
    assert sorted(statuses) == [200] * 25 + [429] * 55
    assert len(server.runs) == 25
    left = [(await remaining(pair[0], who["X-User-Email"]))["UserCallQuota"] for who in users]
    assert sum(left) == 40 - 25
    assert await status(await launch(GATEWAY_REDIS_URL=redis.url, GATEWAY_ENVIRONMENT="test")) == 200


async def test_the_rate_limit_holds_across_instances(redis, launch, server):
    env = {"GATEWAY_REDIS_URL": redis.url, "GATEWAY_USER_CALLS_PER_MINUTE": 3}
    pair = [await launch(server.entry(), **env) for _ in range(2)]
    assert [await status(each) for each in pair * 2] == [200, 200, 200, 429]
    assert await status(pair[1], COLLEAGUE) == 200


@pytest.mark.parametrize("fault", ["down", "hung"])
async def test_each_instance_counts_for_itself_until_redis_is_back(redis, launch, server, caplog, monkeypatch, fault):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr(counters, "PAUSE_SECONDS", 2)
    first, second = [await launch(server.entry(CallQuota="3/day"), GATEWAY_REDIS_URL=redis.url) for _ in range(2)]
    await first.call(READ)
    assert "CallQuota 3/day: 2 left" in (await doctor(second))["server things"]["detail"]

    redis.kill() if fault == "down" else redis.popen.send_signal(signal.SIGSTOP)
    started = time.monotonic()
    assert [await status(first) for _ in range(8)] == [200] * 2 + [429] * 6
    assert time.monotonic() - started < 3
    assert [await status(second) for _ in range(4)] == [200] * 3 + [429]
    checks = await doctor(first)
    assert not checks["redis"]["ok"]
    assert "each instance counts" in checks["redis"]["detail"]
    assert "0 left on this instance" in checks["server things"]["detail"]

    await asyncio.to_thread(redis.restart)
    await asyncio.sleep(2)
    assert [await status(each) for each in (first, second) * 2] == [200, 200, 200, 429]
    assert (await doctor(first))["redis"]["ok"]
    assert Redis.PASSWORD not in f"{caplog.text} {checks} {first.gateway.settings!r}"


async def test_an_app_with_no_quota_and_no_redis_imports_neither_library(server, stack, tmp_path):
    script = f"""
import asyncio, pathlib, sys
from tests.support.harness import ADMIN, Running

async def main():
    gateway = await Running(pathlib.Path({str(tmp_path)!r}), {{}}).start()
    await gateway.register({server.entry()!r})
    await gateway.call({READ!r})
    await gateway.get("admin/doctor", ADMIN)
    print("Imported:", sorted({{"limits", "redis"}} & set(sys.modules)))
    await asyncio.Event().wait()

asyncio.run(main())
"""
    process = await in_thread(stack, Process([sys.executable, "-c", script], r"Imported: (.*)\n"))
    assert process.match[1] == "[]"
