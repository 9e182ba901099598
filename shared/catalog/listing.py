"""Asking one server for its tools."""

import asyncio
import time
from dataclasses import dataclass, field, replace
from typing import Any

from ..api.discovery import Omitted
from ..jsontext import Object
from ..registry import Entry
from ..telemetry import log_unexpected
from ..text import one_line
from ..upstream import Cause, Credentials, Fault, Upstreams
from .schemas import definition_fault

KEEP_STALE_SECONDS = 600


@dataclass(frozen=True, slots=True)
class Listing:
    tools: list[Object] = field(default_factory=list)
    omitted: list[Omitted] = field(default_factory=list)
    held: frozenset[str] = frozenset()
    """Tools of a pinned server that are waiting for review."""
    listed_at: float = 0
    """When the server last answered."""
    checked_at: float = 0
    error: str | None = None
    cause: str | None = None
    """The error's `Cause`, if it has one."""

    def failed(self, error: str, cause: Cause | None = None) -> "Listing":
        """A server that stops answering keeps its tools for a while: most outages are short."""
        now = time.time()
        kept = self if now - self.listed_at < KEEP_STALE_SECONDS else Listing()
        return replace(kept, checked_at=now, error=error, cause=cause)


NOT_LISTED = Listing(error="it has not been listed yet")


async def list_server(
    upstreams: Upstreams, entry: Entry, credentials: Credentials, previous: Listing, seconds: float
) -> Listing:
    try:
        async with asyncio.timeout(seconds):
            offered = await upstreams.of(entry).connection.list_tools(credentials)
        tools, omitted = _sift(offered, previous.tools)
    except Fault as fault:
        return previous.failed(fault.failed.message, fault.failed.cause)
    except TimeoutError:
        return previous.failed(f"no answer in {seconds:.0f} s", Cause.UNREACHABLE)
    except Exception as error:  # noqa: BLE001 - whatever one server provokes, the others must still be listed
        log_unexpected(error)
        return previous.failed(f"the gateway failed on its answer, with {type(error).__name__}")
    return Listing(tools, omitted, listed_at=time.time(), checked_at=time.time())


def _sift(offered: list[Any], known_good: list[Object]) -> tuple[list[Object], list[Omitted]]:
    if offered == known_good:
        return known_good, []
    tools: dict[str, Object] = {}
    omitted = []
    for position, definition in enumerate(offered, 1):
        fault = definition_fault(definition)
        if not fault and tools.setdefault(definition["name"], definition) != definition:
            fault = "an earlier tool has the same name"
        if fault:
            name = definition.get("name") if isinstance(definition, dict) else None
            omitted.append(Omitted(one_line(name, 100) if name and isinstance(name, str) else f"#{position}", fault))
    return list(tools.values()), list(dict.fromkeys(omitted))
