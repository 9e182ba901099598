"""One server: finding out its protocol version, keeping each owner's session, listing and calling."""

import asyncio
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from ..api.calls import Progress
from ..api.limits import MAX_LISTING_BYTES, MAX_PAGES_PER_SERVER, MAX_TOOLS_PER_SERVER
from ..jsontext import Object
from ..singleflight import SingleFlight
from . import answers, protocol
from .credentials import Credentials
from .exchange import NOTIFY_SECONDS, Exchange
from .outcomes import RENEWABLE, Cause, Failed, Fault, Outcome, Ran, in_doubt, unsent
from .sessions import MODERN_SESSION, Session
from .transport import Transport

HANDSHAKE_SECONDS = 30
PING_SECONDS = 10

_NOT_MODERN = (Cause.REFUSED, Cause.UNREADABLE, Cause.SIGN_IN_PAGE, Cause.SCHEMA_CHANGED)


class Offer(NamedTuple):
    """What a server has for a model, as it gave it."""

    tools: list[Any]
    instructions: str | None = None


class Connection:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._is_modern: bool | None = None
        self._sessions: dict[Hashable, Session] = {}
        self._handshakes: SingleFlight[Session] = SingleFlight()

    async def session(self, credentials: Credentials) -> Session:
        """Do all that must come before a call: get the token, and shake hands. If that fails, no call was sent."""
        try:
            if credentials.tokens:
                await credentials.headers()
            if self._is_modern:
                return MODERN_SESSION
            key = credentials.identity
            session = self._sessions.get(key) or await self._handshakes.wait(key, lambda: self._greet(credentials))
        except Fault as fault:
            raise Fault(replace(fault.failed, ran=Ran.NOT_SENT)) from None
        session.used_at = time.monotonic()
        return session

    async def call_tool(
        self,
        session: Session,
        credentials: Credentials,
        params: Object,
        mirrored_schema: Object | None,
        on_progress: Callable[[Progress], None] | None,
        *,
        fresh: bool,
    ) -> Outcome:
        """Send `tools/call`, once. `fresh` takes a new connection."""
        exchange = Exchange(self._transport, session, credentials, on_progress)
        session.in_use += 1
        try:
            routing = protocol.routing_headers(params, mirrored_schema) if session.is_modern else None
            return await exchange.request("tools/call", params, answers.outcome_of, routing, fresh=fresh)
        except Fault as fault:
            return await self._diagnosed(fault.failed, session, credentials)
        finally:
            session.in_use -= 1
            session.used_at = time.monotonic()

    async def list_tools(self, credentials: Credentials) -> Offer:
        try:
            return Offer(await self._list_pages(credentials))
        except Fault as fault:
            if fault.failed.cause not in (*RENEWABLE, Cause.CUT):
                raise
            if fault.failed.cause is Cause.TOKEN_REJECTED:
                credentials.renew()
            return Offer(await self._list_pages(credentials))

    async def end_sessions(self, unused_since: float, keep_at_most: int = 0) -> None:
        """End those unused since then, and the longest unused of any more than `keep_at_most`."""
        idle = sorted((session for session in self._sessions.values() if not session.in_use), key=lambda s: -s.used_at)
        ending = [s for rank, s in enumerate(idle) if s.used_at < unused_since or rank >= keep_at_most]
        for session in ending:
            del self._sessions[session.credentials.identity]
        with suppress(Fault, TimeoutError):
            async with asyncio.timeout(NOTIFY_SECONDS + len(ending) / 100):
                for session in filter(lambda session: session.id, ending):
                    headers = await session.credentials.headers() | session.headers()
                    (await self._transport.send("DELETE", headers)).release()

    async def close(self) -> None:
        await self.end_sessions(time.monotonic())
        await self._transport.close()

    async def _list_pages(self, credentials: Credentials) -> list[Any]:
        session = await self.session(credentials)
        tools: list[Any] = []
        cursors: list[Any] = []
        room = MAX_LISTING_BYTES
        for _ in range(MAX_PAGES_PER_SERVER):
            exchange = Exchange(self._transport, session, credentials, max_bytes=room)
            try:
                page: Object = await exchange.request("tools/list", {"cursor": cursors[-1]} if cursors else {}, dict)
            except Fault as fault:
                if fault.failed.cause is Cause.OVERSIZED:
                    said = f"its list of tools is over the limit of {MAX_LISTING_BYTES // 2**20} MiB"
                    raise in_doubt(Cause.OVERSIZED, said) from None
                raise Fault(await self._diagnosed(fault.failed, session, credentials)) from None
            room = exchange.room
            if not isinstance(page.get("tools"), list):
                raise answers.unreadable("the answer to tools/list has no list of tools")
            tools += page["tools"]
            if len(tools) > MAX_TOOLS_PER_SERVER:
                raise in_doubt(Cause.OVERSIZED, f"it lists more than the limit of {MAX_TOOLS_PER_SERVER} tools")
            if page.get("nextCursor") in (None, "", *cursors):
                return tools
            cursors.append(page["nextCursor"])
        raise in_doubt(Cause.OVERSIZED, f"it lists more than the limit of {MAX_PAGES_PER_SERVER} pages")

    async def _ask(self, session: Session, credentials: Credentials, method: str, params: Object) -> Object:
        return await Exchange(self._transport, session, credentials).request(method, params, dict)

    async def _greet(self, credentials: Credentials) -> Session:
        try:
            async with asyncio.timeout(HANDSHAKE_SECONDS):
                if self._is_modern is None:
                    self._is_modern = await self._speaks_modern(credentials)
                if self._is_modern:
                    return MODERN_SESSION
                self._sessions[credentials.identity] = session = await self._initialize(credentials)
                return session
        except TimeoutError:
            raise unsent(Cause.UNREACHABLE, f"no answer to the handshake in {HANDSHAKE_SECONDS} s") from None
        except Fault as fault:
            if fault.failed.cause is Cause.REFUSED:
                self._is_modern = None
                if fault.failed.status in (404, 405):
                    raise unsent(Cause.NO_ENDPOINT, f"{fault}; no MCP endpoint is at that path") from None
            raise

    async def _speaks_modern(self, credentials: Credentials, *, may_repeat: bool = True) -> bool:
        """An outage, or a refusal of who we are, says nothing about the version: only a refusal of the request does."""
        try:
            result = await self._ask(MODERN_SESSION, credentials, "server/discover", {})
        except Fault as fault:
            if fault.failed.rpc_code == protocol.UNSUPPORTED_PROTOCOL_VERSION and may_repeat:
                # Another instance, in an upgrade, may take it.
                return await self._speaks_modern(credentials, may_repeat=False)
            if fault.failed.cause not in _NOT_MODERN:
                raise
            return False
        versions = result.get("supportedVersions")
        return isinstance(versions, list) and protocol.MODERN_VERSION in versions

    async def _initialize(self, credentials: Credentials) -> Session:
        session = Session(credentials)
        offer = {
            "protocolVersion": protocol.LEGACY_VERSIONS[-1],
            "capabilities": {},
            "clientInfo": protocol.CLIENT_INFO,
        }
        session.version = (await self._ask(session, credentials, "initialize", offer)).get("protocolVersion")
        if session.version not in protocol.LEGACY_VERSIONS:
            said = f"the server speaks an unknown version of MCP, {answers.as_text(session.version)}"
            raise unsent(Cause.REFUSED, credentials.redact(said))
        await Exchange(self._transport, session, credentials).tell({"method": "notifications/initialized"})
        return session

    async def _diagnosed(self, failed: Failed, session: Session, credentials: Credentials) -> Failed:
        """`failed`; or `SESSION_LOST`, if the server proves to have lost the session or changed its version."""
        refused_version = failed.ran is Ran.REFUSED and failed.rpc_code == protocol.UNSUPPORTED_PROTOCOL_VERSION
        if failed.cause is not Cause.REFUSED or not (failed.status in answers.SESSION_STATUSES or refused_version):
            return failed
        ping = await self._ping(session, credentials)
        if ping is None or not answers.shows_lost_session(failed, ping):
            return failed
        self._is_modern = None  # A server that has restarted may have been upgraded, or rolled back.
        if self._sessions.get(credentials.identity) is session:
            del self._sessions[credentials.identity]
        if failed.ran is Ran.MAYBE and not await self._takes_pings(credentials):
            return failed
        return Failed(Cause.SESSION_LOST, failed.message, Ran.REFUSED)

    async def _takes_pings(self, credentials: Credentials) -> bool:
        """In a new session. From a server that refuses every ping, a refused one proves nothing."""
        try:
            failed = await self._ping(await self.session(credentials), credentials)
        except Fault:
            return False
        return failed is None or failed.cause is Cause.UNREADABLE  # Such as a 202, which is no refusal.

    async def _ping(self, session: Session, credentials: Credentials) -> Failed | None:
        """How a request that runs no tool fails, if it does. A server that merely has no `ping` is in order."""
        try:
            async with asyncio.timeout(PING_SECONDS):
                await self._ask(session, credentials, "server/discover" if session.is_modern else "ping", {})
        except Fault as fault:
            return fault.failed if session.is_modern or fault.failed.rpc_code != protocol.METHOD_NOT_FOUND else None
        except TimeoutError:
            return Failed(Cause.TIMEOUT, "", Ran.MAYBE)
        return None
