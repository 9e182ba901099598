"""Where the registry is read from, as `MCP_SERVER_SOURCE` decides."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from ..errors import SettingsError
from ..settings import Settings
from .file import read_file, read_text


class Source(Protocol):
    @property
    def name(self) -> str:
        """What to call it. A snapshot stands in only for the source that it was read from."""

    async def read(self) -> list[Any]:
        """Every entry, unchecked. Raises `RegistryError`."""

    async def close(self) -> None: ...


@dataclass(frozen=True, slots=True)
class FileSource:
    path: Path

    @property
    def name(self) -> str:
        return f"file {self.path.name}"

    async def read(self) -> list[Any]:
        return await asyncio.to_thread(read_file, self.path)

    async def close(self) -> None:
        """The file is not kept open."""


@dataclass(frozen=True, slots=True, repr=False)
class TextSource:
    name: str
    text: str

    async def read(self) -> list[Any]:
        return read_text(self.text, self.name)

    async def close(self) -> None:
        """There is nothing to release."""


def choose_sources(settings: Settings) -> tuple[Source, Source | None]:
    """The source; and what stands in for it if it fails before it has ever been read."""
    file, env = FileSource(settings.servers_file), TextSource("MCP_SERVERS", settings.servers or "")
    static = env if settings.servers and not file.path.exists() else file
    match settings.source.lower():
        case "cosmos" | "auto" as choice if settings.cosmos_endpoint:
            from .cosmos import CosmosSource

            return CosmosSource(settings), static if choice == "auto" else None
        case "auto":
            return static, None
        case "json" | "file":
            return file, None
        case "env":
            return env, None
        case text if text.startswith(("[", "{")):
            return TextSource("MCP_SERVER_SOURCE", settings.source), None
        case text if any(mark in text for mark in "./\\") or Path(settings.source).is_file():
            return FileSource(Path(settings.source)), None
    raise SettingsError("MCP_SERVER_SOURCE: it must be auto, cosmos, json, file, env, a path or inline JSON")
