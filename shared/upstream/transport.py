"""One server's sockets: sending an HTTP request, and telling "not sent" from "sent"."""

import asyncio
from collections.abc import Mapping

import aiohttp
from yarl import URL

from .. import __version__
from .network import PROXY_WANTS_CREDENTIALS, WANTS_CLIENT_CERTIFICATE, Network, not_connected, wants_client_certificate
from .outcomes import Cause, Failed, Fault, Ran, in_doubt

CONNECT_SECONDS = 8  # Less than a listing may take, so that its error can say what timed out.
KEEP_ALIVE_SECONDS = 60
MAX_REDIRECTS = 3

_READ_BUFFER_BYTES = 2**15  # It also bounds how much aiohttp decompresses, and how many chunks it parses, in one go.
_MAX_HEADER_BYTES = 2**16
_MAX_HEADERS = 256
_HEADERS = {
    "Accept": "application/json, text/event-stream",
    "Accept-Encoding": "identity",
    "Content-Type": "application/json",
    "User-Agent": f"salescoach-tool-gateway/{__version__}",
}


class Transport:
    def __init__(self, url: URL, network: Network, secrets: list[str]) -> None:
        network.rules.check(url)
        self.url = url
        self.secrets = [*secrets, *network.secrets]
        """The parts of the address that may be keys, and the proxy's password."""
        self._network = network
        self._clients: dict[bool, aiohttp.ClientSession] = {}

    async def send(
        self, method: str, headers: Mapping[str, str], body: bytes | None = None, *, fresh: bool = False
    ) -> aiohttp.ClientResponse:
        """The response, with its body unread; the caller releases it. `fresh` takes a new connection."""
        client, url = self._clients.get(fresh) or self._open(fresh), self.url
        for _ in range(MAX_REDIRECTS + 1):
            response = await self._request(client, method, url, headers, body)
            if response.status not in (307, 308):
                return response
            response.release()
            url = redirect_target(url, response.headers.get("Location", ""))
            self._network.rules.check(url)
        raise _redirected(f"more than {MAX_REDIRECTS} times")

    async def close(self) -> None:
        await asyncio.gather(*(client.close() for client in self._clients.values()))

    async def _request(
        self, client: aiohttp.ClientSession, method: str, url: URL, headers: Mapping[str, str], body: bytes | None
    ) -> aiohttp.ClientResponse:
        for_proxy = self._network.proxy_headers
        is_forwarded = self._network.proxy is not None and url.scheme == "http"  # HTTPS goes through a tunnel.
        try:
            response = await client.request(
                method,
                url,
                headers={**headers, **for_proxy} if is_forwarded else headers,
                proxy_headers=for_proxy,
                data=body,
                allow_redirects=False,
            )
        except (aiohttp.InvalidURL, UnicodeError):
            raise not_connected(url, Cause.NAME_NOT_FOUND, "the name does not resolve") from None
        except aiohttp.ClientResponseError:
            raise in_doubt(
                Cause.UNREADABLE, "the server's answer is not valid HTTP, or its headers are too large"
            ) from None
        except aiohttp.ClientError as error:
            if wants_client_certificate(error):
                raise in_doubt(
                    Cause.CLIENT_CERTIFICATE, f"the server closed the connection: {WANTS_CLIENT_CERTIFICATE}"
                ) from None
            raise in_doubt(Cause.CUT, "the connection was lost before an answer") from None
        if is_forwarded and response.status == 407:
            response.release()
            raise not_connected(url, Cause.PROXY_CREDENTIALS, PROXY_WANTS_CREDENTIALS)
        return response

    def _open(self, fresh: bool) -> aiohttp.ClientSession:
        self._clients[fresh] = aiohttp.ClientSession(
            connector=self._network.connector(self.url, None if fresh else KEEP_ALIVE_SECONDS),
            proxy=self._network.proxy,
            max_line_size=_MAX_HEADER_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
            max_headers=_MAX_HEADERS,
            headers=_HEADERS,
            read_bufsize=_READ_BUFFER_BYTES,
            cookie_jar=aiohttp.DummyCookieJar(),  # The default jar would hand one user's cookies to the next.
            timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS),
        )
        return self._clients[fresh]


def redirect_target(url: URL, location: str) -> URL:
    """Where a redirect leads, or a `Fault`.

    The request carries a token and a user's name, so it stays with the same server and is never downgraded.
    """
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
