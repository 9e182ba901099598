"""What this process keeps for each server: a connection, the slots that limit its calls, and a circuit breaker.

They are made on first use, and closed when they fall idle.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote

from aiohttp.abc import AbstractResolver
from yarl import URL

from ..limits.shares import FairSemaphore
from ..registry import Entry
from ..registry.entry import parse_url
from ..registry.headers import variables_in
from ..registry.variables import MissingVariable, fill_url
from ..settings import MAX_TIMEOUT_SECONDS, Settings
from ..telemetry import audit
from .connection import UpstreamConnection
from .outcomes import INTERRUPTED, MET_BY_EVERYONE, NO_CONNECTION, Cause, Failed, Outcome, Ran, unsent
from .transport import SHORTEST_KEY, Network, Transport

IDLE_SESSION_SECONDS = 300
MAX_IDLE_SESSIONS = 500
TIDY_SECONDS = 30
FAILURES_TO_OPEN = 5
OPEN_SECONDS = 10
BUSY = Failed(Cause.BUSY, "the server has as many calls as it may have at once", Ran.NOT_SENT)

_IDLE_CONNECTION_SECONDS = MAX_TIMEOUT_SECONDS + IDLE_SESSION_SECONDS  # Longer than any attempt that is using it.
_OUTAGES = NO_CONNECTION | INTERRUPTED | {Cause.TIMEOUT}
_NO_CREDENTIALS = {Cause.NO_TOKEN, Cause.NO_CLIENT, Cause.SIGN_IN, Cause.SCOPE_NOT_GRANTED, Cause.MISSING_VARIABLE}
_NO_NEWS = _NO_CREDENTIALS | {Cause.OUTLASTED, Cause.UNANSWERED, Cause.BLOCKED, Cause.CIRCUIT_OPEN}


class Breaker:
    """After a run of failures, this stops the calls to a server for a while, and then lets one try."""

    def __init__(self) -> None:
        self._failures = 0
        self._open_until = 0.0
        self._only_holder: str | None = None
        """Whose credentials have met all of the failures, if one holder's have. The fault may then be theirs."""

    @property
    def is_open(self) -> bool:
        return self._failures >= FAILURES_TO_OPEN and not self._only_holder

    def refusal(self, now: float, *, takes_trial: bool = True) -> Failed | None:
        """Return why a request may not go out now, or None if it may.

        A request that goes out while the breaker is open is its trial, unless it leaves that to a later one.
        """
        if not self.is_open:
            return None
        if now < self._open_until:
            message = f"the server failed {self._failures} times in a row, and is being left alone for a moment"
            return Failed(Cause.CIRCUIT_OPEN, message, Ran.NOT_SENT, retry_after=round(self._open_until - now, 3))
        if takes_trial:
            self._open_until = now + OPEN_SECONDS  # If the trial never reports, another call gets a turn.
        return None

    def report(self, outcome: Outcome, now: float, holder: str | None) -> bool:
        """Count an outcome, and return whether that opened the breaker.

        Any answer shows that the server is up, even a refusal or a tool's error.
        """
        cause = outcome.cause if isinstance(outcome, Failed) else None
        if cause not in _OUTAGES:
            if cause not in _NO_NEWS:
                self._failures = 0
            return False
        if holder and cause not in NO_CONNECTION:
            return False  # Some servers answer a bad key with a 500, and one user's key must not shut out the rest.
        was_open = self.is_open
        is_alone = cause not in MET_BY_EVERYONE and (not self._failures or holder == self._only_holder)
        self._only_holder = holder if is_alone else None
        self._failures += 1
        self._open_until = now + OPEN_SECONDS
        return self.is_open and not was_open


@dataclass(slots=True)
class Upstream:
    """One server's part of the pool. Servers share nothing, so one that hangs takes nothing from the others."""

    connection: UpstreamConnection
    slots: FairSemaphore
    address: str
    """The entry's `Url`, with its variables filled in."""
    breaker: Breaker = field(default_factory=Breaker)
    used_at: float = 0

    async def take_slot(self, owner: str, seconds: float) -> bool:
        """Wait up to `seconds` for one of the server's slots, and return whether one was taken.

        All kinds of request share one queue, in which owners take turns.
        """
        if self.slots.try_acquire(owner):
            return True
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.slots.acquire(owner)
                return True
        return False

    def report(self, server: str, outcome: Outcome, holder: str | None) -> None:
        """Tell the breaker how a request went. Give a `holder` if a failure may be one user's or workspace's alone."""
        if self.breaker.report(outcome, time.monotonic(), holder):
            audit("breaker_open", server=server)


class Upstreams:
    """The pool of all the servers that this process has used lately."""

    def __init__(self, settings: Settings, resolver: AbstractResolver | None = None) -> None:
        self._variables = settings.variables
        self.network = Network(settings, resolver)
        self._upstreams: dict[tuple[object, ...], Upstream] = {}
        self._tidying: asyncio.Task[None] | None = None

    def of(self, entry: Entry) -> Upstream:
        """Return the connection, slots and breaker of this server.

        Raises a `Fault` if the entry cannot be called as it stands.
        """
        key = (entry.id, entry.url, entry.mcp_version, entry.mcp_elicitation, entry.max_concurrency)
        upstream = self._upstreams.get(key)
        if upstream is None:
            connection, slots = self._connect(entry), FairSemaphore(entry.max_concurrency)
            upstream = self._upstreams[key] = Upstream(connection, slots, fill_url(entry.url, self._variables))
            self._tidying = self._tidying or asyncio.create_task(self._keep_tidy())
        upstream.used_at = time.monotonic()
        return upstream

    async def tidy(self, now: float) -> None:
        unused = [key for key, each in self._upstreams.items() if each.used_at < now - _IDLE_CONNECTION_SECONDS]
        closing = [self._upstreams.pop(key).connection.close() for key in unused]
        ending = [
            upstream.connection.end_sessions(now - IDLE_SESSION_SECONDS, MAX_IDLE_SESSIONS)
            for upstream in self._upstreams.values()
        ]
        await asyncio.gather(*closing, *ending)

    async def close(self) -> None:
        if self._tidying:
            self._tidying.cancel()
        await asyncio.gather(*(upstream.connection.close() for upstream in self._upstreams.values()))

    def _connect(self, entry: Entry) -> UpstreamConnection:
        try:
            url = parse_url(fill_url(entry.url, self._variables))
        except (MissingVariable, ValueError) as error:
            raise unsent(Cause.BAD_URL, f"its Url is misconfigured: {error}") from None
        # Keys travel in a query, in a variable, or as a long part of a path, and servers quote addresses in errors.
        secrets = [self._variables[name] for name in variables_in(entry.url)]
        secrets += [URL("/" + quote(value, safe="")).raw_path[1:] for value in secrets]  # As a path spells it.
        secrets += [*url.query.values(), *(pair.partition("=")[2] for pair in url.raw_query_string.split("&"))]
        secrets += [part for part in (*url.parts, *url.raw_parts) if len(part) >= SHORTEST_KEY]
        return UpstreamConnection(Transport(url, self.network, secrets), entry.mcp_version, entry.mcp_elicitation)

    async def _keep_tidy(self) -> None:
        while True:
            await asyncio.sleep(TIDY_SECONDS)
            await self.tidy(time.monotonic())
