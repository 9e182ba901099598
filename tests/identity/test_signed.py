"""`SignedIdentity`, checked as a server would: with PyJWT, against the published keys."""

import time

import jwt
import pytest

from shared.identity.signing import ROTATION_SECONDS

from ..support import scripted as do
from ..support.harness import ADMIN, MANAGER, SELLER, user
from ..support.scripted import READ, WRITE


async def keys_of(gateway):
    return (await gateway.http.get("/.well-known/jwks.json")).json()


def claims_of(seen, keys, audience=None):
    token = seen.headers["X-Gateway-Identity"]
    key = jwt.PyJWKSet.from_dict(keys)[jwt.get_unverified_header(token)["kid"]]
    return jwt.decode(token, key, ["ES256"], audience=audience or seen.server.url, issuer="tool-gateway")


@pytest.mark.parametrize("legacy", [False, True])
async def test_each_request_says_who_asks_for_that_server_alone(scripted, launch, legacy):
    server, plain = await scripted(legacy=legacy), await scripted(name="Plain")
    entry = server.entry(Url=f"{server.url}?key=k", SignedIdentity=True, Tools={WRITE: {"Approval": "Manager"}})
    gateway = await launch(entry, plain.entry())
    call = await gateway.call(f"things__{READ}", who=user("zo%C3%AB@example.com", region="EU", workspace="w"))
    keys = await keys_of(gateway)
    claims = claims_of(server.runs[0], keys)
    assert claims.pop("exp") - claims.pop("iat") == 300
    who = {"email": "zoë@example.com", "roles": ["sales"], "region": "EU", "workspace": "w"}
    assert claims == who | {"aud": server.url, "iss": "tool-gateway", "call": call["id"], "approved_by": None}
    assert "email" not in claims_of(server.requests("tools/list")[0], keys)
    assert all(claims_of(seen, keys) for seen in server.seen)
    assert not any("X-Gateway-Identity" in seen.headers for seen in plain.seen)
    with pytest.raises(jwt.InvalidAudienceError):
        claims_of(server.runs[0], keys, plain.url)
    held = await gateway.call(f"things__{WRITE}")
    await gateway.send("POST", f"calls/{held['id']}/approval", MANAGER, json={"approved": True})
    await gateway.ended(held)
    assert claims_of(server.runs[1], keys)["approved_by"] == MANAGER["X-User-Email"]


async def test_instances_share_keys_and_a_rotation_uses_one_that_was_published_long_before(launch, server):
    ahead = 0
    parts = {"clock": lambda: time.time() + ahead, "roles": ["http"]}
    gateways = [await launch(server.entry(SignedIdentity=True), parts=parts) for _ in range(2)]
    used, published = [], await keys_of(gateways[0])
    for ahead in (0, ROTATION_SECONDS + 100, ROTATION_SECONDS + 200_000, 5 * ROTATION_SECONDS):  # noqa: B007
        for gateway in gateways:
            await gateway.call(READ)
            assert claims_of(server.runs[-1], published)
        published = await keys_of(gateways[1])
        assert claims_of(server.runs[-3 if used else -1], published)
        used.append({jwt.get_unverified_header(run.headers["X-Gateway-Identity"])["kid"] for run in server.runs[-2:]})
    assert [len(each) for each in used] == [1] * 4
    assert used[0] != used[1] == used[2] != used[3]
    assert used[0].isdisjoint(key["kid"] for key in published["keys"])
    assert not any("d" in key for key in published["keys"])


@pytest.mark.parametrize("is_resealed", [True, False])
async def test_the_keys_outlast_a_change_of_secret_or_are_made_again(launch, server, is_resealed):
    gateway = await launch(server.entry(SignedIdentity=True), GATEWAY_SECRET_KEY="a" * 16)
    await gateway.call(READ)
    before = await keys_of(gateway)
    if is_resealed:
        await gateway.restart(GATEWAY_SECRET_KEY=f"{'b' * 16},{'a' * 16}")
        await gateway.gateway.remove_old_records()
    await gateway.restart(GATEWAY_SECRET_KEY="b" * 16)
    await gateway.call(READ)
    after = await keys_of(gateway)
    assert (after == before) == is_resealed
    assert all(claims_of(run, after) for run in server.runs)


async def test_nobody_else_can_set_it_and_a_server_cannot_hand_it_to_the_caller(launch, server):
    async def quote_it(seen):
        return await do.rpc_error(-32602, seen.headers["X-Gateway-Identity"])(seen)

    gateway = await launch(server.entry(SignedIdentity=True, AllowedHeaders="*"))
    assert (await gateway.post_call(READ, headers={"x_gateway-identity": "mine"})).status_code == 400
    server.script.append(quote_it)
    assert (await gateway.call(READ, who=SELLER | {"X-Gateway-Identity": "mine"}))["error"]["message"].endswith(
        "[hidden]"
    )
    asked = {"email": "a@example.com", "roles": "Sales"}
    (verdict,) = (await gateway.send("POST", "admin/explain", ADMIN, json=asked)).json()["servers"]
    assert verdict["identity"] == "a signed identity"


async def test_no_key_is_made_until_an_entry_asks(gateway, tmp_path):
    assert await keys_of(gateway) == {"keys": []}
    assert not (tmp_path / "state/store/identity").exists()
