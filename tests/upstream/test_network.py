"""Failures to connect, over real TLS; and the proxy."""

import asyncio
import base64
import socket
import ssl
from contextlib import suppress

import pytest

from shared.errors import SettingsError
from shared.registry import Entry
from shared.settings import load_settings
from shared.upstream import Credentials, Fault, Upstreams

from ..support.certificates import Authority
from ..support.processes import free_port
from ..support.proxy import Proxy
from ..support.scripted import READ, WRITE
from ..test_settings import DEPLOYED
from .test_addresses import Answers


@pytest.fixture
async def proxy(stack):
    return await stack.enter_async_context(Proxy())


class NoSuchName(Answers):
    async def resolve(self, host, port=0, family=0):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")


@pytest.mark.parametrize(
    ("fault", "error", "fix"),
    [
        ({"self_signed": True}, "self-signed", "SSL_CERT_FILE"),
        ({"days": (-2, -1)}, "has expired", "Renew"),
        ({"days": (1, 2)}, "not yet valid", "clock"),
        ({"address": "127.0.0.2"}, "another host name", "name in Url"),
        ({"key_identifier": False}, "key identifier", "Authority Key Identifier"),
    ],
)
async def test_a_certificates_fault_is_named(scripted, probe, authority, fault, error, fix):
    found = await probe((await scripted(tls=authority.server(**fault))).entry())
    assert error in found["error"]
    assert fix in found["fix"]


async def test_an_untrusted_issuer_is_named(scripted, probe, authority, tmp_path):
    found = await probe((await scripted(tls=Authority(tmp_path).server())).entry())
    assert "issuer that is not trusted" in found["error"]
    assert "SSL_CERT_FILE" in found["fix"]


async def test_a_write_that_meets_a_bad_certificate_is_retried_and_did_not_run(scripted, launch, authority):
    server = await scripted(tls=authority.server())
    gateway = await launch(server.entry())
    assert (await gateway.call(READ))["status"] == "completed"
    await server.stop()
    server.tls = authority.server(days=(-2, -1))
    await server.start()
    call = await gateway.call(WRITE)
    assert call["error"]["code"] == "unreachable"
    assert call["error"]["may_have_run"] is False
    assert call["attempts"] == 2


async def test_plain_http_on_an_https_port_is_named(probe, server):
    found = await probe(server.entry(Url=server.url.replace("http:", "https:")))
    assert "does not speak TLS" in found["error"]
    assert "port" in found["fix"]


async def test_a_wish_for_a_client_certificate_is_named(probe, authority):
    def refuse():  # On a blocking socket, since asyncio's servers close without sending their alert.
        with listener.accept()[0] as plain:
            with suppress(ssl.SSLError):
                context.wrap_socket(plain.dup(), server_side=True).close()
            with suppress(OSError):
                while plain.recv(2**16):
                    pass

    context = authority.server()
    context.verify_mode = ssl.CERT_REQUIRED
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        entry = {"Name": "A", "Url": f"https://127.0.0.1:{listener.getsockname()[1]}/mcp"}
        found, _ = await asyncio.gather(probe(entry), asyncio.to_thread(refuse))
    assert "client certificate" in found["error"]
    assert "has none" in found["fix"]


async def test_a_name_that_does_not_resolve_is_named(probe):
    found = await probe({"Name": "A", "Url": "https://a.example.com/mcp"}, parts={"resolver": NoSuchName()})
    assert "does not resolve" in found["error"]
    assert "private DNS zone" in found["fix"]


async def test_a_connection_that_times_out_is_named(probe, monkeypatch):
    monkeypatch.setattr("shared.upstream.transport.CONNECT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        found = await probe({"Name": "A", "Url": f"https://127.0.0.1:{silent.getsockname()[1]}/mcp"})
    assert "timed out" in found["error"]
    assert "drops" in found["fix"]


@pytest.mark.parametrize("method", ["CONNECT", "POST"])
async def test_requests_go_through_the_proxy_with_its_credentials(scripted, launch, authority, proxy, method):
    server = await scripted(tls=authority.server() if method == "CONNECT" else None)
    gateway = await launch(server.entry(), MCP_PROXY=proxy.url.replace("//", "//me:p%40ss@"))
    assert (await gateway.call(WRITE))["status"] == "completed"
    assert proxy.heads[-1].startswith(method)
    assert f"Proxy-Authorization: Basic {base64.b64encode(b'me:p@ss').decode()}" in proxy.heads[-1]
    if method == "CONNECT":
        assert "Proxy-Authorization" not in server.runs[0].headers
        assert "seller" not in proxy.heads[-1]


@pytest.mark.parametrize(
    ("refusal", "words"),
    [
        (b"HTTP/1.1 407 marked-password\r\n\r\n", "wants credentials"),
        (b"HTTP/1.1 403 Forbidden\r\n\r\n", "HTTP 403"),
        (b"HTTP/1.1 502 Bad Gateway\r\n\r\n", "HTTP 502"),
        (b"marked-password\r\n\r\n", "opened no tunnel"),
        (b"", "opened no tunnel"),
    ],
)
async def test_a_write_that_the_proxy_refuses_did_not_run(scripted, launch, authority, proxy, caplog, refusal, words):
    server = await scripted(tls=authority.server())
    gateway = await launch(server.entry(MaxAttempts=1), MCP_PROXY=proxy.url.replace("//", "//me:marked-password@"))
    await gateway.tools()
    proxy.refusal = refusal
    error = (await gateway.call(WRITE))["error"]
    assert error["code"] == "unreachable"
    assert error["may_have_run"] is False
    assert words in error["message"]
    assert "marked-password" not in error["message"] + caplog.text


async def test_a_proxy_that_is_down_is_named(probe, server):
    found = await probe(server.entry(), MCP_PROXY=f"http://127.0.0.1:{free_port()}")
    assert "the proxy cannot be reached" in found["error"]
    assert "MCP_PROXY" in found["fix"]


async def test_a_certificates_fault_is_the_servers_through_a_proxy_too(scripted, probe, authority, proxy):
    server = await scripted(tls=authority.server(days=(-2, -1)))
    assert "Renew" in (await probe(server.entry(), MCP_PROXY=proxy.url))["fix"]


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("https://a.example.com/", "HTTP 403"),
        ("http://a.example.com/", "only HTTPS"),
        ("https://a.example.org/", "MCP_ALLOWED_HOSTS"),
        ("https://127.0.0.1/", "loopback"),
        ("https://localhost/", "loopback"),
    ],
)
async def test_the_address_rules_check_the_target_and_not_the_proxy(stack, proxy, url, words):
    proxy.refusal = b"HTTP/1.1 403 Forbidden\r\n\r\n"
    env = {"MCP_PROXY": f"http://proxy.internal:{proxy.port}", "MCP_ALLOWED_HOSTS": "*.com,127.0.0.1,localhost"}
    upstreams = Upstreams(load_settings(DEPLOYED | env), Answers("127.0.0.1"))
    stack.push_async_callback(upstreams.close)
    with pytest.raises(Fault, match=words):
        await upstreams.of(Entry(Name="A", Url=url)).connection.list_tools(Credentials())


@pytest.mark.parametrize(
    "value", ["proxy:3128", "socks5://me:marked@proxy", "http://me:marked", "http://me:marked@", "http://me:1/marked@p"]
)
def test_a_bad_proxy_is_a_settings_error_that_does_not_quote_it(value):
    with pytest.raises(SettingsError, match=r"MCP_PROXY: .*http://") as raised:
        load_settings(DEPLOYED | {"MCP_PROXY": value})
    assert "marked" not in str(raised.value)
