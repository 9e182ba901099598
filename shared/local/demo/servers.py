"""The four servers on one loopback port, each at a path of its own."""

import os
import socket
import sys
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount

from . import PORT, hr, o365, sfdc, winloss

_SERVERS = {"sfdc": sfdc.server, "hr": hr.server, "o365": o365.server, "winloss": winloss.server}


def serve(listener: socket.socket, announce: Callable[[str], object], state_dir: Path | None) -> None:
    if state_dir:
        sfdc.keep_in(state_dir)
    os.environ["no_proxy"] = "127.0.0.1,localhost"  # PyJWT would ask a company's proxy for a local gateway's keys.

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for server in _SERVERS.values():
                await stack.enter_async_context(server.session_manager.run())
            announce(_url(listener))
            yield

    mounts = [Mount(f"/{path}", server.streamable_http_app()) for path, server in _SERVERS.items()]
    config = uvicorn.Config(Starlette(routes=mounts, lifespan=lifespan), log_level="warning", timeout_keep_alive=120)
    uvicorn.Server(config).run([listener])


def listen(port: int) -> socket.socket:
    listener = socket.create_server(("127.0.0.1", port))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def trust(gateway_url: str, listener: socket.socket) -> None:
    """Have the HR server take the identities that this gateway signs."""
    hr.trust(gateway_url, own_url=f"{_url(listener)}/hr/mcp")


def _url(listener: socket.socket) -> str:
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


def _follow_parent(listener: socket.socket) -> None:
    for line in sys.stdin:
        trust(line.strip(), listener)
    os._exit(0)


if __name__ == "__main__":
    try:
        any_listener = listen(PORT)
    except OSError:
        any_listener = listen(0)
    threading.Thread(target=_follow_parent, args=[any_listener], daemon=True).start()
    serve(any_listener, lambda url: print(url, flush=True), Path(sys.argv[1]) if sys.argv[1:] else None)
