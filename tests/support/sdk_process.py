"""Servers on others' protocol code, as processes. The output of those that we wrote counts the runs of their tools."""

import sys

from .processes import Process, free_port
from .programs import ROOT, fastmcp_tasks_python, mcp1_python, need, node, node_modules


class RealServer(Process):
    def entry(self, **fields):
        return {"Name": "Real", "Url": f"{self.url}/mcp", "roles": "*"} | fields

    def count(self, line):
        return self.output.splitlines().count(line)


class SdkServer(RealServer):
    def __init__(self, *options):
        python, port = need(mcp1_python) if "1.x" in options else sys.executable, free_port()
        super().__init__([python, ROOT / "tests/support/sdk_handlers.py", port, *options], port)


class FastMcpTasks(RealServer):
    def __init__(self):
        port = free_port()
        super().__init__([need(fastmcp_tasks_python), ROOT / "tests/support/fastmcp_jobs.py", port], port)


class Everything(RealServer):
    def __init__(self):
        port, command = free_port(), need(lambda: node("mcp-server-everything", "streamableHttp"))
        super().__init__(command, port, {"PORT": str(port), "NODE_OPTIONS": f"--require {command[2]}"})


class TypeScriptAsker(RealServer):
    def __init__(self):
        port, env = free_port(), {"NODE_PATH": str(need(node_modules))}
        super().__init__(["node", ROOT / "tests/support/sdk_asker.cjs", port], port, env)
