"""Audit records on standard output, one JSON object a line."""

import asyncio
import logging
import sys


class AuditOutput(logging.Handler):
    """Flushes once for each pass of the event loop, since a write for each record would be most of its cost."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self._loop = loop
        self._lines: list[str] = []

    def handle(self, record: logging.LogRecord) -> bool:
        if not self._lines:
            self._loop.call_soon(self.flush)
        self._lines.append(record.msg)
        return True

    def flush(self) -> None:
        lines, self._lines = self._lines, []
        if lines:
            sys.stdout.write("\n".join(lines) + "\n")
            sys.stdout.flush()
