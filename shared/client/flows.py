"""Each operation, written once with no I/O: it yields requests and pauses, and is sent the responses."""

import time
import uuid
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from operator import attrgetter
from typing import Any
from urllib.parse import quote

import httpx
from pydantic import TypeAdapter

from .. import jsontext
from ..api.calls import Call, CallList, Progress, ProviderName, Turn
from ..api.discovery import ServerList, ServerStatus, ToolList
from ..api.limits import DEFAULT_WAIT_SECONDS
from ..api.statuses import HasStatus
from .errors import Refused, Unanswered

_PROGRESS_POLL_SECONDS = 0.5
_BUSY_POLL_SECONDS = 1
_is_open, _is_running = attrgetter("is_open"), attrgetter("is_running")


@dataclass(frozen=True, slots=True)
class Send:
    method: str
    path: str
    body: Any = None
    query: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    is_repeat: bool = False
    """The key is the caller's own, so an earlier request may have used it."""


@dataclass(frozen=True, slots=True)
class Pause:
    seconds: float


type Flow[T] = Generator[Send | Pause, Any, T]


class Flows:
    url: str
    patience: float

    def _request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Flow[Any]:
        """Any route under /api/v1, with or without that prefix. Returns its JSON."""
        path = path.removeprefix("/api/v1").lstrip("/")
        keyed = {"Idempotency-Key": uuid.uuid4().hex} if method == "POST" and path in ("calls", "turns") else {}
        response = yield from self._exchange(Send(method, path, body, query or {}, {**keyed, **(headers or {})}))
        return jsontext.loads(response.content) if response.content else None

    def _list_tools(
        self,
        format: str = "mcp",
        *,
        strict: bool | None = None,
        servers: Sequence[str] | str = (),
        search: str | None = None,
        limit: int | None = None,
        builtins: bool | None = None,
    ) -> Flow[ToolList]:
        """The user's tools, ready to hand to a model of that provider."""
        query = {
            "format": format,
            "strict": strict,
            "server": servers if isinstance(servers, str) else ",".join(servers),
            "q": search,
            "limit": limit,
            "builtins": builtins,
        }
        return (yield from self._typed(ToolList, Send("GET", "tools", query=query)))

    def _list_servers(self) -> Flow[list[ServerStatus]]:
        return (yield from self._typed(ServerList, Send("GET", "servers"))).servers

    def _call_tool(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        server: str | None = None,
        headers: Mapping[str, str] | None = None,
        durable: bool = False,
        idempotency_key: str | None = None,
        on_progress: Callable[[Progress], object] | None = None,
    ) -> Flow[Call]:
        """The call, once it has ended or is held for approval. With `on_progress` it is always durable."""
        key = idempotency_key or uuid.uuid4().hex
        body: dict[str, Any] = {
            "tool": tool,
            "arguments": dict(arguments or {}),
            "server": server,
            "headers": dict(headers or {}),
        }
        body |= {"durable": durable, "wait_seconds": _PROGRESS_POLL_SECONDS if on_progress else None}
        call = yield from self._typed(
            Call, Send("POST", "calls", body, {}, {"Idempotency-Key": key}, bool(idempotency_key))
        )
        return (yield from self._follow(call, _is_running, on_progress, key))

    def _get_call(self, call_id: str) -> Flow[Call]:
        return (yield from self._typed(Call, Send("GET", f"calls/{_part(call_id)}")))

    def _wait_for_call(self, call_id: str, *, on_progress: Callable[[Progress], object] | None = None) -> Flow[Call]:
        """The call once it has ended, however long its approval takes."""
        call = yield from self._get_call(call_id)
        return (yield from self._follow(call, _is_open, on_progress, None))

    def _cancel(self, call_id: str) -> Flow[Call]:
        return (yield from self._typed(Call, Send("DELETE", f"calls/{_part(call_id)}")))

    def _list_approvals(self) -> Flow[list[Call]]:
        """The calls that are waiting for this user's decision."""
        return (yield from self._typed(CallList, Send("GET", "approvals"))).calls

    def _approve(self, call_id: str, reason: str | None = None) -> Flow[Call]:
        """Let a held call run. It returns at once; `wait_for_call` or `wait_for_turn` has the result."""
        return (yield from self._decide(call_id, True, reason))

    def _deny(self, call_id: str, reason: str | None = None) -> Flow[Call]:
        return (yield from self._decide(call_id, False, reason))

    def _run_turn(
        self,
        format: ProviderName,
        tool_calls: Iterable[Any],
        *,
        durable: bool = False,
        strict: bool | None = None,
        max_result_chars: int | None = None,
        idempotency_key: str | None = None,
        on_progress: Callable[[Turn], object] | None = None,
    ) -> Flow[Turn]:
        """Run the calls that a model made: its SDK's objects, or dicts.

        Returns when `messages` is ready, or when all that is left is held for approval. `on_progress` gets each new
        version of the turn. `strict` is what the tools were listed with.
        """
        key = idempotency_key or uuid.uuid4().hex
        written = [each if isinstance(each, Mapping) else each.model_dump(mode="json") for each in tool_calls]
        body = {"format": format, "tool_calls": written, "durable": durable, "max_result_chars": max_result_chars}
        body |= {} if strict is None else {"strict": strict}
        send = Send(
            "POST",
            "turns",
            body | {"wait_seconds": 0 if on_progress else None},
            headers={"Idempotency-Key": key},
            is_repeat=bool(idempotency_key),
        )
        turn = yield from self._typed(Turn, send)
        return (yield from self._follow_turn(turn, _is_running, on_progress, key))

    def _wait_for_turn(self, turn_id: str, *, on_progress: Callable[[Turn], object] | None = None) -> Flow[Turn]:
        """The turn once it has its messages, however long its approvals take."""
        turn = yield from self._typed(Turn, Send("GET", f"turns/{_part(turn_id)}"))
        return (yield from self._follow_turn(turn, _is_open, on_progress, None))

    def _cancel_turn(self, turn_id: str) -> Flow[Turn]:
        return (yield from self._typed(Turn, Send("DELETE", f"turns/{_part(turn_id)}")))

    def _follow_turn(
        self,
        turn: Turn,
        goes_on: Callable[[HasStatus], bool],
        on_progress: Callable[[Turn], object] | None,
        key: str | None,
    ) -> Flow[Turn]:
        reported = None
        while goes_on(turn):
            if on_progress and turn.version != reported:
                on_progress(turn)
                reported = turn.version
            query = {"wait_seconds": DEFAULT_WAIT_SECONDS, "after": turn.version}
            asked_at = time.monotonic()
            turn = yield from self._typed(Turn, Send("GET", f"turns/{turn.id}", query=query), started=key)
            if turn.version == query["after"] and goes_on(turn):
                yield _rest_of(_BUSY_POLL_SECONDS, asked_at)
        return turn

    def _decide(self, call_id: str, approved: bool, reason: str | None) -> Flow[Call]:
        send = Send("POST", f"calls/{_part(call_id)}/approval", {"approved": approved, "reason": reason})
        return (yield from self._typed(Call, send))

    def _follow(
        self,
        call: Call,
        goes_on: Callable[[HasStatus], bool],
        on_progress: Callable[[Progress], object] | None,
        key: str | None,
    ) -> Flow[Call]:
        reported = None
        query = {"wait_seconds": _PROGRESS_POLL_SECONDS if on_progress else DEFAULT_WAIT_SECONDS}
        while goes_on(call):
            if on_progress and call.progress and call.progress != reported:
                on_progress(reported := call.progress)
            asked_at = time.monotonic()
            call = yield from self._typed(Call, Send("GET", f"calls/{call.id}", query=query), started=key)
            if goes_on(call):
                yield _rest_of(min(query["wait_seconds"], _BUSY_POLL_SECONDS), asked_at)
        return call

    def _typed[T](self, kind: type[T], send: Send, started: str | None = None) -> Flow[T]:
        response = yield from self._exchange(send, started)
        try:
            value: T = _adapter(kind).validate_python(jsontext.loads(response.content))
        except ValueError:
            raise Unanswered(
                "The answer is not the gateway's. Check its address.", send.headers.get("Idempotency-Key", started)
            ) from None
        return value

    def _exchange(self, send: Send, started: str | None = None) -> Flow[httpx.Response]:
        """Send until there is a clear answer. Every route is safe to repeat: a call or a turn, through its key.

        `started` is the key of a call that is known to be under way, of which "nothing started" would be false.
        """
        key = send.headers.get("Idempotency-Key", started)
        in_doubt, pause, give_up = started is not None, 0.1, None
        while True:
            refusal, hint = None, 0.0
            try:
                response: httpx.Response = yield send
            except httpx.TransportError as error:
                in_doubt |= not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
                cause = f"The gateway at {self.url} did not answer: {error or type(error).__name__}"
            else:
                if response.is_success:
                    return response
                refusal = _refusal(response)
                cause = str(refusal)
                is_clear = refusal.status < 500 or refusal.code == "unavailable"
                in_doubt |= not is_clear or (send.is_repeat and refusal.status in (429, 503))
                with suppress(ValueError):
                    hint = float(response.headers.get("Retry-After", 0))
                if is_clear and not hint and refusal.status != 429:
                    raise Unanswered(cause, key) if in_doubt and key else refusal
            give_up = give_up or time.monotonic() + self.patience
            if time.monotonic() + max(pause, hint) > give_up:
                raise refusal if refusal and not in_doubt else Unanswered(cause, key)
            yield Pause(max(pause, hint))
            pause = min(2 * pause, 2)


def _rest_of(seconds: float, since: float) -> Pause:
    """A gateway answers a long poll at once when the user is past their share, and must not be asked again at once."""
    return Pause(max(0, since + seconds - time.monotonic()))


def _refusal(response: httpx.Response) -> Refused:
    with suppress(ValueError):
        if isinstance(problem := jsontext.loads(response.content), dict):
            return Refused(response.status_code, problem)
    return Refused(response.status_code, {})


def _part(text: str) -> str:
    return quote(text, safe="")


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
