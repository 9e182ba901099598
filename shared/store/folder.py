"""A store in a folder, safe between processes. Each file is a line of JSON (ETag and labels), then the data."""

import asyncio
import json
import os
import secrets
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from itertools import batched
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock

from .interface import ANY, Conflict, Item, Listed, StoreError

_PAGE_SIZE = 200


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
        paths = await _in_thread(lambda: sorted(map(str, (self._root / folder).rglob("[!.]*"))))
        for page in batched(paths, _PAGE_SIZE, strict=False):
            for listed in await _in_thread(self._list, page):
                yield listed

    async def close(self) -> None:
        """No file stays open between operations."""

    def _get(self, key: str, known: str | None) -> Item | None:
        with suppress(FileNotFoundError), (self._root / key).open("rb") as file:
            etag = _read_head(file)["etag"]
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

    def _list(self, paths: tuple[str, ...]) -> list[Listed]:
        found = []
        for path in map(Path, paths):
            with suppress(FileNotFoundError, IsADirectoryError, PermissionError), path.open("rb") as file:
                head, status, key = _read_head(file), os.fstat(file.fileno()), path.relative_to(self._root).as_posix()
                found.append(Listed(key, head["etag"], status.st_mtime, head["labels"], status.st_size - file.tell()))
        return found


def _head(path: Path) -> dict[str, Any]:
    with suppress(FileNotFoundError), path.open("rb") as file:
        return _read_head(file)
    return {}


def _read_head(file: BinaryIO) -> dict[str, Any]:
    """A file whose first line is damaged is an empty item with no labels, which can be replaced or removed."""
    with suppress(ValueError):
        match json.loads(file.readline()):
            case {"etag": str(), "labels": dict()} as head:
                return dict(head)
    file.seek(0, os.SEEK_END)
    return {"etag": "damaged", "labels": {}}


async def _in_thread[T](operation: Callable[..., T], *arguments: Any) -> T:
    try:
        return await asyncio.to_thread(operation, *arguments)
    except (OSError, ValueError) as error:
        raise StoreError(f"the state folder failed: {error}") from error
