"""A FastMCP server whose tools run as tasks. Argument: a port. Each start of a tool prints a line."""

import asyncio
import sys
from pathlib import Path

from fastmcp import Context, FastMCP
from fastmcp.dependencies import Progress
from fastmcp.utilities.tasks import TaskConfig
from fastmcp_tasks import TasksExtension
from mcp import types

server = FastMCP("jobs")
server.add_extension(TasksExtension())


@server.tool(task=TaskConfig(mode="required"))
async def create_report(note: str, until: str, progress: Progress = Progress()) -> str:  # noqa: B008
    """It ends once the file `until` exists."""
    print(f"ran {note}")
    await progress.set_message("Counting marked-beans")
    while not await asyncio.to_thread(Path(until).exists):  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    return "reported"


@server.tool(task=True)
async def get_total() -> int:
    return 3


@server.tool(task=True)
async def create_nothing() -> str:
    raise ValueError("There is no such account.")


@server.tool(task=TaskConfig(mode="required"))
async def book_slot(note: str, ctx: Context) -> str | types.InputRequiredResult:
    print(f"ran {note}")
    if ctx.input_responses:
        return f"booked {ctx.input_responses['which'].content['slot']}"
    schema = {"type": "object", "properties": {"slot": {"type": "string"}}}
    form = types.ElicitRequestFormParams(message="Which slot?", requested_schema=schema)
    return types.InputRequiredResult(input_requests={"which": types.ElicitRequest(params=form)})


server.run("http", host="127.0.0.1", port=int(sys.argv[1]), show_banner=False, log_level="error")
