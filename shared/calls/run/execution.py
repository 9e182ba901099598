"""`execute`: one round of a call, in either lane. It changes no record, and returns what came of the send."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from uuid import UUID

from opentelemetry.trace import SpanKind

from ... import jsontext
from ...api.calls import Progress
from ...catalog import Tool
from ...catalog.definitions import definition_fault, input_schema
from ...catalog.health import Health
from ...identity.keyring import Keyring
from ...jsontext import Object
from ...limits.shares import ACTIVITIES
from ...model_tools.builtins import BUILTINS, Builtins
from ...registry import Entry
from ...rules.marks import Marks
from ...rules.redaction import redacted_outcome
from ...schemas.hiding import declared_arguments
from ...store import Contents, SealError, StoreError
from ...store.contents import Content
from ...telemetry import Span
from ...upstream import (
    BUSY,
    TOKEN_REFUSED,
    Cause,
    Completed,
    Credentials,
    Deferred,
    Elicit,
    Failed,
    Fault,
    NeedsInput,
    Outcome,
    Ran,
    ToolCall,
    Upstream,
    Upstreams,
    in_doubt,
)
from ..model import policy
from ..model.phases import Poll, Round
from ..model.prepared import Prepared
from ..model.record import Record
from ..showing import BARE_ACCOUNT

NEW_SESSION_SECONDS = 0.1
POLL_SECONDS = 60
"""The longest that one poll of a task may take."""
MAX_OPEN_SECONDS = 1800
"""The limit of a send whose timeout starts again after each answer. It must end before the host ends its activity."""
MAX_OPEN_QUESTIONS = 10
"""How many questions one owner may have open in mid-send on one instance, since each keeps an activity."""
MAX_OPEN_QUESTIONS_IN_ALL = ACTIVITIES // 4
"""This is well under a server's share of the activities, so that its other calls still have room."""

_URL = "url"
"""A task's state has its entry's `Url` under this key. Another server must not be sent the task's session."""


class Lane(NamedTuple):
    """What differs between an inline send and a durable one."""

    queue_seconds: float
    """How long to wait for a server that has no room."""
    wait: float | None = None
    """How long a caller who is waiting inline can stay."""
    claim: Callable[[], Awaitable[None]] | None = None
    """This is awaited when all is ready and the request is about to go out. If it raises, nothing is sent."""
    on_progress: Callable[[Progress], None] | None = None
    ask: Elicit | None = None
    """This puts a question to the user while the server's stream stays open."""


