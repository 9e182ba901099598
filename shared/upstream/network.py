"""The way to servers: directly or through `MCP_PROXY`, with TLS; and why a connection could not be made."""

import base64
import errno
import os
import ssl
from functools import cached_property

import aiohttp
from aiohttp.abc import AbstractResolver
from aiohttp.connector import Connection
from aiohttp.tracing import Trace
from yarl import URL

from ..settings import Settings
from .addresses import AddressRules
from .outcomes import Cause, Fault, unsent

WANTS_CLIENT_CERTIFICATE = "it wants a TLS client certificate"
PROXY_WANTS_CREDENTIALS = "the proxy wants credentials, or other ones (HTTP 407)"

# By OpenSSL's X509_V_ERR_* codes.
_CERTIFICATE_FAULTS = {
    **dict.fromkeys((2, 19, 20, 21), (Cause.UNTRUSTED_ISSUER, "is from an issuer that is not trusted")),
    9: (Cause.CERTIFICATE_EXPIRED, "is not yet valid"),
    10: (Cause.CERTIFICATE_EXPIRED, "has expired"),
    18: (Cause.SELF_SIGNED, "is self-signed"),
    **dict.fromkeys((62, 64), (Cause.WRONG_HOST_NAME, "is for another host name")),
    85: (Cause.NO_KEY_IDENTIFIER, "is missing an authority key identifier"),
    86: (Cause.NO_KEY_IDENTIFIER, "has an issuer that is missing a subject key identifier"),
}
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG")


class Network:
    """What every server's transport shares."""

    def __init__(self, settings: Settings, resolver: AbstractResolver | None = None) -> None:
        self.rules = AddressRules(settings, resolver)
        self.proxy: URL | None = None
        """Without its credentials, so that no error of aiohttp's can quote them."""
        self.proxy_headers: dict[str, str] = {}
        self.secrets: list[str] = []
        self._resolver = resolver
        if settings.proxy:
            url = URL(settings.proxy)
            self.proxy = url.origin()
            if url.user or url.password:
                token = base64.b64encode(f"{url.user or ''}:{url.password or ''}".encode()).decode()
                self.proxy_headers = {"Proxy-Authorization": f"Basic {token}"}
                self.secrets = [token, url.password or url.user or ""]

    def connector(self, url: URL, keep_alive_seconds: float | None) -> aiohttp.TCPConnector:
        """A connector for one server. With no `keep_alive_seconds`, each request has a connection of its own."""
        return _Connector(
            # With a proxy, the only name that is resolved here is the proxy's, which the rules are not about.
            resolver=(self._resolver or aiohttp.ThreadedResolver()) if self.proxy else self.rules,
            ssl=self._tls if url.scheme == "https" or (self.proxy and self.proxy.scheme == "https") else True,
            limit=0,
            force_close=keep_alive_seconds is None,
            keepalive_timeout=keep_alive_seconds,
        )

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        """aiohttp's own reads `SSL_CERT_FILE` on import, which may be before the environment is complete."""
        context = ssl.create_default_context()
        context.set_alpn_protocols(["http/1.1"])
        return context


class _Connector(aiohttp.TCPConnector):
    """Whatever fails in `connect`, a proxy's tunnel included, fails before any of the request is written."""

    async def connect(
        self,
        req: aiohttp.ClientRequest,
        traces: list[Trace],
        timeout: aiohttp.ClientTimeout,  # noqa: ASYNC109
    ) -> Connection:
        try:
            return await super().connect(req, traces, timeout)
        except (aiohttp.ClientError, OSError, UnicodeError) as error:
            cause, why = _through_proxy(error, req.proxy) if req.proxy else _reason(error)
            raise not_connected(req.url, cause, why) from None


def not_connected(url: URL, cause: Cause, why: str) -> Fault:
    return unsent(cause, f"cannot connect to {url.host_port_subcomponent}: {why}")


def wants_client_certificate(error: BaseException) -> bool:
    """Whether the server asked for a client certificate. aiohttp passes a TLS alert on as text alone."""
    return "ALERT_CERTIFICATE_REQUIRED" in str(error)


def _reason(error: Exception) -> tuple[Cause, str]:
    """In a few words. aiohttp's own text can hold the URL, whose query can hold a key."""
    match error:
        case aiohttp.ClientConnectorDNSError() | aiohttp.InvalidURL() | UnicodeError():
            return Cause.NAME_NOT_FOUND, "the name does not resolve"
        case aiohttp.ClientConnectorError(os_error=ssl.SSLCertVerificationError() as refusal):
            other = Cause.TLS, f"is not accepted: {refusal.verify_message}"
            cause, why = _CERTIFICATE_FAULTS.get(refusal.verify_code, other)
            return cause, f"its TLS certificate {why}"
        case aiohttp.ClientConnectorError(os_error=ssl.SSLError() as failure):
            reason = getattr(failure, "reason", None) or "no reason given"
            if reason in _NOT_TLS:
                return Cause.NOT_TLS, "that port does not speak TLS, and may speak plain HTTP"
            if wants_client_certificate(failure):
                return Cause.CLIENT_CERTIFICATE, WANTS_CLIENT_CERTIFICATE
            return Cause.TLS, f"the TLS handshake failed: {reason.lower().replace('_', ' ')}"
        case TimeoutError() | OSError(errno=errno.ETIMEDOUT):
            return Cause.CONNECT_TIMEOUT, "the connection timed out"
        case OSError(errno=errno.ECONNREFUSED):
            return Cause.CONNECTION_REFUSED, "connection refused"
        case OSError(errno=int(number)):
            return Cause.UNREACHABLE, os.strerror(number).lower()
        case aiohttp.ClientConnectorError(os_error=ConnectionResetError()):
            return Cause.TLS, "it closed the connection during the TLS handshake"
    return Cause.UNREACHABLE, "the connection failed"


def _through_proxy(error: Exception, proxy: URL) -> tuple[Cause, str]:
    match error:
        case aiohttp.ClientHttpProxyError(status=407):
            return Cause.PROXY_CREDENTIALS, PROXY_WANTS_CREDENTIALS
        case aiohttp.ClientHttpProxyError():
            return Cause.PROXY_REFUSED, f"the proxy refused, with HTTP {error.status}"
        case aiohttp.ClientConnectorError() if (error.host, error.port) == (proxy.raw_host, proxy.port):
            return Cause.PROXY_UNREACHABLE, f"the proxy cannot be reached: {_reason(error)[1]}"
        case aiohttp.ClientConnectorError():  # Inside the tunnel.
            return _reason(error)
        case TimeoutError():
            return Cause.CONNECT_TIMEOUT, "the connection through the proxy timed out"
    return Cause.PROXY_REFUSED, "the proxy opened no tunnel"
