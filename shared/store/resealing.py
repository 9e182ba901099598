"""Putting stored customer data under the current key, so that the others can be retired. It also seals format 1."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

from .contents import VALUES, Contents
from .documents import Documents, Kind, Unreadable
from .interface import Conflict, Listed, Store
from .sealing import Sealer, SealError


async def reseal_documents[T: Kind](
    store: Store, sealer: Sealer, documents: Documents[T], resealed: Callable[[str, T], Awaitable[T]]
) -> None:
    """Seal each document of one kind with the current key.

    What is damaged, or changes meanwhile, is left for the next time. A failure of the store is raised, since an
    operator who hears of none will retire the old key.
    """
    async for item in _stale(store, sealer, documents.folder):
        name = item.key.removeprefix(documents.folder)
        with suppress(Conflict, Unreadable):
            if stored := await documents.read(name):
                await documents.rewrite(name, await resealed(name, stored.value), stored, item)


async def reseal_values(store: Store, contents: Contents) -> None:
    async for item in _stale(store, contents.sealer, VALUES):
        with suppress(Conflict, SealError):
            await contents.reseal(item)


async def _stale(store: Store, sealer: Sealer, folder: str) -> AsyncIterator[Listed]:
    async for item in store.scan(folder):
        if "keys" not in item.labels or (sealer.has_old_keys and item.labels["keys"] != sealer.keys_id):
            yield item
