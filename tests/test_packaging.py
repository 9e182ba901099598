"""Each way of installing works in a clean environment, outside the checkout."""

import asyncio
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from .functions.test_worker import run_in_worker
from .support.harness import Api
from .support.processes import Process, in_thread
from .support.programs import ROOT, need, run

pytestmark = [pytest.mark.xdist_group("packaging"), pytest.mark.timeout(400)]

UV = Path(sys.executable).with_name("uv")


def git(folder, *arguments):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.check_output(command, cwd=folder, text=True)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the working tree as it is now."""
    folder = tmp_path_factory.mktemp("source")
    for name in git(ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for command in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--no-gpg-sign", "--message", "All"]):
        git(folder, *command)
    return folder


def environment(folder, *requirements):
    """uv fills it, in a tenth of pip's time."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    need(lambda: run(UV, "pip", "install", "--python", folder / "bin/python", *requirements))
    return folder / "bin"


@pytest.mark.parametrize("way", ["wheel", "git"])
async def test_an_installed_gateway_serves_the_demo(source, tmp_path, stack, way):
    def install():
        programs = environment(
            tmp_path / "env", "--constraint", source / "requirements.txt", "--requirement", source / "pyproject.toml"
        )
        pip = [sys.executable, "-m", "pip"]
        if way == "wheel":
            run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        run(*pip, "--python", programs / "python", "install", next(tmp_path.glob("*.whl"), f"git+file://{source}"))
        return programs

    command = [await asyncio.to_thread(install) / "tool-gateway", "serve", "--demo", "--port", "0"]
    process = await in_thread(stack, Process(command, r"Tool gateway ready: (.+)\n", {"PYTHONPATH": ""}))
    async with Api(process.url) as api:
        calls = [
            await api.call("get_account_details", {"name": "Microsoft"}),
            await api.call("create_task", {"account": "Microsoft", "subject": "Call"}),
        ]
        assert [(call["status"], call["durable"]) for call in calls] == [("completed", False), ("completed", True)]
        assert (await api.http.get("/console.js")).status_code == 200


async def test_the_azure_package_loads_in_microsofts_worker(source, tmp_path, server):
    git(source, "clone", "--quiet", ".", package := tmp_path / "package")
    shutil.rmtree(package / ".git")
    for name in git(source, "ls-files", "--cached", "--ignored", "--exclude-from=.funcignore").splitlines():
        (package / name).unlink()
    kept = {path.relative_to(package).parts[0] for path in package.rglob("*") if path.is_file()}
    assert kept == {"function_app.py", "host.json", "requirements.txt", "shared"}
    worker = "azure-functions-runtime==1.3.0"
    programs = await asyncio.to_thread(
        environment, tmp_path / "env", "--requirement", package / "requirements.txt", worker
    )
    report = await run_in_worker(server, tmp_path / "state", programs / "python", package)
    assert [report[name]["status"] for name in ("read", "write")] == ["completed"] * 2
