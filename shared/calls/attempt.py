"""One attempt at a call, inline or in an activity: a deadline, the breaker, and the resends that the policy allows."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

from opentelemetry.trace import SpanKind

from ..api.calls import Progress
from ..catalog import Tool
from ..catalog.schemas import definition_fault
from ..jsontext import Object
from ..telemetry import audit
from ..tracing import Span
from ..upstream import Connection, Fault, Hooks, Kind, Sender
from ..upstream.pool import Upstream
from .policy import Resend, decide
from .record import Record


class Attempt:
    def __init__(
        self,
        call: Record,
        tool: Tool,
        sender: Sender,
        claim: Callable[[], Awaitable[None]] | None = None,
        on_progress: Callable[[Progress], None] | None = None,
    ) -> None:
        self._call = call
        self._tool = tool
        self._sender = sender
        self._claim = claim
        self._on_progress = on_progress
        self._in_flight = False

    async def run(self, upstream: Upstream, wait: float | None = None) -> Object | Fault:
        """The server's result, or the fault. `wait` is how long the caller of an inline attempt can stay."""
        call, sender = self._call, self._sender
        attributes: dict[str, str | int] = {
            "mcp.method.name": "tools/call",
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.own_name,
            "gen_ai.tool.call.id": call.id,
            "gateway.server": call.server,
            "gateway.attempt": len(call.attempts) + 1,
        }
        with Span(f"tools/call {call.own_name}", SpanKind.CLIENT, call.caller.traceparent, attributes) as span:
            if span.traceparent != call.caller.traceparent:
                self._sender = replace(sender, tracing={**sender.tracing, "traceparent": span.traceparent})
            outcome = await self._run(upstream, wait)
            if isinstance(outcome, Fault) or outcome.get("isError"):
                span.fail(outcome.kind.value if isinstance(outcome, Fault) else "tool_error")
            return outcome

    async def _run(self, upstream: Upstream, wait: float | None) -> Object | Fault:
        started = time.monotonic()
        outlasts = wait is not None and wait < self._tool.timeout
        seconds = wait if wait is not None and outlasts else self._tool.timeout
        outcome: Object | Fault
        try:
            upstream.breaker.admit(started)
        except Fault as fault:
            return fault
        try:
            async with asyncio.timeout(seconds):
                outcome = await self._send(upstream.connection)
        except Fault as fault:
            outcome = fault
        except TimeoutError:
            kind = Kind.OUTLASTED if outlasts else Kind.TIMEOUT if self._in_flight else Kind.UNREACHABLE
            outcome = Fault(kind, f"no answer in {seconds:.4g} s", may_have_run=self._in_flight, sent=self._in_flight)
        failure = outcome if isinstance(outcome, Fault) else None
        if upstream.breaker.report(failure, time.monotonic(), own_credentials=self._sender.has_own_credentials):
            audit("breaker_open", server=self._call.server)
        return outcome

    async def _send(self, connection: Connection) -> Object:
        tool, call = self._tool, self._call
        hooks = Hooks(self._before_send, self._on_progress)
        schema = tool.mirrored_schema
        met: set[Kind] = set()
        while True:
            try:
                # A write takes a new connection: on a kept one that had just died, its outcome would be unknown.
                return await connection.call_tool(
                    self._sender, tool.own_name, schema, call.arguments, hooks, fresh=not call.repeatable
                )
            except Fault as fault:
                self._in_flight = False
                step = decide(
                    fault, repeatable=call.repeatable, attempts_left=0, attempt=1, may_resend=fault.kind not in met
                )
                if not isinstance(step, Resend):
                    raise
                met.add(fault.kind)
                connection.renew(fault)
                if fault.kind is Kind.SCHEMA_CHANGED:
                    schema = await self._current_schema(connection)
                await asyncio.sleep(step.after)

    async def _before_send(self) -> None:
        if self._claim:
            await self._claim()
        self._in_flight = True

    async def _current_schema(self, connection: Connection) -> Object | None:
        try:
            offered = await connection.list_tools(self._sender)
        except Fault as fault:
            raise replace(fault, may_have_run=False, sent=False) from None
        named = (each for each in offered if isinstance(each, dict) and each.get("name") == self._tool.own_name)
        return next((each["inputSchema"] for each in named if not definition_fault(each)), None)


def audit_attempt(call: Record, number: int, outcome: Object | Fault, seconds: float) -> None:
    result = outcome.kind if isinstance(outcome, Fault) else "completed"
    audit("attempt", **call.facts(), attempt=number, outcome=result, duration_ms=round(seconds * 1000))