@dataclass(slots=True)
class Executor:
    upstreams: Upstreams
    health: Health
    keyring: Keyring
    contents: Contents
    marks: Marks
    builtins: Builtins
    clock: Callable[[], float]
    asking: Counter[str] = field(default_factory=Counter)
    """How many questions each owner has open in mid-send."""

    async def execute(self, prepared: Prepared, lane: Lane) -> Outcome:
        """Make one send, under the rules about what comes back.

        It raises only what the store or the claim does, or a built-in tool's `Problem`.
        """
        call, hidden = prepared.record, prepared.redacted
        if prepared.tool.name in BUILTINS:
            return await self.builtins.run(call.request, await self.contents.open(call.request.arguments, call.id))
        is_untrusted = prepared.tool.rule.untrusted and not prepared.is_for_rule
        if is_untrusted:
            try:
                await self.marks.save(call.caller.owner, call.request.conversation)
            except StoreError as error:
                return Failed(
                    Cause.UNMARKED, f"its result is untrusted, and that cannot be noted: {error}", Ran.NOT_SENT
                )
        if hidden and (report := lane.on_progress):
            lane = lane._replace(on_progress=lambda progress: report(replace(progress, message=None)))
        outcome = await self._send(prepared, lane)
        if isinstance(outcome, Completed) and isinstance(meta := outcome.result.get("_meta"), dict):
            meta.pop(BARE_ACCOUNT, None)  # It would pass a later `Redact` rule as the gateway's own.
        if is_untrusted:
            with suppress(StoreError):  # So that the day counts from the answer.
                await self.marks.save(call.caller.owner, call.request.conversation)
        # A rule needs the whole result. But a model may be told of its failure, with no mark.
        if prepared.is_for_rule and isinstance(outcome, Completed):
            return outcome
        if hidden or (prepared.is_for_rule and prepared.tool.rule.untrusted):
            return await redacted_outcome(outcome, hidden)
        return outcome

    async def cancel_task(self, call: Record, entry: Entry, state: Content[Object]) -> None:
        """Tell the server, if that can be done at once. It is up to the server whether the task stops."""
        with suppress(Fault, SealError, StoreError):
            if (opened := await self.contents.open(state, call.id))[_URL] == entry.url:
                await self.upstreams.of(entry).connection.cancel_task(await self._credentials(call, entry), opened)

    async def _send(self, prepared: Prepared, lane: Lane) -> Outcome:
        """Get the credentials, take a slot, and send."""
        call, entry, started_at = prepared.record, prepared.tool.entry, self.clock()
        try:
            credentials, upstream = await self._credentials(call, entry), self.upstreams.of(entry)
        except SealError as error:
            return Failed(Cause.SEALED, str(error), Ran.NOT_SENT)
        except Fault as fault:
            return fault.failed
        if not await upstream.take_slot(owner := call.caller.owner, lane.queue_seconds):
            return BUSY
        try:
            with _span(call) as span:
                credentials.tracing["traceparent"] = span.traceparent
                outcome = await _Trip(self, prepared, lane, upstream, credentials).make(started_at)
                if isinstance(outcome, Failed):
                    span.fail(outcome.cause)
                elif isinstance(outcome, Completed) and outcome.is_error:
                    span.fail("tool_error")
                return outcome
        except SealError as error:
            return Failed(Cause.SEALED, f"its arguments cannot be read: {error}", Ran.NOT_SENT)
        finally:
            upstream.slots.release(owner)

    async def _credentials(self, call: Record, entry: Entry) -> Credentials:
        approved_by = call.decisions[-1].by.email if call.terms.holds else None
        headers = await self.contents.open(call.request.headers, call.id) if call.request.headers else None
        return await self.keyring.credentials(entry, call.caller, headers, call_id=call.id, approved_by=approved_by)


