"""The released Python client, driven from another process. The release's own Python runs this file.

    python -I release.py URL Client|AsyncClient

Each line of input is `[method, arguments, options]`. Each line of output has what the method `returned` or `raised`,
and the `progress` that it reported.
"""

import asyncio
import dataclasses
import inspect
import json
import sys
from contextlib import AsyncExitStack

from tool_gateway import client as released


async def perform(client, method, arguments, options):
    progress = []
    if options.pop("on_progress", False):
        options["on_progress"] = progress.append
    try:
        value = getattr(client, method)(*arguments, **options)
        return {"returned": await value if inspect.isawaitable(value) else value, "progress": progress}
    except released.GatewayError as error:
        return {"raised": type(error).__name__, "message": str(error), **vars(error)}


async def main(url, kind):
    async with AsyncExitStack() as stack:
        client = getattr(released, kind)(url, patience=5)
        client = stack.enter_context(client) if kind == "Client" else await stack.enter_async_context(client)
        seller = client.for_user("seller@example.com", roles=["Sales"], region="Zürich", workspace="w1")
        while line := await asyncio.to_thread(sys.stdin.readline):
            print(json.dumps(await perform(seller, *json.loads(line)), default=dataclasses.asdict), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
