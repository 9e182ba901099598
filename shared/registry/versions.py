"""The versions of MCP that the gateway speaks to servers, which an entry's `McpVersion` chooses from."""

from typing import Annotated

from pydantic import AfterValidator

MODERN_VERSION = "2026-07-28"
LEGACY_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
VERSIONS = (*LEGACY_VERSIONS, MODERN_VERSION)


def _known(version: str) -> str:
    if version not in VERSIONS:
        raise ValueError(f"it must be one of {', '.join(VERSIONS)}")
    return version


type McpVersion = Annotated[str, AfterValidator(_known)]
