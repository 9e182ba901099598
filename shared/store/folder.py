"""A store in a folder, safe between processes. Each file is a line of JSON (ETag and labels), then the data."""

import asyncio
import json
import os
import secrets
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from .interface import ANY, Conflict, Item, Listed, StoreError


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root.absolute()
        self._threads = threading.Lock()  # Threads queue here, since waiting for the file lock means polling.
        self._processes = FileLock(self._root / ".lock", timeout=3)

    async def get(self, key: str, known: str | None = None) -> Item | None:
        return await _in_thread(self._get, key, known)

    async def put(self, key: str, data: bytes, expect: str | None, labels: Mapping[str, str] | None = None) -> str:
        return await _in_thread(self._put, self._root / key, data, expect, labels or {})

    async def delete(self, key: str, expect: str = ANY) -> None:
        await _in_thread(self._delete, self._root / key, expect)

    async def scan(self, folder: str) -> AsyncIterator[Listed]:
        for listed in await _in_thread(self._scan, folder):
            yield listed

    async def close(self) -> None:
        """No file stays open between operations."""

    def _get(self, key: str, known: str | None) -> Item | None:
        with suppress(FileNotFoundError), (self._root / key).open("rb") as file:
            etag = json.loads(file.readline())["etag"]
            return Item(etag, None if etag == known else file.read())
        return None

    def _put(self, path: Path, data: bytes, expect: str | None, labels: Mapping[str, str]) -> str:
        etag = secrets.token_hex(8)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{etag}")
        try:
            with draft.open("wb") as file:
                file.writelines([json.dumps({"etag": etag, "labels": labels}).encode(), b"\n", data])
                file.flush()
                os.fsync(file.fileno())
            with self._threads, self._processes.acquire(poll_interval=0.002):
                if expect != ANY and _head(path).get("etag") != expect:
                    raise Conflict
                draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        return etag

    def _delete(self, path: Path, expect: str) -> None:
        with self._threads, self._processes.acquire(poll_interval=0.002):
            if expect != ANY and _head(path).get("etag", expect) != expect:
                raise Conflict
            path.unlink(missing_ok=True)

    def _scan(self, folder: str) -> list[Listed]:
        found = []
        for path in sorted((self._root / folder).rglob("[!.]*")):
            with suppress(FileNotFoundError):
                if path.is_file() and (head := _head(path)):
                    key = path.relative_to(self._root).as_posix()
                    found.append(Listed(key, head["etag"], path.stat().st_mtime, head["labels"]))
        return found


def _head(path: Path) -> dict[str, Any]:
    with suppress(FileNotFoundError), path.open("rb") as file:
        return dict(json.loads(file.readline()))
    return {}


async def _in_thread[T](operation: Callable[..., T], *arguments: Any) -> T:
    try:
        return await asyncio.to_thread(operation, *arguments)
    except (OSError, ValueError) as error:
        raise StoreError(f"the state folder failed: {error}") from error
