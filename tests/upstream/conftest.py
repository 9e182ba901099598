import pytest

from shared.registry import Entry
from shared.settings import load_settings
from shared.upstream import Upstreams

from ..support.certificates import Authority
from ..support.harness import ADMIN


@pytest.fixture
def authority(tmp_path, monkeypatch):
    """One that the gateway trusts."""
    authority = Authority(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.file))
    return authority


@pytest.fixture
def connect(stack):
    """The connection for an entry, with no gateway around it."""
    upstreams = Upstreams(load_settings({"GATEWAY_LOCAL": "true", "GATEWAY_AUTH": "none"}))
    stack.push_async_callback(upstreams.close)
    return lambda entry: upstreams.of(Entry(**entry)).connection


@pytest.fixture
def probe(launch):
    """What `tool-gateway probe` says of an entry."""

    async def probe(entry, **options):
        gateway = await launch(**options)
        return (await gateway.send("POST", "admin/probe", ADMIN, json=entry)).json()

    return probe
