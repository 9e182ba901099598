"""The server of `sdk_handlers.py`, as a process whose output counts the runs of its tools."""

import sys

from .processes import Process, free_port
from .programs import ROOT, mcp1_python, need


class SdkServer(Process):
    def __init__(self, *options):
        python, port = need(mcp1_python) if "1.x" in options else sys.executable, free_port()
        super().__init__([python, ROOT / "tests/support/sdk_handlers.py", port, *options], port)

    def entry(self):
        return {"Name": "Real", "Url": f"{self.url}/mcp", "roles": "*"}

    def count(self, line):
        return self.output.splitlines().count(line)
