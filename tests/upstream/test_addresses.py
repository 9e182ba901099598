"""The address rules, with an injected resolver. No test here lets a connection be tried."""

import socket

import aiohappyeyeballs
import pytest
from aiohttp.abc import AbstractResolver

from shared.registry import Entry
from shared.settings import load_settings
from shared.upstream import Cause, Credentials, Fault, Upstreams

from ..support import scripted as do
from ..test_settings import DEPLOYED

NEVER = [
    *("169.254.169.254", "168.63.129.16", "100.100.100.200", "0.0.0.0", "224.0.0.1", "fe80::1", "fd00:ec2::254", "::"),
    *("::ffff:169.254.169.254", "::ffff:a9fe:a9fe", "64:ff9b::a9fe:a9fe", "2002:a9fe:a9fe::1"),
]
LOOPBACK = ["127.0.0.1", "127.8.8.8", "::1", "::ffff:127.0.0.1"]
PRIVATE = ["10.0.0.1", "172.16.0.1", "192.168.0.1", "100.64.0.1", "fd12::1", "::ffff:10.0.0.1"]
PUBLIC = "93.184.215.14"


class Answers(AbstractResolver):
    def __init__(self, *addresses):
        self.addresses = addresses

    async def resolve(self, host, port=0, family=0):
        common = {"hostname": host, "port": port, "proto": 0, "flags": 0}
        return [
            common | {"host": each, "family": socket.AF_INET6 if ":" in each else socket.AF_INET}
            for each in self.addresses
        ]

    async def close(self):
        pass


@pytest.fixture
def attempt(monkeypatch):
    """The addresses that would have been dialled; or the reason why none was."""
    dialled = []

    async def record(addr_infos, **options):
        dialled.extend(info[4][0] for info in addr_infos)
        raise ConnectionRefusedError

    async def attempt(url, *addresses, **env):
        dialled.clear()
        upstreams = Upstreams(load_settings(DEPLOYED | env), Answers(*addresses))
        with pytest.raises(Fault) as raised:
            await upstreams.of(Entry(Name="A", Url=url)).connection.list_tools(Credentials())
        await upstreams.close()
        assert (raised.value.failed.cause is Cause.BLOCKED) == (dialled == [])
        return dialled or str(raised.value)

    monkeypatch.setattr(aiohappyeyeballs, "start_connection", record)
    return attempt


def literal(address):
    return f"https://[{address}]/" if ":" in address else f"https://{address}/"


@pytest.mark.parametrize("address", NEVER)
async def test_link_local_and_platform_addresses_are_never_allowed(attempt, address):
    lenient = {"MCP_PRIVATE_HOSTS": "*", "MCP_ALLOWED_HOSTS": "*", "GATEWAY_LOCAL": "true"}
    assert "never" in await attempt(literal(address), **lenient)
    assert "never" in await attempt("https://a.example.com/", PUBLIC, address, **lenient)


@pytest.mark.parametrize(
    "host", ["2852039166", "0xa9fea9fe", "0251.0376.0251.0376", "169.254.43518", "169.254.169.254."]
)
async def test_numeric_spellings_are_the_same_address(attempt, host):
    assert "never" in await attempt(f"https://{host}/", PUBLIC, MCP_PRIVATE_HOSTS="*")


@pytest.mark.parametrize("address", LOOPBACK)
async def test_loopback_is_only_for_a_local_run(attempt, address):
    assert "GATEWAY_LOCAL" in await attempt(literal(address), MCP_PRIVATE_HOSTS="*")
    assert "GATEWAY_LOCAL" in await attempt("https://a.example.com/", address, MCP_PRIVATE_HOSTS="*")


@pytest.mark.parametrize("address", PRIVATE)
async def test_a_private_address_is_only_for_the_hosts_named(attempt, address):
    env = {"MCP_PRIVATE_HOSTS": "*.internal.example.com"}
    assert "MCP_PRIVATE_HOSTS" in await attempt(literal(address), **env)
    assert "MCP_PRIVATE_HOSTS" in await attempt("https://a.example.com/", address, **env)
    assert await attempt("https://a.internal.example.com/", address, **env) == [address]


async def test_only_https_and_only_the_allowed_hosts_and_the_checked_address_is_the_one_used(attempt):
    env = {"MCP_ALLOWED_HOSTS": "*.mcp.example.com, hr.example.com"}
    assert "HTTPS" in await attempt("http://hr.example.com/", PUBLIC, **env)
    for host in ("evilmcp.example.com", "hr.example.com.example.com"):
        assert "MCP_ALLOWED_HOSTS" in await attempt(f"https://{host}/", PUBLIC, **env)
    assert await attempt("https://A.MCP.example.com/", PUBLIC, **env) == [PUBLIC]


async def test_the_address_is_checked_again_for_a_redirect(launch, server, monkeypatch):
    async def move(seen):
        resolver.addresses = ["10.0.0.1"]
        return await do.status(307, Location="https://a.example.com/mcp")(seen)

    async def loopback_only(addr_infos, **options):
        assert [info[4][0] for info in addr_infos] == ["127.0.0.1"]
        return await connect(addr_infos, **options)

    connect, resolver = aiohappyeyeballs.start_connection, Answers("127.0.0.1")
    monkeypatch.setattr(aiohappyeyeballs, "start_connection", loopback_only)
    gateway = await launch(server.entry(Url=f"http://a.example.com:{server.port}/mcp"), parts={"resolver": resolver})
    server.script.append(move)
    assert "MCP_PRIVATE_HOSTS" in (await gateway.call(do.READ))["error"]["message"]
