"""What befalls one user before their call is sent says nothing of the server, and must not shut out the rest."""

import asyncio
import errno

import pytest

from shared.upstream.pool import FAILURES_TO_OPEN, OPEN_SECONDS

from ..support import scripted as do
from ..support.authorization import REDIRECT
from ..support.harness import ADMIN, COLLEAGUE, SELLER, user
from ..support.scripted import READ
from .test_oauth import OAUTH


@pytest.fixture
def signed_in(launch, authorization):
    async def start(server):
        gateway = await launch(authorization.protect(server).entry(**OAUTH, TimeoutSeconds=1), **REDIRECT)
        for who in (SELLER, COLLEAGUE):
            await authorization.connect(gateway, who)
            assert (await gateway.call(READ, who=who))["status"] == "completed"
        return gateway

    return start


def expire_token(authorization, who):
    access = authorization.issued.access
    for token in [token for token, (grant, _) in access.items() if grant.user == who["X-User-Email"]]:
        del access[token]


async def first_errors(gateway, users=(SELLER,)):
    """Make enough of these users' writes to open the breaker. Returns the errors that they end with."""
    calls = (gateway.call(do.WRITE, {"n": n}, users[n % len(users)]) for n in range(FAILURES_TO_OPEN))
    return [call["error"] for call in await asyncio.gather(*calls)]


async def test_one_users_slow_refresh_does_not_open_the_circuit(signed_in, server, authorization, monkeypatch, audit):
    gateway = await signed_in(server)
    monkeypatch.setattr(authorization, "_token", do.hang)
    expire_token(authorization, SELLER)
    errors = await first_errors(gateway)
    assert audit("breaker_open") == []
    assert all("no token" in error["message"] and not error["may_have_run"] for error in errors)
    assert (await gateway.call(READ, who=COLLEAGUE))["status"] == "completed"


@pytest.mark.parametrize("limit", ["the call's", "the handshake's"])
async def test_one_users_slow_handshake_does_not_open_the_circuit(signed_in, scripted, monkeypatch, audit, limit):
    async def hang_for_the_seller(seen):
        return await do.hang(seen) if seen.grant.user == SELLER["X-User-Email"] else None

    server = await scripted(legacy=True)
    gateway = await signed_in(server)
    server.on["initialize"] = server.on["server/discover"] = hang_for_the_seller
    server.sessions = {key: user for key, user in server.sessions.items() if user != SELLER["X-User-Email"]}
    if limit == "the handshake's":
        monkeypatch.setattr("shared.upstream.handshake.HANDSHAKE_SECONDS", 0.1)
    await gateway.call(do.WRITE)  # This finds that the session is lost.
    assert all(await first_errors(gateway))
    assert audit("breaker_open") == []
    assert (await gateway.call(READ, who=COLLEAGUE))["status"] == "completed"


async def hang_in_the_handshake(gateway, server, users):
    server.on["initialize"] = server.on["server/discover"] = do.hang
    server.sessions = {}
    await asyncio.gather(*(gateway.call(do.WRITE, who=who) for who in users))  # These find that the sessions are lost.
    return await first_errors(gateway, users)


async def test_a_handshake_that_hangs_for_two_users_opens_the_circuit(signed_in, scripted, audit, clocks):
    server = await scripted(legacy=True)
    gateway = await signed_in(server)
    errors = await hang_in_the_handshake(gateway, server, (SELLER, COLLEAGUE))
    assert (len(audit("breaker_open")), {error["code"] for error in errors}) == (1, {"circuit_open"})
    del server.on["initialize"], server.on["server/discover"]
    clocks.jump(OPEN_SECONDS)
    assert (await gateway.call(READ))["status"] == "completed"


@pytest.mark.parametrize(
    ("key", "users"),
    [
        ("{{KEY}}", (user(workspace="w1"), user("colleague@example.com", workspace="w1"))),
        ("{{user.KEY}}", (user(workspace="w1"), user(workspace="w2"))),
    ],
    ids=["a workspace's two users", "a user's two workspaces"],
)
async def test_one_holders_key_does_not_open_the_circuit(launch, scripted, audit, key, users):
    server = await scripted(legacy=True)
    gateway = await launch(server.entry(Headers={"X-Key": key}, TimeoutSeconds=1, MaxAttempts=1))
    await gateway.send("PUT", "variables/KEY", ADMIN, params={"workspace": "w1"}, json={"value": "ours"})
    for who in users:
        await gateway.send("PUT", "variables/KEY", who, json={"value": "mine"})
        assert (await gateway.call(READ, who=who))["status"] == "completed"
    errors = await hang_in_the_handshake(gateway, server, users)
    assert (audit("breaker_open"), {error["code"] for error in errors}) == ([], {"unreachable"})


async def test_a_user_with_no_token_does_not_use_up_an_open_circuits_trial(
    signed_in, server, authorization, clocks, audit
):
    authorization.issued.lifetime = OPEN_SECONDS
    gateway = await signed_in(server)
    await server.stop()
    await first_errors(gateway)
    assert audit("breaker_open")
    await server.start()
    for grant in authorization.issued.refreshable.values():
        grant.is_revoked = grant.user == SELLER["X-User-Email"]
    clocks.jump(OPEN_SECONDS)
    assert (await gateway.call(f"things__{READ}"))["error"]["code"] == "sign_in_required"
    assert (await gateway.call(READ, who=COLLEAGUE))["status"] == "completed"


async def test_calls_that_the_store_is_slow_to_claim_do_not_open_the_circuit(launch, server, store, audit):
    async def hold_claims(key, data):
        if key.startswith("calls/") and b'"kind":"sending"' in data:
            await asyncio.Event().wait()

    gateway = await launch(server.entry(TimeoutSeconds=1), parts={"store": store})
    store.before_put = hold_claims
    assert all(await first_errors(gateway, (SELLER, COLLEAGUE)))
    assert (audit("breaker_open"), server.runs) == ([], [])


async def test_a_server_to_which_there_is_no_route_opens_the_circuit(signed_in, server, monkeypatch, audit):
    async def no_route(*_, **__):
        raise OSError(errno.EHOSTUNREACH, "No route to host")

    gateway = await signed_in(server)
    await server.stop()
    monkeypatch.setattr("aiohappyeyeballs.start_connection", no_route)
    assert all(await first_errors(gateway))
    assert audit("breaker_open")
