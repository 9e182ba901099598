"""The index of what is still open, so that a sweep or a list need read only the documents that concern it.

An index item is empty, and has labels; `due` says when its document will next need looking at. It is written before its
document and removed after that has ended, so whatever crashes, nothing open is missing from the index.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from ..errors import Problem
from ..store import ANY, Conflict, Documents, Kind, Listed, Store, Stored, StoreError, Unreadable, WriteInDoubt
from ..telemetry import log
from .listing import Filing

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
    def is_pending(self) -> bool: ...

    @property
    def filing(self) -> Filing: ...


@dataclass(frozen=True, slots=True)
class Place:
    """Where a document is indexed, in the state that it is in."""

    folder: str
    due: float
    more_labels: Mapping[str, str] | None = None


class OpenIndex[T: Openable]:
    def __init__(
        self,
        store: Store,
        documents: Documents[T],
        place_of: Callable[[T], Place],
        clock: Callable[[], float],
        read: Callable[[str], Awaitable[Stored[T] | None]] | None = None,
    ) -> None:
        self._store = store
        self._documents = documents
        self._place_of = place_of
        self._clock = clock
        self._read = read or documents.read

    async def create(self, value: T) -> tuple[Stored[T], bool]:
        """Index and store a new document, which accepts it.

        Returns what is stored under its id, and whether that is `value`.
        """
        await self._file(value, is_pending=True)
        try:
            stored, created = await self._documents.create(value.id, value)
        except WriteInDoubt:
            detail = "The store's answer was lost. Resend with the same Idempotency-Key, or ask for it by its id."
            raise Problem("acceptance_unknown", detail, id=value.id) from None
        except StoreError as error:
            raise NotAccepted(error) from None
        if not stored.value.is_pending:
            await self.remove(value)
        if stored.value.filing != value.filing:  # This was a resend, whose labels have replaced the first one's.
            with suppress(NotAccepted):
                await self._file(stored.value, is_pending=stored.value.is_pending)
        return stored, created

    async def add(self, value: T) -> None:
        await self._put(self._place_of(value).folder + value.id, self._labels(value))

    async def remove(self, value: T) -> None:
        with suppress(StoreError):  # A scan removes what is left.
            await self._store.delete(self._place_of(value).folder + value.id)

    def due(self, folder: str, failures: list[StoreError]) -> AsyncIterator[Stored[T]]:
        return self.scan(folder, lambda labels: float(labels["due"]) <= self._clock(), failures)

    async def scan(
        self, folder: str, wanted: Callable[[Mapping[str, str]], bool], failures: list[StoreError] | None = None
    ) -> AsyncIterator[Stored[T]]:
        """The open documents whose labels are wanted. An item that has no labels is read, and gets them.

        One that cannot be read is passed over. If that is the store's fault, its error is added to `failures`.
        """
        async for item in self._store.scan(folder):
            if "user" in item.labels and not wanted(item.labels):
                continue
            try:
                stored = await self._read(item.key.rpartition("/")[2])
            except StoreError as error:
                log.warning("%s is passed over for now: %s", item.key, error)
                if failures is not None and not isinstance(error, Unreadable):
                    failures.append(error)
                continue
            with suppress(Conflict, StoreError):
                await self._mend(item, stored)
            if stored and stored.value.is_pending:
                yield stored

    async def _file(self, value: T, *, is_pending: bool) -> None:
        if is_pending:
            await self.add(value)
        if (filing := value.filing).conversation:
            await self._put(filing.folder(self._documents.folder) + value.id, filing.labels)

    async def _put(self, key: str, labels: Mapping[str, str]) -> None:
        try:
            await self._store.put(key, b"", ANY, labels)
        except StoreError as error:
            raise NotAccepted(error) from None

    def _labels(self, value: T) -> dict[str, str]:
        place = self._place_of(value)
        return {"due": f"{place.due:.3f}", **value.filing.labels, **(place.more_labels or {})}

    async def _mend(self, item: Listed, stored: Stored[T] | None) -> None:
        if stored and stored.value.is_pending:
            if "user" not in item.labels:
                await self._store.put(item.key, b"", item.etag, self._labels(stored.value))
        elif stored or item.modified < self._clock() - ORPHAN_SECONDS:
            await self._store.delete(item.key, item.etag)
