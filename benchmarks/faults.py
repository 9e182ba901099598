"""The gateway and FastMCP through the same faults, both called over MCP. Each fault gets a new process."""

import asyncio
import json
from contextlib import AsyncExitStack

from tests.support import scripted as do
from tests.support.processes import gateway_process, in_thread

from .load import client, fastmcp_for, mcp_request, table

TIMEOUT_SECONDS = 15
TOOLS = [do.tool(do.READ), do.tool(do.WRITE)]


class Trial:
    def __init__(self, http, url, separator, server, other):
        self.http, self.url, self.separator, self.server, self.other = http, url, separator, server, other

    async def ask(self, method, user="a@example.com", headers=None, **params):
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                return json.loads(await mcp_request(self.http, self.url, user, method, headers, **params))
        except TimeoutError:
            return {"error": {"message": f"no answer in {TIMEOUT_SECONDS} s"}}

    async def call(self, tool, **options):
        answer = await self.ask("tools/call", name=f"things{self.separator}{tool}", arguments={}, **options)
        if "result" in answer and not answer["result"].get("isError"):
            return "succeeds"
        said = answer["error"]["message"] if "error" in answer else answer["result"]["content"][0]["text"]
        return (
            "fails, and says that it may have run"
            if "may have run" in said
            else f'fails: "{said.rpartition("': ")[2][:60]}"'
        )


async def restart(trial):
    await trial.server.stop()
    await trial.server.start()
    return f"The next call {await trial.call(do.READ)}; the one after {await trial.call(do.READ)}"


async def one_500(trial):
    trial.server.script.append(do.status(500))
    return f"It {await trial.call(do.READ)}"


async def one_429(trial):
    trial.server.script.append(do.status(429, Retry_After="1"))
    return f"It {await trial.call(do.WRITE)}"


async def hang(trial):
    trial.other.on["*"] = do.hang
    await asyncio.sleep(6)  # Past the time for which a client may keep that server's list.
    answer = await trial.ask("tools/list")
    return f"Listing {'succeeds' if 'result' in answer else f'fails: {answer["error"]["message"]}'}"


async def cut_after_write(trial):
    trial.server.script.append(do.run_and_drop)
    first, second = [await trial.call(do.WRITE, headers={"Idempotency-Key": "k"}) for _ in range(2)]
    runs = sum(run.params["name"] == do.WRITE for run in trial.server.runs)
    return f"It {first}. A resend with the same key {second}. Runs: {runs}"


async def two_users(trial):
    trial.server.runs.clear()
    await asyncio.gather(*(trial.call(do.READ, user=user) for user in ("a@example.com", "b@example.com")))
    sessions, named = (
        {run.headers.get(name) for run in trial.server.runs} - {None} for name in ("Mcp-Session-Id", "X-User-Email")
    )
    return f"Sessions: {len(sessions)}. Users named to the server: {len(named)}"


FAULTS = {
    "The server restarts": restart,
    "A 500 to a read": one_500,
    "A 429 to a write": one_429,
    "Another server hangs": hang,
    "The connection is cut after a write": cut_after_write,
    "Two users on one stateful server": two_users,
}
CONTENDERS = {
    "Gateway": (
        lambda entries: gateway_process(env={"MCP_SERVERS": json.dumps(entries), "MCP_REFRESH_SECONDS": "2"}),
        "__",
    ),
    "FastMCP": (fastmcp_for, "_"),
}


async def meet(fault, make, separator):
    async with AsyncExitStack() as stack:
        servers = [await do.Scripted(TOOLS, legacy=True, name=name).start() for name in ("Things", "Other")]
        for server in servers:
            stack.push_async_callback(server.stop)
        process = await in_thread(stack, make([server.entry() for server in servers]))
        trial = Trial(await stack.enter_async_context(client()), process.url, separator, *servers)
        assert await trial.call(do.READ) == "succeeds"
        return await fault(trial)


async def run():
    table(
        ["", *CONTENDERS],
        [[name, *[await meet(fault, *each) for each in CONTENDERS.values()]] for name, fault in FAULTS.items()],
    )
