"""`execute`: one round of a call, in either lane. It changes no record; `states.settled` does that with its outcome."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple
from uuid import UUID

from opentelemetry.trace import SpanKind

from .. import jsontext
from ..api.calls import Progress
from ..catalog import Tool
from ..catalog.definitions import definition_fault, input_schema
from ..fairness import FairSemaphore
from ..identity.keyring import Keyring, Purpose
from ..jsontext import Object
from ..schemas.hiding import declared_arguments
from ..store import Contents, SealError, StoreError
from ..telemetry import audit
from ..tracing import Span
from ..upstream import Cause, Completed, Credentials, Failed, Fault, Outcome, Ran, Upstreams
from ..upstream.connection import Connection
from ..upstream.outcomes import TOKEN_REFUSED
from ..upstream.pool import Upstream
from . import policy
from .audit import audit_attempt
from .content import for_sending
from .extra_headers import open_headers
from .marks import Marks
from .record import Record
from .redaction import redacted_outcome
from .verdict import UNRULED, Verdict

NEW_SESSION_SECONDS = 0.1

_BUSY = Failed(Cause.BUSY, "the server has as many calls as it may have at once", Ran.NOT_SENT)


@dataclass(frozen=True, slots=True)
class Prepared:
    """A call that has passed every check, and is ready for its next send."""

    record: Record
    tool: Tool
    inline: bool = False
    verdict: Verdict = UNRULED
    is_for_rule: bool = False
    """Its result goes to an expression, and to no model."""


class Lane(NamedTuple):
    """What differs between an inline send and a durable one."""

    claim: Callable[[], Awaitable[None]]
    """Awaited when all is ready and `tools/call` is about to go out. If it raises, nothing is sent."""
    queue_seconds: float
    """How long to wait for a server that has no room."""
    on_progress: Callable[[Progress], None] | None = None
    wait: float | None = None
    """How long a caller who is waiting inline can stay."""


class Executor:
    def __init__(
        self, upstreams: Upstreams, keyring: Keyring, contents: Contents, marks: Marks, clock: Callable[[], float]
    ) -> None:
        self._upstreams = upstreams
        self._keyring = keyring
        self._contents = contents
        self._marks = marks
        self._clock = clock

    async def execute(self, prepared: Prepared, lane: Lane) -> Outcome:
        """One send, under the rules about what comes back. Raises only what the store or the claim does."""
        call, hidden = prepared.record, prepared.verdict.redacted
        is_untrusted = prepared.tool.rule.untrusted and not prepared.is_for_rule
        if is_untrusted:
            try:
                await self._marks.save(call.caller.owner, call.conversation)
            except StoreError as error:
                return Failed(
                    Cause.UNMARKED, f"its result is untrusted, and that cannot be noted: {error}", Ran.NOT_SENT
                )
        if hidden and (report := lane.on_progress):
            lane = lane._replace(on_progress=lambda progress: report(replace(progress, message=None)))
        outcome = await self._execute(prepared, lane)
        if is_untrusted:
            with suppress(StoreError):  # So that the half hour counts from the answer.
                await self._marks.save(call.caller.owner, call.conversation)
        # A rule needs the whole result. But a model may be told of its failure, with no mark.
        if prepared.is_for_rule and isinstance(outcome, Completed):
            return outcome
        if hidden or (prepared.is_for_rule and prepared.tool.rule.untrusted):
            return await redacted_outcome(outcome, hidden)
        return outcome

    async def _execute(self, prepared: Prepared, lane: Lane) -> Outcome:
        """Get the credentials, take a slot, ask the breaker, and send."""
        call, entry, started_at = prepared.record, prepared.tool.entry, self._clock()
        outcome: Outcome
        try:
            extra = open_headers(call, self._contents.sealer)
            purpose = Purpose(call.id, call.approval.decided_by if call.approval else None)
            credentials = await self._keyring.credentials(entry, call.caller, extra, purpose)
            upstream = self._upstreams.of(entry)
        except SealError as error:
            outcome = Failed(Cause.SEALED, str(error), Ran.NOT_SENT)
        except Fault as fault:
            outcome = fault.failed
        else:
            if not upstream.slots.try_acquire(owner := call.caller.owner) and not await _queue(
                upstream.slots, owner, lane.queue_seconds
            ):
                return _BUSY
            try:
                if lane.wait is None:  # Only now, so that calls in the queue take no memory.
                    prepared = replace(prepared, record=await for_sending(call, self._contents))
                with _span(call) as span:
                    credentials.tracing["traceparent"] = span.traceparent
                    outcome = await self._guarded(prepared, lane, upstream, credentials, started_at)
                    if isinstance(outcome, Failed):
                        span.fail(outcome.cause)
                    elif isinstance(outcome, Completed) and outcome.is_error:
                        span.fail("tool_error")
            except SealError as error:
                outcome = Failed(Cause.SEALED, f"its arguments cannot be read: {error}", Ran.NOT_SENT)
            finally:
                upstream.slots.release(owner)
        audit_attempt(call, outcome, self._clock() - (call.timed_from or started_at))
        return outcome

    async def _guarded(
        self, prepared: Prepared, lane: Lane, upstream: Upstream, credentials: Credentials, started_at: float
    ) -> Outcome:
        """Under the breaker, and a timeout that covers all the rounds of the attempt."""
        call, timeout, now = prepared.record, prepared.tool.timeout, self._clock()
        seconds = timeout - (now - (call.timed_from or now))
        if seconds <= 0:
            return Failed(Cause.TIMEOUT, f"no result in {timeout:.4g} s", Ran.MAYBE)
        if refusal := upstream.breaker.refusal(time.monotonic()):
            return refusal
        late = Cause.TIMEOUT
        if lane.wait is not None and (left := lane.wait - (now - started_at)) < seconds:
            late, seconds, timeout = Cause.OUTLASTED, left, lane.wait
        sending = _Sending(prepared, lane, upstream.connection, credentials)
        try:
            async with asyncio.timeout(seconds):
                outcome = await sending.run()
        except TimeoutError:
            cause = late if sending.in_flight or late is Cause.OUTLASTED else Cause.UNREACHABLE
            outcome = Failed(cause, f"no answer in {timeout:.4g} s", Ran.MAYBE if sending.in_flight else Ran.NOT_SENT)
        if upstream.breaker.report(outcome, time.monotonic(), personal_credentials=credentials.are_personal):
            audit("breaker_open", server=call.server)
        return outcome


@dataclass(slots=True)
class _Sending:
    """One send, made again only after a refusal that a new session, token or schema can mend, and once for each."""

    prepared: Prepared
    lane: Lane
    connection: Connection
    credentials: Credentials
    in_flight: bool = False

    async def run(self) -> Outcome:
        call, schema, credentials = self.prepared.record, self.prepared.tool.mirrored_schema, self.credentials
        met: list[Cause] = []
        while True:
            outcome: Outcome
            try:
                if met[-1:] == [Cause.SCHEMA_CHANGED]:
                    schema = _schema_in((await self.connection.list_tools(credentials)).tools, call.own_name)
                session = await self.connection.session(credentials)
            except Fault as fault:
                outcome = replace(fault.failed, ran=Ran.NOT_SENT)
            else:
                await self.lane.claim()
                self.in_flight = True
                # A write takes a new connection: on a kept one that had just died, its outcome would be unknown.
                outcome = await self.connection.call_tool(
                    session,
                    credentials,
                    *_request(self.prepared),
                    schema,
                    self.lane.on_progress,
                    fresh=not call.repeatable,
                    can_ask_user=call.can_ask_user and not self.prepared.verdict.redacted,
                )
                self.in_flight = False
            if not isinstance(outcome, Failed) or outcome.cause in met or not policy.may_resend(call, outcome):
                return outcome
            met.append(outcome.cause)
            if outcome.cause in TOKEN_REFUSED:
                credentials.renew(outcome)
            elif outcome.cause is Cause.SESSION_LOST:
                await asyncio.sleep(NEW_SESSION_SECONDS)


async def _queue(slots: FairSemaphore, owner: str, seconds: float) -> bool:
    """Inline reads and activities share one queue, in which owners take turns."""
    try:
        async with asyncio.timeout(seconds):
            await slots.acquire(owner)
    except TimeoutError:
        return False
    return True


def _request(prepared: Prepared) -> tuple[Object, dict[str, str]]:
    """Its parameters, and the headers that no other request of its session may have."""
    call, tool = prepared.record, prepared.tool
    params: Object = {"name": call.own_name, "arguments": call.arguments}
    if prepared.verdict.fixed:
        params["arguments"] = params["arguments"] | prepared.verdict.fixed
    headers = {}
    if (key := tool.key) and key.argument:
        is_uuid = tool.derived(_takes_uuid, key.argument)
        params["arguments"] = params["arguments"] | {
            key.argument: str(UUID(call.id, version=4)) if is_uuid else call.id
        }
    elif key and key.meta:
        params["_meta"] = {key.meta: call.id}
    elif key and key.header:
        headers[key.header] = call.id
    if call.round:
        assert isinstance(call.round.state, dict)
        params |= call.round.state
    if call.round and call.round.responses:
        params["inputResponses"] = call.round.responses
    if call.round and call.round.declined:
        params["inputResponses"] = {question: {"action": "decline"} for question in call.round.declined}
    return params, headers


def _takes_uuid(tool: Tool, name: str) -> bool:
    return b'"format":"uuid' in jsontext.dumps(declared_arguments(tool.whole_schema).get(name))


def _schema_in(offered: list[object], name: str) -> Object | None:
    named = (each for each in offered if isinstance(each, dict) and each.get("name") == name)
    return next((input_schema(each) for each in named if not definition_fault(each)), None)


def _span(call: Record) -> Span:
    attributes: dict[str, str | int] = {
        "mcp.method.name": "tools/call",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": call.own_name,
        "gen_ai.tool.call.id": call.id,
        "gateway.server": call.server,
        "gateway.attempt": call.attempt,
    }
    return Span(f"tools/call {call.own_name}", SpanKind.CLIENT, call.caller.traceparent, attributes)
