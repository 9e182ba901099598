"""A store in the Blob Storage account that the Functions host uses."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiohttp import ClientConnectorError, ClientError
from azure.core import MatchConditions
from azure.core.exceptions import AzureError, HttpResponseError, ResourceExistsError, ResourceNotFoundError
from azure.storage.blob.aio import ContainerClient

from ..credentials import new_credential
from ..errors import SettingsError
from ..settings import Settings
from .interface import ANY, Conflict, Item, Listed, StoreError, WriteInDoubt

CONTAINER = "tool-gateway"
OPERATION_SECONDS = 3
TRANSFER_SECONDS = 60
SLOWEST_BYTES_A_SECOND = 2**17
PAGE_SIZE = 100
"""The SDK parses a page of a listing without a pause, and slowly."""

# The SDK's own retries turn a committed write into a 412, and hide a dead store for over a minute.
# Small first reads keep OPERATION_SECONDS about the store's health, and not about an item's size.
_OPTIONS: dict[str, Any] = {"retry_total": 0, "max_single_get_size": 2**20, "max_chunk_get_size": 2**25}


class BlobStore:
    def __init__(self, settings: Settings) -> None:
        self._credential = None
        if settings.storage_connection:
            try:
                self._container = ContainerClient.from_connection_string(
                    settings.storage_connection, CONTAINER, **_OPTIONS
                )
            except ValueError:
                raise SettingsError("AzureWebJobsStorage: it is not a storage connection string") from None
        else:
            url = settings.storage_blob_uri or f"https://{settings.storage_account}.blob.core.windows.net"
            self._credential = new_credential(settings, settings.storage_client_id)
            self._container = ContainerClient(url, CONTAINER, self._credential, **_OPTIONS)

    async def get(self, key: str, known: str | None = None) -> Item | None:
        condition: dict[str, Any] = {"etag": known, "match_condition": MatchConditions.IfModified} if known else {}
        async with _bounded(OPERATION_SECONDS) as deadline:
            try:
                download = await self._container.download_blob(key, **condition)
                deadline.reschedule(asyncio.get_running_loop().time() + TRANSFER_SECONDS)
                return Item(_quoted(download.properties.etag), await download.readall())
            except HttpResponseError as error:
                if error.status_code == 404:
                    return None
                if error.status_code == 304 and known:
                    return Item(known, None)
                raise

    async def put(self, key: str, data: bytes, expect: str | None, labels: Mapping[str, str] | None = None) -> str:
        blob = self._container.get_blob_client(key)
        options = {"overwrite": expect is not None, "metadata": dict(labels or {}), **_if_match(expect)}
        async with _bounded(OPERATION_SECONDS + len(data) / SLOWEST_BYTES_A_SECOND, writes=True):
            try:
                written = await blob.upload_blob(data, **options)
            except ResourceNotFoundError:
                if expect not in (None, ANY):
                    raise Conflict from None
                with suppress(ResourceExistsError):
                    await self._container.create_container()
                written = await blob.upload_blob(data, **options)
            return _quoted(written["etag"])

    async def delete(self, key: str, expect: str = ANY) -> None:
        async with _bounded(OPERATION_SECONDS, writes=True):
            with suppress(ResourceNotFoundError):
                await self._container.delete_blob(key, **_if_match(expect))

    async def scan(self, folder: str) -> AsyncIterator[Listed]:
        pages = self._container.list_blobs(folder, include=["metadata"], results_per_page=PAGE_SIZE).by_page()
        while True:
            async with _bounded(2 * OPERATION_SECONDS):
                try:
                    blobs = [blob async for blob in await anext(pages)]
                except (StopAsyncIteration, ResourceNotFoundError):
                    return
            for blob in blobs:
                yield Listed(
                    blob.name, _quoted(blob.etag), blob.last_modified.timestamp(), blob.metadata or {}, blob.size
                )

    async def close(self) -> None:
        await self._container.close()
        if self._credential:
            await self._credential.close()


def _quoted(etag: str) -> str:
    """Listings give an ETag bare, and everything else gives it in quotes."""
    return f'"{etag.strip('"')}"'


def _if_match(etag: str | None) -> dict[str, Any]:
    return {} if etag in (None, ANY) else {"etag": etag, "match_condition": MatchConditions.IfNotModified}


@asynccontextmanager
async def _bounded(seconds: float, *, writes: bool = False) -> AsyncIterator[asyncio.Timeout]:
    try:
        async with asyncio.timeout(seconds) as deadline:
            yield deadline
    except (AzureError, ClientError, TimeoutError) as error:
        status = getattr(error, "status_code", None) or 0
        if writes and status in (409, 412):
            raise Conflict from None
        refused = 400 <= status < 500 or isinstance(getattr(error, "inner_exception", None), ClientConnectorError)
        failure = WriteInDoubt if writes and not refused else StoreError
        # The SDK's own text can hold a signed URL.
        raise failure(f"Blob Storage failed: {f'HTTP {status}' if status else type(error).__name__}") from None
