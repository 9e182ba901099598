"""A request that runs no tool, sent under the limits of a call: quotas, slots, the breaker and the timeout."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from opentelemetry.trace import SpanKind

from ..api.limits import MAX_STREAM_BYTES
from ..auth import Caller
from ..catalog.health import Health
from ..errors import Problem
from ..identity import Keyring
from ..jsontext import Object
from ..limits.quotas import Quotas
from ..limits.shares import QUEUE_SECONDS
from ..registry import Entry
from ..settings import Settings
from ..telemetry import Span, audit
from ..upstream import (
    BUSY,
    NO_CONNECTION,
    RENEWABLE,
    TOKEN_REFUSED,
    Cause,
    Completed,
    Credentials,
    Failed,
    Fault,
    Ran,
    Upstream,
    UpstreamConnection,
    Upstreams,
    in_doubt,
)
from ..upstream.outcomes import MET_BY_EVERYONE


@dataclass(slots=True)
class Channel:
    """One user's way to one server. Its requests share one allowance of bytes."""

    connection: UpstreamConnection
    credentials: Credentials
    room: int = MAX_STREAM_BYTES

    async def request(self, method: str, params: Object) -> Object:
        """Send a request, and return its result.

        It only reads, so it is sent again after a lost session, token or connection: once for each.
        """
        met: set[Cause] = set()
        while True:
            try:
                result, self.room = await self.connection.read(self.credentials, method, params, self.room)
            except Fault as fault:
                cause = fault.failed.cause
                if cause in met or cause not in (*RENEWABLE, Cause.CUT):
                    raise
                met.add(cause)
                if cause in TOKEN_REFUSED:
                    self.credentials.renew(fault.failed)
                continue
            if result.get("resultType") not in (None, "complete"):
                raise in_doubt(Cause.INPUT_REQUIRED, "it asks for input, which is not relayed for resources or prompts")
            return result


type Work[T] = Callable[[Channel], Awaitable[T]]


class Sender:
    def __init__(
        self, settings: Settings, upstreams: Upstreams, keyring: Keyring, quotas: Quotas, health: Health
    ) -> None:
        self._settings = settings
        self._upstreams = upstreams
        self._keyring = keyring
        self._quotas = quotas
        self._health = health

    async def send[T](self, caller: Caller, entry: Entry, method: str, work: Work[T], wait: float) -> T:
        """Do `work` as the caller, within `wait` seconds, and audit it. Raises a `Fault`, or a quota's `Problem`."""
        started_at, outcome = time.monotonic(), "interrupted"
        attributes: dict[str, str | int] = {"mcp.method.name": method, "gateway.server": entry.id}
        try:
            credentials = await self._keyring.credentials(entry, caller)
            upstream = self._upstreams.of(entry)
            await self._quotas.take(entry, caller.owner)
            if not await upstream.take_slot(caller.owner, QUEUE_SECONDS):
                raise Fault(BUSY)
            try:
                with Span(method, SpanKind.CLIENT, caller.traceparent, attributes) as span:
                    credentials.tracing["traceparent"] = span.traceparent
                    result = await self._guarded(entry, upstream, credentials, work, wait)
            finally:
                upstream.slots.release(caller.owner)
            outcome = "completed"
            return result
        except (Fault, Problem) as error:
            outcome = error.failed.cause if isinstance(error, Fault) else error.code
            raise
        finally:
            duration_ms = round((time.monotonic() - started_at) * 1000)
            audit("relay", **caller.facts(), server=entry.id, method=method, outcome=outcome, duration_ms=duration_ms)

    async def _guarded[T](
        self, entry: Entry, upstream: Upstream, credentials: Credentials, work: Work[T], wait: float
    ) -> T:
        """Do `work` under the timeout, and the breaker that the server's tools share.

        No schema checks a URI, so any user can find one that makes a server fail or hang. That must not shut out the
        rest: only a failure to connect counts, for its health too, and an open breaker's trial is left for a call.
        """
        if refusal := upstream.breaker.refusal(time.monotonic(), takes_trial=False):
            raise Fault(refusal)
        timeout = entry.timeout_seconds or self._settings.timeout_seconds
        try:
            async with asyncio.timeout(seconds := min(timeout, wait)):
                result = await work(Channel(upstream.connection, credentials))
        except TimeoutError:
            cause = Cause.OUTLASTED if wait < timeout else Cause.TIMEOUT
            failed = Failed(cause, f"no answer in {seconds:.4g} s", Ran.MAYBE)
        except Fault as fault:
            failed = fault.failed
        else:
            upstream.report(entry.id, Completed({}, is_error=False), credentials.holder)
            self._health.note_reached(entry)
            return result
        if failed.cause in NO_CONNECTION:
            upstream.report(entry.id, failed, credentials.holder)
        if failed.cause in MET_BY_EVERYONE:
            self._health.note(entry, failed, call_id="", user=None)
        raise Fault(failed)
