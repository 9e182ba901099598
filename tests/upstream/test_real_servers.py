"""Servers whose protocol code is not ours."""

import sys

import pytest

from ..support.harness import COLLEAGUE
from ..support.processes import Process, free_port
from ..support.programs import ROOT, mcp1_python, need
from ..support.sdk_process import Everything


def entry(process):
    return {"Name": "Real", "Url": f"{process.url}/mcp", "roles": "*"}


@pytest.mark.parametrize(
    ("sdk", "options", "version"),
    [
        (2, [], "2026-07-28"),
        (2, ["json"], "2026-07-28"),
        (2, ["legacy"], "2025-11-25"),
        (1, [], "2025-11-25"),
        (1, ["json"], "2025-11-25"),
    ],
)
async def test_the_python_sdks_servers_list_call_and_restart(launch, sdk, options, version):
    python, port = sys.executable if sdk == 2 else need(mcp1_python), free_port()
    with Process([python, ROOT / "tests/support/sdk_server.py", port, *options], port) as server:
        gateway = await launch(entry(server))
        assert list(await gateway.tools()) == ["real__add_note", "real__get_caller"]
        assert (await gateway.call("add_note", {"text": "a"}))["result"]["structuredContent"] == {"notes": 1}
        caller = (await gateway.call("get_caller", who=COLLEAGUE))["result"]["structuredContent"]
        assert caller == {"user": "colleague@example.com", "version": version}
        server.restart()
        call = await gateway.call("add_note", {"text": "b"})
        assert (call["attempts"], call["result"]["structuredContent"]) == (1, {"notes": 1})


async def test_the_typescript_everything_server_lists_calls_and_restarts(launch):
    with Everything() as server:
        gateway = await launch(entry(server))
        listing = await gateway.get("tools")
        assert (len(listing["tools"]) > 10, listing["unavailable"], listing["omitted"]) == (True, [], [])
        image = await gateway.call("get-tiny-image")
        assert "image" in [block["type"] for block in image["result"]["content"]]
        assert "5" in (await gateway.call("get-sum", {"a": 2, "b": 3}, durable=True))["result"]["content"][0]["text"]
        server.restart()
        call = await gateway.call("echo", {"message": "again"}, durable=True)
        assert (call["attempts"], call["result"]["content"][0]["text"]) == (1, "Echo: again")
