"""The pages about servers say what is true now."""

import pytest
from aiohttp import web
from playwright.async_api import expect

from ...support import scripted as do
from ...support.authorization import AuthorizationServer
from ...support.harness import SELLER
from ...support.scripted import READ, WRITE, tool
from .conftest import AS_SELLER, hurry, press, row, status

REDIRECT = {"GATEWAY_OAUTH_REDIRECT_URI": "https://example.com/{issuer_hash}/callback"}


async def test_a_server_that_fails_its_calls_is_unavailable_until_it_answers(page, console, gateway, server):
    await hurry(page)
    await console(gateway)
    server.script.append(do.status(503))
    await gateway.call(WRITE)
    heading = page.get_by_role("heading", name="1 server unavailable")
    await expect(heading).to_be_visible()
    for text in ("HTTP 503", "Since ", "Fix: "):
        await expect(row(page, server.url)).to_contain_text(text)
    await gateway.call(READ)
    await expect(heading).to_have_count(0)


async def test_a_form_that_is_held_again_can_be_accepted_again(page, console, launch, server):
    gateway = await launch(server.entry(Pinned=True))
    await gateway.tools()
    await hurry(page)
    await console(gateway, "changes")
    held = page.locator(".steady:not(.is-gone)")
    for description in ("B", "A", "B", "A"):
        server.tools[0] = tool(READ) | {"description": description}
        await gateway.refresh()
        await held.get_by_role("button", name="Accept").press("Enter")
        await expect(held).to_have_count(0)
        await expect(page.locator("main :focus")).to_contain_text("This form is no longer held.")
        assert f"things__{READ}" in await gateway.tools()


@pytest.mark.parametrize("revokes", [True, False])
async def test_signing_out_says_if_the_provider_did_not_revoke(page, console, launch, server, stack, revokes):
    class Provider(AuthorizationServer):
        async def _handle(self, request):
            fails = request.path == "/revoke" and not revokes
            return web.Response(status=503) if fails else await super()._handle(request)

    provider = await stack.enter_async_context(Provider())
    gateway = await launch(provider.protect(server).entry(UserAuth="oauth"), **REDIRECT)
    await provider.connect(gateway, SELLER)
    await console(gateway, f"sign-ins?{AS_SELLER}")
    await press(page, "button", "Sign out")
    await expect(page.locator(".badge")).to_have_text("needs sign in")
    await expect(status(page)).to_contain_text([] if revokes else ["did not revoke"])
    await expect(status(page)).to_have_count(0 if revokes else 1)


async def test_a_server_that_needs_a_sign_in_links_to_it(page, console, launch, server, authorization):
    gateway = await launch(authorization.protect(server).entry(UserAuth="oauth"), **REDIRECT)
    await console(gateway, f"tools?{AS_SELLER}")
    await expect(page.get_by_role("main")).to_contain_text("needs a sign-in")
    await page.get_by_role("main").get_by_role("link", name="Sign in").click()
    await expect(page.get_by_role("heading", name="Sign-ins of seller@example.com")).to_be_visible()
