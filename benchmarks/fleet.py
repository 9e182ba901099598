"""Many MCP servers on one port, as cheap as they can be, so that what is measured is the gateway in front of them.

Arguments: the port, the number of tools on each server, and optionally the issuer that the `oauth` servers name. Every
tool echoes its arguments, server and user. A server whose name starts with a key of `PROOFS` wants that header.
"""

import asyncio
import json
import sys

from aiohttp import web

PROOFS = {"obo": "Authorization", "oauth": "Authorization", "signed": "X-Gateway-Identity"}

_METADATA = "/.well-known/oauth-protected-resource"
_SUBJECTS = ("account", "contact", "invoice", "meeting", "forecast", "territory", "quote", "ticket", "campaign", "lead")
_SCHEMA = {
    "type": "object",
    "properties": {
        "n": {"type": "integer", "description": "The record's number."},
        "name": {"type": "string", "description": "Its name.", "maxLength": 200},
        "seconds": {"type": "number", "description": "How long to take.", "minimum": 0},
    },
    "required": ["n"],
    "additionalProperties": False,
}


def tool_name(number):
    return f"get_{_SUBJECTS[number % len(_SUBJECTS)]}_{number}"


def entries(url, servers):
    return [{"Name": f"s{number}", "Url": f"{url}/s{number}", "roles": "Sales"} for number in range(servers)]


def definition(number):
    subject = _SUBJECTS[number % len(_SUBJECTS)]
    description = (
        f"Look up one {subject} by its number or name, with its owner, its history and the records linked to it."
    )
    return {
        "name": tool_name(number),
        "description": description,
        "inputSchema": _SCHEMA,
        "annotations": {"readOnlyHint": True},
    }


async def serve(port, tools, issuer=None):
    cacheable = {"resultType": "complete", "ttlMs": 60_000, "cacheScope": "public"}
    fixed = {
        "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}} | cacheable,
        "tools/list": {"tools": [definition(number) for number in range(tools)]} | cacheable,
    }

    async def handle(request):
        if issuer and request.path.startswith(_METADATA):
            resource = f"http://127.0.0.1:{port}{request.path.removeprefix(_METADATA)}"
            return web.json_response({"resource": resource, "authorization_servers": [issuer]})
        if issuer and (proof := PROOFS.get(request.path[1:].partition("_")[0])) and proof not in request.headers:
            return web.Response(status=401, headers={"WWW-Authenticate": 'Bearer scope="read"'})
        message = json.loads(await request.content.read() or "{}")
        if "id" not in message:
            return web.Response(status=202 if message else 405)
        if message["method"] == "tools/call":
            arguments = message["params"]["arguments"]
            if "seconds" in arguments:
                await asyncio.sleep(arguments["seconds"])
            said = {"n": arguments["n"], "server": request.path[1:], "user": request.headers.get("X-User-Email")}
            content = [{"type": "text", "text": json.dumps(said)}]
            answer = {"result": {"resultType": "complete", "content": content, "structuredContent": said}}
        elif message["method"] in fixed:
            answer = {"result": fixed[message["method"]]}
        else:
            answer = {"error": {"code": -32601, "message": "Method not found"}}
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], **answer})

    runner = web.ServerRunner(web.Server(handle, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=1024).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:]))
