import pytest

from ..conformance.fixture import RELAYED


@pytest.fixture
def library(scripted):
    async def start(**options):
        server = await scripted(**options)
        server.on |= RELAYED
        return server

    return start
