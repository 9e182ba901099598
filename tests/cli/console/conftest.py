import re
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

from shared.cli.console.relay import run_relay

from ...support.programs import chromium, need

# Chromium itself may look up nothing but this machine.
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
SCRIPT = '<script>window.broken = 1</script><img src=x onerror="window.broken = 1">'
AS_SELLER = "as=seller@example.com&roles=Sales"


@pytest.fixture
async def page():
    """Every test also shows that no script failed, and that none came from a server's or a user's text."""
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=need(chromium), args=OFFLINE)
        page = await browser.new_page(viewport={"width": 1180, "height": 760})
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        expect.set_options(timeout=30_000)
        yield page
        is_broken = await page.evaluate("window.broken")
        await browser.close()
        assert errors == []
        assert not is_broken


@pytest.fixture
def console(page, stack):
    """Open the console of a gateway at a page. Returns a function that opens another."""

    async def start(gateway, at="overview"):
        address = await stack.enter_async_context(run_relay(gateway.url, None, None, 0))
        await page.goto(address)
        await page.wait_for_url("**/#overview")

        async def visit(at):
            await page.goto(f"{address.partition('#')[0]}#{at}")

        await visit(at)
        return visit

    return start


async def hurry(page):
    """Make the pages that are opened from now on wait a tenth as long between their polls."""
    await page.add_init_script(
        "{ const wait = setTimeout; window.setTimeout = (then, delay, ...rest) => wait(then, delay / 10, ...rest); }"
    )


async def press(page, role, name):
    """By keyboard."""
    await page.get_by_role(role, name=re.compile(f"^{name}")).first.focus()
    await page.keyboard.press("Enter")


async def run_in_editor(page, code):
    await page.get_by_role("textbox", name="Code").fill(code)
    await page.keyboard.press("Control+Enter")


async def as_unchanged(route):
    await (route.fulfill(status=304) if route.request.method == "GET" else route.continue_())


@asynccontextmanager
async def unaware(page):
    """Keep the page from reading what waits, so that what is changed meanwhile comes as a surprise to it."""
    await page.route("**/api/v1/approvals", as_unchanged)
    async with page.expect_response(lambda response: response.status == 304 and "etag" not in response.headers):
        pass
    yield
    await page.unroute("**/api/v1/approvals")


def row(page, text):
    return page.get_by_role("row").filter(has_text=text)


def status(page):
    return page.locator("[role=status]:not(:empty)")
