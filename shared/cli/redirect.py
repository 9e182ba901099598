"""The loopback page to which a browser comes back from a sign-in (RFC 8252)."""

import asyncio
import hmac
import re
import socket
from collections.abc import Callable

from aiohttp import web

from ..client import Connection, GatewayError

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def redirect_uri(listener: socket.socket) -> str:
    """The loopback address for the callback. The gateway fills in its braces."""
    return f"{_origin(listener)}/{{issuer_hash}}/callback"


async def take_callback(
    listener: socket.socket, state: str, finish: Callable[[str], Connection], seconds: float
) -> Connection:
    """Give `finish` the first callback with this `state`, and tell the browser how that went.

    Any page can send the browser to this port, so no other request ends the wait. Raises `TimeoutError`.
    """
    origin = _origin(listener)
    arrived: asyncio.Future[asyncio.Task[Connection]] = asyncio.Future()

    async def handle(request: web.BaseRequest) -> web.Response:
        is_callback = request.method == "GET" and re.fullmatch(r"/[^/]+/callback", request.path)
        given = request.query.get("state", "").encode(errors="replace")
        if arrived.cancelled() or not (is_callback and hmac.compare_digest(given, state.encode())):
            return _page(404, "This is not the sign-in that tool-gateway is waiting for.")
        if not arrived.done():
            arrived.set_result(asyncio.create_task(asyncio.to_thread(finish, origin + request.raw_path)))
        try:
            connection = await asyncio.shield(arrived.result())
        except GatewayError:
            return _page(400, "The sign-in did not finish. The terminal says why.")
        return _page(200, f"Connected to {connection.server}. You can close this tab.")

    runner = web.ServerRunner(web.Server(handle, access_log=None), shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        finishing = await asyncio.wait_for(arrived, seconds)
        return await finishing
    finally:
        await runner.cleanup()


def _origin(listener: socket.socket) -> str:
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


def _page(status: int, text: str) -> web.Response:
    return web.Response(status=status, text=text, headers=_HEADERS)
