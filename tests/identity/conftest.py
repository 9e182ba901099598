import logging

import pytest


@pytest.fixture(autouse=True)
async def no_token_is_ever_shown(caplog, tmp_path):
    """Every test here also looks for its tokens in the log and in the store."""
    caplog.set_level(logging.DEBUG, "tool_gateway")
    caplog.set_level(logging.DEBUG, "mcp.client")
    yield
    stored = b"".join(path.read_bytes() for path in (tmp_path / "state").rglob("*") if path.is_file())
    logged = "".join(record.getMessage() for record in caplog.get_records("call"))
    for mark in ("marked-", "eyJhbGciOi"):
        assert mark not in logged
        assert mark.encode() not in stored
