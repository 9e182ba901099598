"""A server on whichever major version of the official SDK is installed. Arguments: a port, then options."""

import asyncio
import sys

import uvicorn

port, options = int(sys.argv[1]), sys.argv[2:]
try:
    from mcp.server.mcpserver import Context, MCPServer

    server = MCPServer("sdk", log_level="ERROR")
    transport = {"json_response": "json" in options}
except ImportError:
    from mcp.server.fastmcp import Context, FastMCP

    server = FastMCP("sdk", log_level="ERROR", json_response="json" in options)
    transport = {}

notes = []


@server.tool()
def get_caller(ctx: Context) -> dict[str, str]:
    headers = ctx.request_context.request.headers
    return {"user": headers["x-user-email"], "version": headers["mcp-protocol-version"]}


@server.tool()
async def add_note(text: str, ctx: Context) -> dict[str, int]:
    notes.append(text)
    await ctx.report_progress(1, 2)
    await asyncio.sleep(0.01)
    return {"notes": len(notes)}


if "library" in options:
    from mcp import types

    @server.resource("notes://mine")
    def mine() -> str:
        return "My notes."

    @server.resource("notes://deals/{deal}")
    def deal_notes(deal: str) -> str:
        return f"Notes on {deal}."

    @server.prompt()
    def coach(topic: str) -> str:
        return f"Coach me on {topic}."

    @server.completion()
    async def complete(ref, argument, context):
        return types.Completion(values=[f"{argument.value}ing"])

    @server.tool()
    def get_link() -> types.ResourceLink:
        return types.ResourceLink(type="resource_link", uri="notes://deals/7", name="Deal 7")


app = server.streamable_http_app(**transport)


async def as_before_2026(scope, receive, send):
    """Without the header that names the new era, the SDK answers as it does to a client of the old."""
    headers = [header for header in scope.get("headers", ()) if header[1] != b"2026-07-28"]
    await app(scope | {"headers": headers}, receive, send)


uvicorn.run(as_before_2026 if "legacy" in options else app, host="127.0.0.1", port=port, log_level="error")
