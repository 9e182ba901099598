"""The index of what is still open, so that the sweep need not read everything that has been kept.

An index item is empty. It is written before its document and removed after that has ended, so whatever crashes, nothing
open is missing from the index.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Protocol

from ..errors import Problem
from ..store import ANY, Conflict, Documents, Kind, Store, Stored, StoreError, WriteInDoubt
from ..telemetry import log

ORPHAN_SECONDS = 3600
"""An item with no document may belong to a request that is still under way, until it is older than any can be."""


class NotAccepted(Problem):
    """The store failed before anything had started."""

    def __init__(self, error: StoreError) -> None:
        super().__init__("unavailable", f"It was not accepted: {error}.", retry_after=5)


class Openable(Kind, Protocol):
    @property
    def id(self) -> str: ...

    @property
    def is_open(self) -> bool: ...


class OpenIndex[T: Openable]:
    def __init__(self, store: Store, folder: str, documents: Documents[T], clock: Callable[[], float]) -> None:
        self._store = store
        self._folder = folder
        self._documents = documents
        self._clock = clock

    async def create(self, value: T) -> tuple[Stored[T], bool]:
        """This is what accepts it. Returns what is stored under its id, and whether that is `value`."""
        is_indexed = False
        try:
            await self._store.put(self._folder + value.id, b"", ANY)
            is_indexed = True
            stored, created = await self._documents.create(value.id, value)
        except StoreError as error:
            if is_indexed and isinstance(error, WriteInDoubt):
                detail = "The store's answer was lost. Resend with the same Idempotency-Key, or ask for it by its id."
                raise Problem("acceptance_unknown", detail, id=value.id) from None
            raise NotAccepted(error) from None
        if not stored.value.is_open:
            await self.remove(value.id)
        return stored, created

    async def remove(self, name: str) -> None:
        with suppress(StoreError):  # A scan removes what is left.
            await self._store.delete(self._folder + name)

    async def scan(self) -> AsyncIterator[Stored[T]]:
        async for item in self._store.scan(self._folder):
            try:
                stored = await self._documents.read(item.key.removeprefix(self._folder))
                if stored and stored.value.is_open:
                    yield stored
                elif stored or item.modified < self._clock() - ORPHAN_SECONDS:
                    with suppress(Conflict):
                        await self._store.delete(item.key, item.etag)
            except StoreError as error:
                log.warning("%s is passed over for now: %s", item.key, error)
