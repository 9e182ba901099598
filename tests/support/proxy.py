"""A small HTTP proxy. Whatever host it is asked for, it connects to that port on loopback."""

import asyncio
from contextlib import suppress

from yarl import URL


class Proxy:
    def __init__(self):
        self.heads = []
        """The first request on each connection, up to its body."""
        self.refusal = None
        """What to answer in place of connecting."""
        self._tasks = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *error):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._server.wait_closed()

    def _accept(self, reader, writer):
        self._tasks.append(task := asyncio.create_task(self._serve(reader, writer)))
        task.add_done_callback(lambda _: writer.close())

    async def _serve(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        self.heads.append(head.decode())
        if self.refusal is not None:
            writer.write(self.refusal)
            return
        method, target, _ = head.decode().split(" ", 2)
        port = URL(f"//{target}" if method == "CONNECT" else target).port
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        if method == "CONNECT":
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            to_server.write(head)
        await asyncio.gather(_pipe(reader, to_server), _pipe(from_server, writer))


async def _pipe(reader, writer):
    try:
        with suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
    finally:
        writer.close()
