"""One server's sockets: sending an HTTP request, and telling "not sent" from "sent"."""

import asyncio
import os
from collections.abc import Mapping

import aiohttp
from yarl import URL

from .. import __version__
from .addresses import AddressRules
from .outcomes import Cause, Failed, Fault, Ran, in_doubt, unsent

CONNECT_SECONDS = 10
KEEP_ALIVE_SECONDS = 60
MAX_REDIRECTS = 3

_READ_BUFFER_BYTES = 2**15  # It also bounds how much aiohttp decompresses, and how many chunks it parses, in one go.
_HEADERS = {
    "Accept": "application/json, text/event-stream",
    "Accept-Encoding": "identity",
    "Content-Type": "application/json",
    "User-Agent": f"salescoach-tool-gateway/{__version__}",
}


class Transport:
    def __init__(self, url: URL, rules: AddressRules, secrets: list[str]) -> None:
        rules.check(url)
        self.url = url
        self.secrets = secrets
        """The parts of the address that may be keys."""
        self._rules = rules
        self._clients: dict[bool, aiohttp.ClientSession] = {}

    async def send(
        self, method: str, headers: Mapping[str, str], body: bytes | None = None, *, fresh: bool = False
    ) -> aiohttp.ClientResponse:
        """The response, with its body unread; the caller releases it. `fresh` takes a new connection."""
        client, url = self._clients.get(fresh) or self._open(fresh), self.url
        for _ in range(MAX_REDIRECTS + 1):
            try:
                response = await client.request(method, url, headers=headers, data=body, allow_redirects=False)
            except (
                aiohttp.ClientConnectorError,
                aiohttp.ConnectionTimeoutError,
                aiohttp.InvalidURL,
                UnicodeError,
            ) as error:
                cause = Cause.TLS if isinstance(error, aiohttp.ClientSSLError) else Cause.UNREACHABLE
                raise unsent(cause, f"cannot connect to {url.host_port_subcomponent}: {_reason(error)}") from None
            except aiohttp.ClientResponseError:
                raise in_doubt(Cause.UNREADABLE, "the server's answer is not valid HTTP") from None
            except aiohttp.ClientError:
                raise in_doubt(Cause.CUT, "the connection was lost before an answer") from None
            if response.status not in (307, 308):
                return response
            response.release()
            url = redirect_target(url, response.headers.get("Location", ""))
            self._rules.check(url)
        raise _redirected(f"more than {MAX_REDIRECTS} times")

    async def close(self) -> None:
        await asyncio.gather(*(client.close() for client in self._clients.values()))

    def _open(self, fresh: bool) -> aiohttp.ClientSession:
        connector = aiohttp.TCPConnector(
            resolver=self._rules, limit=0, force_close=fresh, keepalive_timeout=None if fresh else KEEP_ALIVE_SECONDS
        )
        self._clients[fresh] = aiohttp.ClientSession(
            connector=connector,
            headers=_HEADERS,
            read_bufsize=_READ_BUFFER_BYTES,
            cookie_jar=aiohttp.DummyCookieJar(),  # The default jar would hand one user's cookies to the next.
            timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS),
        )
        return self._clients[fresh]


def redirect_target(url: URL, location: str) -> URL:
    """The request carries a token and a user's name, so it stays with the same server and is never downgraded."""
    try:
        target = url.join(URL(location)).with_user(None)
    except ValueError:
        raise _redirected("to something that is not an address") from None
    if target.raw_host == url.raw_host:
        if (url.scheme, target.scheme) == ("https", "http"):  # A server behind a TLS proxy knows only its own scheme.
            return url.origin().join(target.relative())
        if target.origin() == url.origin() or (target.scheme == "https" and target.is_default_port()):
            return target
    raise _redirected(f"to another host or port, {target.host_port_subcomponent}")


def _redirected(how: str) -> Fault:
    return Fault(Failed(Cause.REDIRECTED, f"the server redirected {how}", Ran.REFUSED))


def _reason(error: Exception) -> str:
    """In a few words. aiohttp's own text can hold the URL, whose query can hold a key."""
    match error:
        case aiohttp.ClientConnectorDNSError() | aiohttp.InvalidURL() | UnicodeError():
            return "the name does not resolve"
        case aiohttp.ClientConnectorCertificateError():
            return "its TLS certificate is not trusted"
        case aiohttp.ClientSSLError():
            return "the TLS handshake failed"
        case aiohttp.ClientConnectorError() if error.errno:
            return os.strerror(error.errno).lower()
        case aiohttp.ConnectionTimeoutError():
            return f"no answer in {CONNECT_SECONDS} s"
    return "the connection failed"