@dataclass(slots=True)
class _Trip:
    """One trip to the server, once the call has its credentials and a slot: under the breaker, and within its time."""

    executor: Executor
    prepared: Prepared
    lane: Lane
    upstream: Upstream
    credentials: Credentials
    is_claiming: bool = False
    is_in_flight: bool = False
    has_asked: bool = False
    timer: asyncio.Timeout = field(init=False)
    latest_end: float = field(init=False)

    async def make(self, started_at: float) -> Outcome:
        """The timeout covers all the rounds of the attempt, but for those that poll a task."""
        call, timeout, step = self.prepared.record, self.prepared.tool.timeout, self.prepared.record.step
        state, responses = await self._open(step) if isinstance(step, Round) else ({}, {})
        arguments = {} if isinstance(step, Poll) else await self.executor.contents.open(call.request.arguments, call.id)
        now, late, seconds = self.executor.clock(), Cause.TIMEOUT, timeout
        if isinstance(step, Poll):
            timeout = seconds = min(timeout, POLL_SECONDS)
        elif isinstance(step, Round) and not step.responses:
            seconds -= now - step.timed_from
        if seconds <= 0:
            return Failed(Cause.TIMEOUT, f"no result in {timeout:.4g} s", Ran.MAYBE)
        if refusal := self.upstream.breaker.refusal(time.monotonic(), takes_trial=False):
            return refusal
        if (wait := self.lane.wait) is not None and (left := wait - (now - started_at)) < seconds:
            late, seconds, timeout = Cause.OUTLASTED, left, wait
        self.latest_end = asyncio.get_running_loop().time() + MAX_OPEN_SECONDS
        try:
            async with asyncio.timeout(seconds) as self.timer:
                outcome = await self._take_trial() or await (
                    self._poll(state, responses) if isinstance(step, Poll) else self._call(arguments, state, responses)
                )
        except TimeoutError:
            outcome = self._timed_out(late, timeout)
        if not self.is_claiming:  # Otherwise it was the store that took too long.
            # One task's failing polls, or streams that a proxy cuts while one user thinks, must not shut others out.
            is_users = isinstance(step, Poll) or self.has_asked
            holder = self.credentials.holder or (call.caller.email if is_users else None)
            self.upstream.report(call.request.server, outcome, holder)
            user = call.caller.owner if holder else None
            self.executor.health.note(self.prepared.tool.entry, outcome, call.id, user=user)
        is_of_a_task = isinstance(step, Poll) or (isinstance(outcome, Deferred) and outcome.task)
        if is_of_a_task and isinstance(outcome, (Deferred, NeedsInput)):
            return replace(outcome, state=outcome.state | {_URL: self.prepared.tool.entry.url})
        return outcome

    async def _take_trial(self) -> Failed | None:
        """Become an open breaker's one trial, or return why not. A call that can get no token would waste it."""
        if self.upstream.breaker.is_open:
            try:
                await self.credentials.token_headers()
            except Fault as fault:
                return fault.failed
        return self.upstream.breaker.refusal(time.monotonic())

    def _timed_out(self, late: Cause, seconds: float) -> Failed:
        if self.is_in_flight or late is Cause.OUTLASTED:
            return Failed(late, f"no answer in {seconds:.4g} s", Ran.MAYBE if self.is_in_flight else Ran.NOT_SENT)
        if self.credentials.awaits_token:
            return Failed(Cause.NO_TOKEN, f"the identity provider gave no token in {seconds:.4g} s", Ran.NOT_SENT)
        return Failed(Cause.UNREACHABLE, f"no answer in {seconds:.4g} s", Ran.NOT_SENT)

    @property
    def _can_ask_user(self) -> bool:
        return self.prepared.record.request.can_ask_user and not self.prepared.redacted

    async def _open(self, step: Round) -> tuple[Object, Object]:
        """What a later round brings back to the server: its own state, and the answers to its questions."""
        contents, call_id = self.executor.contents, self.prepared.record.id
        declined = {await contents.open(question, call_id): {"action": "decline"} for question in step.declined}
        responses = await contents.open(step.responses, call_id) if step.responses else declined
        return await contents.open(step.state, call_id), responses

    async def _claim(self) -> None:
        if self.lane.claim:
            self.is_claiming = True
            await self.lane.claim()
            self.is_claiming = False
        self.is_in_flight = True

    async def _call(self, arguments: Object, state: Object, responses: Object) -> Outcome:
        """It is made again only after a refusal that a new session, token or schema can mend, and once for each."""
        prepared, connection, credentials = self.prepared, self.upstream.connection, self.credentials
        call, schema, support = prepared.record, prepared.tool.mirrored_schema, prepared.tool.task_support
        met: list[Cause] = []
        while True:
            outcome: Outcome
            try:
                if met[-1:] == [Cause.SCHEMA_CHANGED]:
                    schema = _schema_in((await connection.list_tools(credentials)).tools, call.request.own_name)
                session = await connection.session(credentials, can_ask_user=self._can_ask_user)
            except Fault as fault:
                outcome = replace(fault.failed, ran=Ran.NOT_SENT)
            else:
                params, headers = _keyed_request(prepared, arguments)
                request = ToolCall(
                    params | state | ({"inputResponses": responses} if responses else {}),
                    headers,
                    schema,
                    self.lane.on_progress,
                    self._ask if self._can_ask_user else None,
                    # On a kept connection that had just died, a write's outcome would be unknown.
                    fresh=not call.terms.repeatable,
                    may_be_sent_again=call.terms.repeatable or call.evidence.safeguards.key_place is not None,
                    wants_task=support == "required" or (support == "optional" and self.lane.wait is None),
                )
                await self._claim()
                outcome = await connection.call_tool(session, credentials, request)
                self.is_in_flight = False
            if not isinstance(outcome, Failed) or outcome.cause in met or not policy.may_resend(call, outcome):
                return outcome
            met.append(outcome.cause)
            if outcome.cause in TOKEN_REFUSED:
                credentials.renew(outcome)
            elif outcome.cause is Cause.SESSION_LOST:
                await asyncio.sleep(NEW_SESSION_SECONDS)

    async def _poll(self, state: Object, responses: Object) -> Outcome:
        if state[_URL] != self.prepared.tool.entry.url:
            return Failed(Cause.TASK_LOST, "its server's Url has changed since the task was made", Ran.MAYBE)
        await self._claim()
        outcome = await self.upstream.connection.poll_task(self.credentials, state, responses, self._can_ask_user)
        if isinstance(outcome, Failed) and outcome.cause in TOKEN_REFUSED:
            self.credentials.renew(outcome)
        return outcome

    async def _ask(self, request: Object) -> Object | None:
        """While its user thinks, the call's timeout stands still, and its slot is free for others."""
        owner, slots, asking = self.prepared.record.caller.owner, self.upstream.slots, self.executor.asking
        if self.lane.ask is None:
            raise in_doubt(Cause.ASKED_INLINE, "the tool has a question for the user")
        if asking[owner] >= MAX_OPEN_QUESTIONS or asking.total() >= MAX_OPEN_QUESTIONS_IN_ALL:
            return None
        asking[owner] += 1
        self.has_asked = True
        self._stop_after(MAX_OPEN_SECONDS)
        slots.release(owner)
        try:
            answer = await self.lane.ask(request)
            await slots.acquire(owner)
        except BaseException:
            slots.take(owner, 1)
            raise
        finally:
            asking -= Counter([owner])
            self._stop_after(self.prepared.tool.timeout)
        return answer

    def _stop_after(self, seconds: float) -> None:
        if not self.timer.expired():
            self.timer.reschedule(min(asyncio.get_running_loop().time() + seconds, self.latest_end))


