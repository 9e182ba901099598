"""The console, in Chromium. With SCREENSHOTS set to a folder, it saves a picture of each step there."""

import json
import os
import re

import httpx
import pytest
from playwright.async_api import async_playwright, expect

from shared.cli.connection import Target
from shared.cli.console.relay import run_relay
from shared.local import demo

from ..support.harness import ADMIN, Api
from ..support.processes import gateway_process, in_thread
from ..support.programs import chromium, need
from ..support.scripted import tool

pytestmark = pytest.mark.xdist_group("demo")

SCRIPT = "<script>document.title = 'broken'</script><img src=x onerror=\"document.title = 'broken'\">"
# Chromium itself may look up nothing but this machine.
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
OFFLINE += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture
async def page():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=need(chromium), args=OFFLINE)
        page = await browser.new_page(viewport={"width": 1180, "height": 760})
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        expect.set_options(timeout=30_000)
        yield page
        await browser.close()
        assert errors == []


async def picture(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        await page.screenshot(path=f"{folder}/{name}.png")


async def press(page, role, name):
    """By keyboard."""
    await page.get_by_role(role, name=re.compile(f"^{name}")).focus()
    await page.keyboard.press("Enter")


async def test_an_operator_tries_a_tool_approves_a_call_and_accepts_a_change(page, scripted, stack, tmp_path):
    notes = await scripted([tool("add_note")], name="Notes")
    entries = [
        *(
            entry | {"Tools": {"create_task": {"Approval": "user"}}} if entry["Name"] == "SFDC" else entry
            for entry in demo.entries()
        )
    ]
    (tmp_path / "mcpservers.json").write_text(json.dumps([*entries, notes.entry(Pinned=True)]))
    process = await in_thread(stack, gateway_process("--demo", cwd=tmp_path))
    await page.goto(process.url)
    await expect(page.get_by_role("row").filter(has_text="Win/Loss Prediction")).to_contain_text("ok")
    await picture(page, "servers")

    await press(page, "link", "Tools")
    await page.get_by_label("Roles").fill("Sales")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("row").filter(has_text="hr__search_directory")).to_contain_text(
        "limited to the roles"
    )
    await press(page, "button", "sfdc__get_account_details")
    await page.keyboard.type("Microsoft\n")
    await expect(page.locator("pre")).to_contain_text('"industry": "Software"')
    await picture(page, "tools")

    await press(page, "button", "sfdc__create_task")
    await page.keyboard.type("Microsoft")
    await page.get_by_label("subject").fill(SCRIPT)
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("It is held.")).to_be_visible()
    await page.emulate_media(color_scheme="dark")
    await page.get_by_role("navigation").get_by_role("link", name="Approvals").press("Enter")
    await expect(page.locator("pre")).to_contain_text("<script>")
    await picture(page, "approvals")
    await press(page, "button", "Approve")
    await expect(page.get_by_text("TASK-1")).to_be_visible()

    await press(page, "link", "Calls")
    await page.get_by_text("1 attempt").press("Enter")
    await expect(page.get_by_role("listitem")).to_contain_text("completed after")
    await picture(page, "calls")

    notes.tools = [tool("add_note", readOnlyHint=True) | {"description": SCRIPT}]
    async with Api(process.url) as api:
        await api.send("POST", "admin/refresh", ADMIN)
    await press(page, "link", "Changed tools")
    await expect(page.locator("ins").first).to_contain_text("<script>")
    await picture(page, "changes")
    await press(page, "button", "Accept")
    await expect(page.get_by_text("No tool is held.")).to_be_visible()
    await page.get_by_role("link", name="Tools", exact=True).press("Enter")
    await expect(page.get_by_role("button", name="notes__add_note")).to_contain_text(SCRIPT)
    assert await page.title() == "Tool gateway"


async def test_the_console_for_a_deployed_gateway_serves_only_its_own_page(page, launch, server, entra, monkeypatch):
    gateway = await launch(server.entry(), **entra.settings)
    monkeypatch.setenv("GATEWAY_TOKEN", entra.user_token(roles=["Gateway.Admin"]))
    async with run_relay(gateway.url, *Target(url=gateway.url).sign_in(), 0) as address, httpx.AsyncClient() as http:
        await page.goto(address)
        await expect(page.get_by_role("row").filter(has_text="Things")).to_contain_text("ok")
        origin, key = address.split("/#key=")
        attempts = [
            {"X-Console-Key": key} | each
            for each in ({}, {"X-Console-Key": ""}, {"Origin": "https://example.com"}, {"Host": "example.com"})
        ]
        assert [(await http.get(f"{origin}/api/v1/me", headers=each)).status_code for each in attempts] == [
            200,
            403,
            403,
            403,
        ]
        assert "frame-ancestors 'none'" in (await http.get(origin)).headers["Content-Security-Policy"]
