import asyncio
import json
import subprocess
import sys

from ..support import scripted as do
from ..support.processes import clean_environment
from ..support.programs import ROOT
from ..support.scripted import READ, WRITE


async def run_in_worker(server, state, python=sys.executable, folder=ROOT):
    env = {"GATEWAY_LOCAL": "true", "GATEWAY_AUTH": "none", "GATEWAY_STATE_DIR": str(state)}
    env |= {"MCP_SERVER_SOURCE": json.dumps([server.entry()])}
    command = [python, "-P", ROOT / "tests/support/worker.py", READ, WRITE]
    options = {"cwd": folder, "env": clean_environment() | env, "capture_output": True, "text": True, "timeout": 90}
    done = await asyncio.to_thread(subprocess.run, command, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


async def test_microsofts_worker_loads_the_app_and_runs_each_kind_of_trigger(server, tmp_path):
    server.script += [do.succeed, do.status(429)]
    report = await run_in_worker(server, tmp_path)
    assert len(report["tools"]["tools"]) == 4
    assert [(report[name]["status"], report[name]["attempts"]) for name in ("read", "write")] == [
        ("completed", 1),
        ("completed", 2),
    ]
    assert {"refresh_registry", "sweep_calls", "create_call", "orchestrate_call", "attempt_call"} <= set(
        report["invoked"]
    )
    history = "".join(report["history"])
    assert ("timerFired" in history, "private-argument" in history, "seller@" in history) == (True, False, False)
    assert not {"mcp", "mcp_types", "httpx", "typer"} & set(report["modules"])
