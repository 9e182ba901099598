"""Customer data in the store. It is always sealed: a small value inside its document, and a large one beside it.

In a document, a sealed value is a text that starts with NUL, which no value that is kept in the clear does:

    NUL = <ciphertext>       the value itself
    NUL @ <name> <weight>    the item `values/<id>-<name>`, and the memory that it takes once it is parsed
    NUL                      a value that has been erased

Each is bound to the id of its call, so that it cannot be moved to another.
"""

import secrets
from typing import Any, TypeIs

from .. import jsontext, memory
from .interface import ANY, Listed, Store
from .sealing import Sealer, SealError

VALUES = "values/"
ERASED = "\0"
MAX_INSIDE_BYTES = 32 * 2**10

_INSIDE, _BESIDE = "\0=", "\0@"


def is_sealed(value: object) -> TypeIs[str]:
    return isinstance(value, str) and value.startswith(ERASED)


def weight_of(value: object) -> int:
    """The memory that a value which lies beside its document takes; 0 for any other."""
    weight = value.rpartition(" ")[2] if is_sealed(value) and value.startswith(_BESIDE) else ""
    return int(weight) if weight.isdecimal() else 0


def user_label(owner: str) -> dict[str, str]:
    """The label by which all that is kept of one user is found, in any workspace. It takes an owner or an address."""
    return {"user": jsontext.digest(owner.rpartition("\n")[2].lower())}


def id_of(item: Listed) -> str:
    return item.key.removeprefix(VALUES).partition("-")[0]


class Contents:
    def __init__(self, store: Store, sealer: Sealer) -> None:
        self.sealer = sealer
        self._store = store

    def labels(self, owner: str) -> dict[str, str]:
        """The labels of an item that holds this owner's data."""
        return user_label(owner) | {"keys": self.sealer.keys_id}

    def seal(self, value: Any, call_id: str) -> str:
        """Seal a value to keep inside its document. One that is sealed already is moved to the current key."""
        if not is_sealed(value):
            return _INSIDE + self.sealer.seal(value, _place(call_id))
        if value.startswith(_INSIDE):
            return _INSIDE + self.sealer.renew(value.removeprefix(_INSIDE), _place(call_id))
        return value

    async def keep(self, value: jsontext.Object | str, call_id: str, owner: str, name: str | None = None) -> str:
        """Seal a value, and if it is large write it beside its document. Call this before writing the document."""
        if is_sealed(value):
            return value
        data = await jsontext.adumps(value)
        if len(data) <= MAX_INSIDE_BYTES:
            return _INSIDE + self.sealer.seal_json(data, _place(call_id))
        name = name or secrets.token_hex(6)
        key = f"{VALUES}{call_id}-{name}"
        sealed = self.sealer.seal_bytes(data, key)
        await self._store.put(key, sealed, ANY, self.labels(owner) | {"size": str(len(sealed))})
        return f"{_BESIDE}{name} {memory.weight(data)}"

    def open_inside(self, value: Any, call_id: str) -> Any:
        """Decrypt a value that is kept inside its document.

        Raises `SealError` if it has been erased, or its key is gone.
        """
        if not is_sealed(value):
            return value
        if value == ERASED:
            raise SealError("it has been erased")
        return self.sealer.open(value.removeprefix(_INSIDE), _place(call_id))

    async def open(self, value: Any, call_id: str, party: str | None) -> Any:
        """As `open_inside`, wherever it lies. It draws on the memory budget as `party`; None if that has been done."""
        if not (weight := weight_of(value)):
            return self.open_inside(value, call_id)
        if party is not None:
            await memory.cover(weight, party)
        data = await self._read(key_of(value, call_id))
        if party is not None:
            await memory.settle(data)
        return await jsontext.aloads(data)

    async def reseal(self, item: Listed) -> None:
        """Put a value that lies beside its document under the current key."""
        with memory.Lease():
            await memory.cover(item.size, VALUES)
            sealed = self.sealer.seal_bytes(await self._read(item.key), item.key)
            labels = {**item.labels, "keys": self.sealer.keys_id, "since": f"{item.changed_at:.3f}"}
            await self._store.put(item.key, sealed, item.etag, labels)

    async def discard(self, value: object, call_id: str) -> None:
        if is_sealed(value) and weight_of(value):
            await self._store.delete(key_of(value, call_id))

    async def _read(self, key: str) -> bytes:
        item = await self._store.get(key)
        if item is None or item.data is None:
            raise SealError("it is no longer kept")
        return self.sealer.open_bytes(item.data, key)


def key_of(value: str, call_id: str) -> str:
    return f"{VALUES}{call_id}-{value.removeprefix(_BESIDE).partition(' ')[0]}"


def _place(call_id: str) -> str:
    return f"content/{call_id}"
