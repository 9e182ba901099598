"""Signing in to providers that depart from the MCP specification, with the recipes in docs/identity.md."""

import json
import re

import pytest
from mcp.client import oauth as sdk
from yarl import URL

from shared.identity import oauth, oauth_providers

from ..support.authorization import REDIRECT
from ..support.harness import ADMIN, COLLEAGUE, SELLER
from ..support.programs import ROOT
from ..support.scripted import READ, WRITE
from ..support.vendors import CLIENT, TENANT, Atlassian, Google, Microsoft, Salesforce
from .test_oauth import OAUTH, finish, start, status_of

VENDORS = [Microsoft, Salesforce, Atlassian, Google]


def recipe(vendor):
    """The vendor's entry in the docs, with our client and the mock's address in place of the real ones."""
    page = (ROOT / "docs/identity.md").read_text()
    text = re.search(rf"^### {type(vendor).__name__}.*?```json\n(.*?)```", page, re.MULTILINE | re.DOTALL)[1]
    text = re.sub(r"\{\{\w+}}", "{{CLIENT_SECRET}}", text.replace(vendor.public_url, vendor.url))
    return json.loads(text.replace("<client id>", CLIENT))


@pytest.fixture
def set_up(stack, launch, server, monkeypatch):
    async def set_up(kind, **changes):
        vendor = await stack.enter_async_context(kind())
        if vendor.public_url == oauth_providers.GOOGLE:
            monkeypatch.setattr(oauth_providers, "GOOGLE", vendor.url)
        entry = recipe(vendor) | {"Name": "Things", "Url": vendor.protect(server).url} | changes
        return vendor, await launch(entry, **REDIRECT, **vendor.settings)

    return set_up


async def outcome(gateway, tool=READ):
    call = await gateway.call(f"things__{tool}")
    return call["error"]["code"] if call["error"] else call["status"]


async def doctors_check(gateway):
    return (await gateway.get("admin/doctor", ADMIN))["checks"][-1]


@pytest.mark.parametrize("kind", VENDORS)
async def test_with_its_recipe_a_user_signs_in_outlives_two_expiries_and_signs_out(kind, set_up, server, clocks):
    vendor, gateway = await set_up(kind)
    assert (await doctors_check(gateway))["ok"]
    await vendor.connect(gateway, SELLER, user="seller")
    assert await outcome(gateway) == "completed"
    for tool in (WRITE, READ):
        clocks.jump(3601)
        assert await outcome(gateway, tool) == "completed"
    assert [run.grant.user for run in server.runs] == ["seller"] * 3
    assert len({run.headers["Authorization"] for run in server.runs}) == 3
    assert (await gateway.send("DELETE", "connections/things")).status_code == 204
    assert (await status_of(gateway), await outcome(gateway)) == ("needs_sign_in", "sign_in_required")
    assert server.runs[-1].grant.is_revoked == (kind is not Microsoft)


@pytest.mark.parametrize("kind", VENDORS)
async def test_a_grant_that_the_vendor_ends_asks_for_a_new_sign_in(kind, set_up):
    vendor, gateway = await set_up(kind)
    await vendor.connect(gateway, SELLER)
    vendor.issued.revoke_all()
    assert (await outcome(gateway), await status_of(gateway)) == ("sign_in_required", "needs_sign_in")
    await vendor.connect(gateway, SELLER)
    assert await outcome(gateway) == "completed"


@pytest.mark.parametrize("kind", VENDORS)
async def test_a_callback_from_another_issuer_is_refused(kind, set_up):
    vendor, gateway = await set_up(kind)
    for iss in (f"https://example.com/{TENANT}/v2.0", f"{vendor.url}/a/b/v2.0"):
        vendor.iss = iss
        answer = await finish(gateway, await vendor.visit((await start(gateway)).json()["url"], "seller"))
        assert "another authorization server" in answer.json()["detail"]
    assert vendor.token_requests == []


@pytest.mark.parametrize("tenant", ["{tenantid}", TENANT])
async def test_entra_may_name_any_tenant_and_is_sent_no_resource(tenant, set_up):
    vendor, gateway = await set_up(Microsoft, OAuthScopes="api://reports/.default")
    vendor.metadata["issuer"] = f"{vendor.url}/{tenant}/v2.0"
    await vendor.connect(gateway, SELLER)
    assert vendor.asked[0]["scope"] == "api://reports/.default"
    assert "resource" not in {*vendor.asked[0], *vendor.token_requests[0]}


@pytest.mark.parametrize("accepted", [None, "https://example.com"])
@pytest.mark.parametrize("kind", [Salesforce, Atlassian])
async def test_an_issuer_that_differs_is_refused_and_the_error_names_the_field(kind, accepted, set_up):
    vendor, gateway = await set_up(kind, OAuthIssuer=accepted)
    for said in ((await start(gateway)).json()["detail"], (await doctors_check(gateway))["detail"]):
        assert f"set OAuthIssuer to {vendor.url}" in said


def claiming(vendor):
    return {"issuer": vendor.url, "token_endpoint": f"{vendor.url}/token", "revocation_endpoint": None}


