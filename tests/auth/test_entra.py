import base64
import json
import time

import jwt
import pytest

from shared.auth import signing_keys

from ..support.entra import CLIENT_ID, TENANT, bearer
from ..support.harness import SELLER, user
from ..support.scripted import READ

OTHER = "99999999-9999-9999-9999-999999999999"


@pytest.fixture
async def gateway(launch, server, entra):
    return await launch(
        server.entry(), server.entry(Name="Pay", roles="HR"), server.entry(Name="Ws", Workspaces="w1"), **entra.settings
    )


async def status(gateway, token, path="tools", who=SELLER):
    return (await gateway.send("GET", path, who | bearer(token))).status_code


@pytest.mark.parametrize("version", [1, 2])
async def test_salescoach_names_the_user_but_cannot_name_an_admin(gateway, server, entra, version):
    token = entra.app_token(version=version)
    await gateway.call(f"ws__{READ}", who=user(region="EMEA", workspace="w1") | bearer(token))
    assert (server.runs[0].headers["X-User-Email"], "Authorization" in server.runs[0].headers) == (
        "seller@example.com",
        False,
    )
    assert await status(gateway, token, "admin/servers", user(roles="Gateway.Admin")) == 403
    assert await status(gateway, token, who={}) == 400


@pytest.mark.parametrize("version", [1, 2])
async def test_a_users_token_cannot_assert_anything_by_header(gateway, server, entra, version):
    token = entra.user_token(version, roles=["Sales", "Gateway.ActAsUser"])
    who = user(roles="HR,Gateway.Admin", region="EMEA", workspace="w1") | bearer(token)
    assert {tool["server"] for tool in (await gateway.tools(who)).values()} == {"things"}
    await gateway.call(READ, who=who)
    assert (server.runs[0].headers["X-User-Email"], "X-User-Region" in server.runs[0].headers) == (
        "own@example.com",
        False,
    )
    assert await status(gateway, token, "admin/servers", who) == 403


async def test_admin_comes_from_the_token_and_does_not_act_as_a_user(gateway, entra):
    for token in (entra.token(roles=["Gateway.Admin"]), entra.user_token(roles=["Gateway.Admin"])):
        assert await status(gateway, token, "admin/servers") == 200
        assert await gateway.tools(SELLER | bearer(token)) == {}


async def test_tokens_that_are_not_ours_are_refused(gateway, server, entra):
    claims = jwt.decode(entra.app_token(), options={"verify_signature": False})
    header, _, signature = entra.app_token().split(".")
    edited = base64.urlsafe_b64encode(json.dumps(claims | {"roles": ["Gateway.Admin"]}).encode()).decode().rstrip("=")
    tokens = {
        "expired": entra.app_token(exp=int(time.time()) - 10),
        "endless": entra.app_token(exp=None),
        "early": entra.app_token(nbf=int(time.time()) + 600),
        "unsigned": jwt.encode(claims, None, "none", {"kid": "first"}),
        "symmetric": jwt.encode(claims, "k" * 32, "HS256", {"kid": "first"}),
        "another key": entra.app_token(key="other", kid="first"),
        "edited": f"{header}.{edited}.{signature}",
        "another audience": entra.app_token(aud=OTHER),
        "another v1 tenant": entra.app_token(version=1, iss=f"https://sts.windows.net/{OTHER}/", tid=OTHER),
        "another v2 tenant": entra.app_token(iss=f"{entra.url}/{OTHER}/v2.0"),
        "another tid": entra.app_token(tid=OTHER),
        "not a token": "a.b.c",
    }
    for name, token in tokens.items():
        assert (await gateway.post_call(READ, who=SELLER | bearer(token))).status_code == 401, name
    assert (await gateway.post_call(READ, who=SELLER | {"X-MS-CLIENT-PRINCIPAL": "e30="})).status_code == 401
    assert server.runs == []


async def test_a_valid_token_of_any_other_kind_is_forbidden(gateway, entra):
    id_token = entra.user_token(scp=None, roles=["Gateway.ActAsUser"])
    for token in (entra.token(), entra.token(roles=["Sales"]), entra.user_token(scp="Other.Gateway.Use"), id_token):
        assert await status(gateway, token) == 403


async def test_a_token_that_was_good_is_refused_once_it_expires(gateway, entra, monkeypatch):
    token = entra.app_token(exp=int(time.time()) - 1)  # Within the allowance for clocks that differ.
    assert await status(gateway, token) == 200
    decode = jwt.decode
    monkeypatch.setattr(jwt, "decode", lambda *arguments, **options: decode(*arguments, **options | {"leeway": 0}))
    assert await status(gateway, token) == 401


async def test_keys_are_cached_and_follow_rotation_and_made_up_ones_cause_no_storm(gateway, entra):
    assert [await status(gateway, entra.app_token(uti=str(n))) for n in range(3)] == [200] * 3
    entra.published = ["second"]
    assert await status(gateway, entra.app_token(key="second")) == 200
    assert [await status(gateway, entra.app_token(kid=f"made up {n}")) for n in range(5)] == [401] * 5
    assert await status(gateway, entra.app_token(uti="withdrawn key")) == 401
    assert entra.key_fetches == 2


async def test_with_no_keys_nothing_gets_in_and_with_old_ones_all_goes_on(gateway, entra, monkeypatch):
    monkeypatch.setattr(signing_keys, "REFETCH_SECONDS", 0)
    monkeypatch.setattr(signing_keys, "LIFETIME_SECONDS", 0)
    for failing, expected in (({"keys"}, 503), (set(), 200), ({"keys"}, 200)):
        entra.failing = failing
        assert await status(gateway, entra.app_token(uti=str(time.time_ns()))) == expected


async def test_a_401_says_where_to_sign_in(gateway, entra):
    challenge = (await gateway.send("GET", "tools", {})).headers["WWW-Authenticate"]
    metadata = (await gateway.http.get(challenge.split('"')[1])).json()
    assert (metadata["resource"], metadata["authorization_servers"], metadata["scopes_supported"]) == (
        f"{gateway.url}/mcp",
        [f"{entra.url}/{TENANT}/v2.0"],
        [f"api://{CLIENT_ID}/Gateway.Use"],
    )
