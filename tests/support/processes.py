"""Programs as separate processes, on loopback, ended by their own ids."""

import asyncio
import os
import random
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

from .programs import QUIET, ROOT, node

_SETTINGS = ("GATEWAY_", "MCP_", "COSMOS_", "AZURE", "IDENTITY_", "MSI_")


def _own_ports():
    """Each test worker has its own ports, below those that the system hands out, so that nothing else can take one."""
    first = 10_000 + 2_000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % 10)
    return cycle(random.sample(range(first, first + 2_000), 2_000))


_PORTS = _own_ports()


def free_port():
    for port in islice(_PORTS, 2_000):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("No port is free.")


def clean_environment():
    """The machine's, less any setting that a developer has exported.

    Python may cache its bytecode. Otherwise each process would spend seconds on compiling the same libraries.
    """
    kept = {name: value for name, value in os.environ.items() if not name.upper().startswith(_SETTINGS)}
    return kept | QUIET | {"PYTHONDONTWRITEBYTECODE": ""}


class Process:
    def __init__(self, command, ready, env=None, cwd=None):
        """`ready` is a pattern that its output shows once it is up, or a port that it then listens on."""
        self._command, self._ready, self._cwd = [str(part) for part in command], ready, cwd
        self._env = clean_environment() | {"PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": "1"} | (env or {})
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name) / "output"
        self.popen = self.match = None

    def __enter__(self):
        try:
            return self.start().wait_until_ready()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *error):
        self.kill()
        self._folder.cleanup()

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    @property
    def url(self):
        return f"http://127.0.0.1:{self._ready}" if isinstance(self._ready, int) else self.match[1]

    def start(self):
        self.started_at = time.perf_counter()
        self._earlier = len(self.output) if self._log.exists() else 0
        with self._log.open("ab") as log:
            self.popen = subprocess.Popen(
                self._command,
                env=self._env,
                cwd=self._cwd or self._folder.name,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self

    def wait_until_ready(self):
        deadline = time.monotonic() + 60
        while not self._is_ready():
            assert self.popen.poll() is None, f"it exited:\n{self.output}"
            assert time.monotonic() < deadline, f"it did not start:\n{self.output}"
            time.sleep(0.01)
        return self

    def kill(self):
        if self.popen:
            self.popen.kill()
            self.popen.wait()

    def restart(self):
        self.kill()
        return self.start().wait_until_ready()

    def _is_ready(self):
        if isinstance(self._ready, int):
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self._ready)) == 0
        self.match = re.search(self._ready, self.output[self._earlier :])
        return self.match


def gateway_process(*arguments, env=None, cwd=None, port=0):
    command = [sys.executable, "-m", "shared", "serve", "--port", port, *arguments]
    return Process(command, r"Tool gateway ready: (.+)\n", env, cwd)


class Azurite(Process):
    """With `accounts` of its own, so that each test can have an empty one."""

    _KEY = "dGVzdHM="

    def __init__(self, accounts=100, location=None):
        """It keeps its data in memory, or in the folder `location`."""
        port = free_port()
        self._accounts = [f"account{number}" for number in range(accounts)]
        persistence = ["--location", location] if location else ["--inMemoryPersistence"]
        options = [*persistence, "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
        env = {"AZURITE_ACCOUNTS": ";".join(f"{account}:{self._KEY}" for account in self._accounts)}
        super().__init__(node("azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", port, *options), port, env)

    def new_account(self):
        """A connection string."""
        account = self._accounts.pop()
        return f"AccountName={account};AccountKey={self._KEY};BlobEndpoint={self.url}/{account}"


async def in_thread(stack, process):
    """Start it while this loop goes on serving the scripted servers that it calls."""
    stack.push(process)
    return await asyncio.to_thread(lambda: process.start().wait_until_ready())