async def test_claiming_the_accepted_issuer_wins_neither_the_secret_nor_the_redirect_uri(set_up, stack):
    vendor, gateway = await set_up(Salesforce)
    await vendor.connect(gateway, SELLER)
    other = await stack.enter_async_context(Atlassian())
    vendor.pointer, other.metadata = other.pointer, claiming(vendor)
    assert "first named" in (await start(gateway, COLLEAGUE)).json()["detail"]
    vendor, gateway = await set_up(Atlassian)
    ours = URL((await start(gateway)).json()["url"]).query["redirect_uri"]
    vendor.pointer, other.metadata = other.pointer, claiming(vendor)
    assert URL((await start(gateway)).json()["url"]).query["redirect_uri"] != ours


async def test_the_doctor_gives_the_redirect_uri_to_register(set_up):
    vendor, gateway = await set_up(Salesforce, OAuthClientId=None, OAuthClientSecret=None)
    said = (await doctors_check(gateway))["detail"]
    await gateway.register(recipe(vendor) | {"Name": "Things", "Url": vendor.pointer})
    assert URL((await start(gateway)).json()["url"]).query["redirect_uri"] in said


async def test_a_grant_that_the_sdks_own_steps_stored_is_still_renewed(set_up, monkeypatch, clocks):
    vendor, gateway = await set_up(Atlassian, OAuthIssuer=None)
    vendor.metadata["issuer"] = vendor.iss = vendor.pointer
    with monkeypatch.context() as patch:
        patch.setattr(oauth, "ProviderSteps", lambda *_: sdk.OAuthSteps())
        await vendor.connect(gateway, SELLER)
    clocks.jump(3601)
    assert await outcome(gateway) == "completed"


@pytest.mark.parametrize(
    ("metadata", "advice"),
    [
        ({"code_challenge_methods_supported": None}, "list S256 in code_challenge_methods_supported"),
        ({"code_challenge_methods_supported": ["plain"]}, "list S256 in code_challenge_methods_supported"),
        ({"token_endpoint": None}, "publishes no OAuth metadata"),
        ({"token_endpoint": "nowhere"}, "an address that is not valid"),
        ({"authorization_endpoint": None}, "no page on which to sign in"),
        ({"scopes_supported": 1}, "an answer that is not valid"),
    ],
)
async def test_faulty_metadata_is_told_in_the_gateways_words(metadata, advice, launch, server, authorization):
    authorization.metadata = metadata
    gateway = await launch(authorization.protect(server).entry(**OAUTH), **REDIRECT)
    for said in ((await start(gateway)).json()["detail"], (await doctors_check(gateway))["detail"]):
        assert advice in said
        assert "ServerSettings" not in said


async def test_a_sign_in_that_cannot_be_finished_says_what_to_change(set_up, server):
    vendor, gateway = await set_up(Google)
    callback = await vendor.visit((await start(gateway)).json()["url"], "seller")
    vendor.clients[CLIENT] = "another secret"
    assert "OAuthClientSecret (invalid_client)" in (await finish(gateway, callback)).json()["detail"]
    callback = await vendor.visit((await start(gateway)).json()["url"], "seller")
    await gateway.register(recipe(vendor) | {"Name": "Things", "Url": server.url, "OAuthScopes": "other"})
    assert "entry has changed" in (await finish(gateway, callback)).json()["detail"]


async def test_a_server_that_refuses_every_new_token_soon_asks_for_a_new_sign_in(set_up):
    vendor, gateway = await set_up(Salesforce)
    await vendor.connect(gateway, SELLER)
    assert await outcome(gateway) == "completed"
    vendor.issued.lifetime = 0
    vendor.issued.access.clear()
    errors = [(await gateway.call(f"things__{READ}"))["error"]["message"] for _ in range(4)]
    assert errors == [*["the server answered HTTP 401"] * 3, "the user has to sign in to Things again"]


@pytest.mark.parametrize("endpoint", ["token_endpoint", "revocation_endpoint"])
@pytest.mark.parametrize("kind", [Salesforce, Atlassian])
async def test_metadata_that_claims_the_accepted_issuer_cannot_send_tokens_elsewhere(
    kind, endpoint, set_up, authorization
):
    vendor, gateway = await set_up(kind)
    vendor.metadata[endpoint] = f"{authorization.url}/token"
    assert "on another host" in (await start(gateway)).text


@pytest.mark.parametrize("is_removed", [False, True])
async def test_changing_the_accepted_issuer_moves_no_secret_or_refresh_token(
    is_removed, set_up, authorization, server, clocks
):
    vendor, gateway = await set_up(Salesforce)
    await vendor.connect(gateway, SELLER)
    issuer = server.url if is_removed else authorization.url
    vendor.metadata |= {"issuer": issuer, "token_endpoint": f"{authorization.url}/token", "revocation_endpoint": None}
    changes = {"Name": "Things", "Url": server.url, "OAuthIssuer": None if is_removed else issuer}
    await gateway.register(recipe(vendor) | changes)
    assert "first named" in (await start(gateway, COLLEAGUE)).text
    clocks.jump(3601)
    assert (await outcome(gateway), authorization.token_requests) == ("completed", [])
