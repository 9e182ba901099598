"""One server, in either era: finding out which, keeping each owner's session, listing and calling."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..api.calls import Progress
from ..api.limits import MAX_PAGES_PER_SERVER, MAX_TOOLS_PER_SERVER
from ..jsontext import Object
from ..singleflight import SingleFlight
from . import protocol
from .answers import unreadable
from .exchange import COURTESY_SECONDS, Exchange
from .faults import RENEWABLE, Fault, Kind
from .sender import Sender
from .sessions import MODERN_SESSION, Session
from .tokens import Tokens
from .transport import Transport

HANDSHAKE_SECONDS = 30
MAX_ROUNDS = 10


@dataclass(frozen=True, slots=True)
class Hooks:
    before_send: Callable[[], Awaitable[None]]
    """Awaited when all is ready and `tools/call` is about to go out. If it raises, nothing is sent."""
    on_progress: Callable[[Progress], None] | None = None


class Connection:
    def __init__(self, transport: Transport, tokens: Tokens, scope: str | None, url_secrets: list[str]) -> None:
        self._url_secrets = url_secrets
        self._transport = transport
        self._tokens = tokens
        self._scope = scope
        self._is_modern: bool | None = None
        self._sessions: dict[Hashable, Session] = {}
        self._handshakes: SingleFlight[Session] = SingleFlight()

    async def list_tools(self, sender: Sender) -> list[Any]:
        """Every page, as the server gave it."""
        try:
            return await self._list_pages(sender)
        except Fault as fault:
            if fault.kind not in RENEWABLE and fault.kind is not Kind.CUT:
                raise
            self.renew(fault)
            return await self._list_pages(sender)

    async def call_tool(
        self, sender: Sender, name: str, mirrored_schema: Object | None, arguments: Object, hooks: Hooks, *, fresh: bool
    ) -> Object:
        """Send the call once. After a `RENEWABLE` fault, `renew` makes ready for another try."""
        token, session = await self._prepare(sender)
        headers = _headers(sender, token)
        if session.is_modern:
            headers |= protocol.routing_headers(name, mirrored_schema, arguments)
        params = {"name": name, "arguments": arguments}
        await hooks.before_send()
        session.in_use += 1
        round_number = 0
        try:
            for round_number in range(MAX_ROUNDS):
                exchange = Exchange(self._transport, session, headers, hooks.on_progress)
                result = await exchange.request("tools/call", params, fresh=fresh)
                if result.get("resultType") in (None, "complete"):
                    return result
                params = {
                    "name": name,
                    "arguments": arguments,
                    **_continuation(result, has_declined="inputResponses" in params),
                }
                await asyncio.sleep(0.05 * round_number)
            raise unreadable(f"the server had no result after {MAX_ROUNDS} rounds")
        except Fault as fault:
            await self._learn(fault, sender, session, token)
            if round_number and not fault.may_have_run:  # An earlier round was taken, whatever became of this one.
                kind = Kind.REFUSED if fault.kind in (Kind.REFUSED, Kind.FORBIDDEN) else Kind.CUT
                raise Fault(kind, fault.message, may_have_run=True) from None
            raise
        finally:
            session.in_use -= 1
            session.used_at = time.monotonic()

    def renew(self, fault: Fault) -> None:
        if fault.token:
            self._tokens.forget(fault.token)

    async def end_sessions(self, unused_since: float, keep_at_most: int = 0) -> None:
        """End those unused since then, and the longest unused of any more than `keep_at_most`."""
        idle = sorted((session for session in self._sessions.values() if not session.in_use), key=lambda s: -s.used_at)
        ending = [s for rank, s in enumerate(idle) if s.used_at < unused_since or rank >= keep_at_most]
        for session in ending:
            del self._sessions[session.sender.key]
        with suppress(Fault, TimeoutError):
            async with asyncio.timeout(COURTESY_SECONDS + len(ending) / 100):
                for session in filter(lambda session: session.id, ending):
                    headers = _headers(session.sender, await self._token()) | session.headers()
                    (await self._transport.send("DELETE", headers)).release()

    async def close(self) -> None:
        await self.end_sessions(time.monotonic())
        await self._transport.close()

    async def _list_pages(self, sender: Sender) -> list[Any]:
        token, session = await self._prepare(sender)
        tools: list[Any] = []
        cursors: list[Any] = []
        try:
            for _ in range(MAX_PAGES_PER_SERVER):
                exchange = Exchange(self._transport, session, _headers(sender, token))
                page = await exchange.request("tools/list", {"cursor": cursors[-1]} if cursors else {})
                if not isinstance(page.get("tools"), list):
                    raise unreadable("the answer to tools/list has no list of tools")
                tools += page["tools"]
                if len(tools) > MAX_TOOLS_PER_SERVER:
                    raise Fault(Kind.OVERSIZED, f"it lists more than the limit of {MAX_TOOLS_PER_SERVER} tools")
                if page.get("nextCursor") in (None, "", *cursors):
                    return tools
                cursors.append(page["nextCursor"])
            raise Fault(Kind.OVERSIZED, f"it lists more than the limit of {MAX_PAGES_PER_SERVER} pages")
        except Fault as fault:
            await self._learn(fault, sender, session, token)
            raise

    async def _token(self) -> str | None:
        return await self._tokens.get(self._scope) if self._scope else None

    async def _prepare(self, sender: Sender) -> tuple[str | None, Session]:
        try:
            token = await self._token()
            if self._is_modern:
                return token, MODERN_SESSION
            key = sender.key
            session = self._sessions.get(key) or await self._handshakes.wait(key, lambda: self._greet(sender, token))
            session.used_at = time.monotonic()
            return token, session
        except Fault as fault:
            fault.sent = fault.may_have_run = False
            raise

    async def _greet(self, sender: Sender, token: str | None) -> Session:
        headers = _headers(sender, token)
        try:
            async with asyncio.timeout(HANDSHAKE_SECONDS):
                if self._is_modern is None:
                    self._is_modern = await self._probe(headers)
                if self._is_modern:
                    return MODERN_SESSION
                self._sessions[sender.key] = session = await self._initialize(sender, headers)
                return session
        except TimeoutError:
            raise Fault(Kind.UNREACHABLE, f"no answer to the handshake in {HANDSHAKE_SECONDS} s") from None
        except Fault as fault:
            if fault.kind is Kind.REFUSED and self._is_modern is False:
                self._is_modern = None
            if fault.status in (404, 405) and fault.kind is Kind.REFUSED:
                fault.message += "; no MCP endpoint is at that path"
            await self._learn(fault, sender, None, token)
            raise

    async def _probe(self, headers: dict[str, str], *, may_repeat: bool = True) -> bool:
        """An outage, or a refusal of who we are, says nothing about the era: only a refusal of the request does."""
        try:
            result = await Exchange(self._transport, MODERN_SESSION, headers).request("server/discover", {})
        except Fault as fault:
            if fault.rpc_code == protocol.UNSUPPORTED_PROTOCOL_VERSION and may_repeat:
                return await self._probe(headers, may_repeat=False)  # Another instance, in an upgrade, may take it.
            if fault.kind not in (Kind.REFUSED, Kind.UNREADABLE, Kind.SCHEMA_CHANGED):
                raise
            return False
        versions = result.get("supportedVersions")
        return isinstance(versions, list) and protocol.MODERN_VERSION in versions

    async def _initialize(self, sender: Sender, headers: dict[str, str]) -> Session:
        session = Session(sender)
        offer = {
            "protocolVersion": protocol.LEGACY_VERSIONS[-1],
            "capabilities": {},
            "clientInfo": protocol.CLIENT_INFO,
        }
        exchange = Exchange(self._transport, session, headers)
        session.version = (await exchange.request("initialize", offer)).get("protocolVersion")
        if session.version not in protocol.LEGACY_VERSIONS:
            raise Fault(Kind.REFUSED, f"the server speaks an unknown version of MCP, {session.version}")
        await exchange.tell({"method": "notifications/initialized"})
        return session

    async def _learn(self, fault: Fault, sender: Sender, session: Session | None, token: str | None) -> None:
        """Drop what the fault shows to be out of date, and take the secrets out of its message."""
        if session and fault.kind is Kind.REFUSED and _hints_at_another_era(fault):
            with suppress(Fault):  # The words are only a hint: a tool can say them too, after it has run.
                self._is_modern = await self._probe(_headers(sender, token))
                if self._is_modern != session.is_modern:
                    fault.kind = Kind.SESSION_LOST
        if fault.kind is Kind.SESSION_LOST and session and self._sessions.get(sender.key) is session:
            del self._sessions[sender.key]
        if fault.kind is Kind.TOKEN_REJECTED:
            fault.token = token
        fault.message = sender.redact(fault.message, token, *self._url_secrets)


def _headers(sender: Sender, token: str | None) -> dict[str, str]:
    headers = {**sender.headers, **sender.tracing}
    if token:
        headers["Authorization"] = f"Bearer {token}"
    return headers


def _hints_at_another_era(fault: Fault) -> bool:
    """The server may have been replaced by one that wants, or no longer wants, a handshake."""
    said_so = fault.status == 400 and re.search("session|protocol.version|not initialized", fault.message, re.I)
    return not fault.may_have_run and (fault.rpc_code == protocol.UNSUPPORTED_PROTOCOL_VERSION or bool(said_so))


def _continuation(result: Object, *, has_declined: bool) -> Object:
    """What to send back to a modern server that is not done yet. A question for the user is declined, once."""
    if result["resultType"] != "input_required":
        raise unreadable(f"the result is of a type that was not asked for, {result['resultType']}")
    reply = {"requestState": result["requestState"]} if "requestState" in result else {}
    if requests := result.get("inputRequests"):
        asked = requests.values() if isinstance(requests, dict) else [requests]
        methods = {str(each.get("method")) if isinstance(each, dict) else "input" for each in asked}
        if has_declined or methods != {"elicitation/create"}:
            said = f"the tool asked for {', '.join(sorted(methods))}, which the gateway does not relay"
            raise Fault(Kind.REFUSED, said, may_have_run=True)
        reply["inputResponses"] = {key: {"action": "decline"} for key in requests}
    return reply