def _keyed_request(prepared: Prepared, arguments: Object) -> tuple[Object, dict[str, str]]:
    """The request's parameters and its own headers, with the fixed arguments and the idempotency key in place."""
    call_id, tool, key = prepared.record.id, prepared.tool, prepared.tool.key
    params: Object = {"name": tool.own_name, "arguments": arguments | prepared.fixed if prepared.fixed else arguments}
    if key and key.argument:
        value = str(UUID(call_id, version=4)) if tool.derived(_takes_uuid, key.argument) else call_id
        params["arguments"] = params["arguments"] | {key.argument: value}
    elif key and key.meta:
        params["_meta"] = {key.meta: call_id}
    return params, {key.header: call_id} if key and key.header else {}


def _takes_uuid(tool: Tool, name: str) -> bool:
    return b'"format":"uuid' in jsontext.dumps(declared_arguments(tool.whole_schema).get(name))


def _schema_in(offered: list[object], name: str) -> Object | None:
    named = (each for each in offered if isinstance(each, dict) and each.get("name") == name)
    return next((input_schema(each) for each in named if not definition_fault(each)), None)


def _span(call: Record) -> Span:
    method, request = "tasks/get" if isinstance(call.step, Poll) else "tools/call", call.request
    attributes: dict[str, str | int] = {
        "mcp.method.name": method,
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": request.own_name,
        "gen_ai.tool.call.id": call.id,
        "gateway.server": request.server,
        "gateway.attempt": call.attempt,
    }
    return Span(f"{method} {request.own_name}", SpanKind.CLIENT, request.caller.traceparent, attributes)
