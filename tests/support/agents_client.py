"""An agent on the OpenAI Agents SDK, whose scripted model calls one tool. Arguments: the address, then the tool.

It prints the tool's output as the model was given it.
"""

import asyncio
import json
import sys

from agents import Agent, Runner, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp
from agents.testing import ScriptedModel, assistant_message, function_call


async def main(url, name):
    set_tracing_disabled(True)
    model = ScriptedModel([[function_call(name, {"a": 1}, call_id="c")], [assistant_message("Done.")]])
    async with MCPServerStreamableHttp({"url": url}, client_session_timeout_seconds=5, max_retry_attempts=2) as server:
        await Runner.run(Agent("Seller", model=model, mcp_servers=[server]), "Do it.")
    print(json.dumps(model.last_call.input[-1]["output"]))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
