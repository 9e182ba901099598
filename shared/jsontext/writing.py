"""Writing a large value in slices: the C encoder is given as many items at a time as make one."""

import heapq
import json
from collections.abc import Iterator
from itertools import batched, islice
from typing import Any

from ..pacing import SLICE, Pace
from .whole import ENCODER, dumps, plain

_SMALL = 4 * SLICE
"""A size is in characters of text, which are quicker to write than dense JSON is to parse."""
_ITEM_SIZE = 32
_SORTED_KEYS = 2048


async def adumps(value: Any) -> bytes:
    """`dumps`, for a value whose size a caller or a server decides. It must not be changed meanwhile."""
    return dumps(value) if is_small(value) else await Writer(ENCODER).write(value)


def is_small(value: Any) -> bool:
    """Whether it can be written in one go. Finding out takes no longer than a slice, however large it is."""
    return _size(value) <= _SMALL


def _size(value: Any) -> int:
    """Roughly; and counted only until it is known not to be small."""
    size, pending = 0, [value]
    for each in pending:
        if isinstance(each, str):
            size += len(each)
        elif isinstance(each, (dict, list, tuple)):
            if (size := size + _ITEM_SIZE * len(each)) > _SMALL:
                break
            pending += each
            if isinstance(each, dict):
                pending += each.values()
        elif isinstance(each, int):
            size += each.bit_length()
        elif each is not None and not isinstance(each, float):
            pending.append(plain(each))
    return size


class Writer:
    def __init__(self, encoder: json.JSONEncoder) -> None:
        self._encoder = encoder
        self._parts: list[bytes] = []
        self._pace = Pace()

    async def write(self, value: Any) -> bytes:
        await self._value(value)
        return b"".join(self._parts)

    async def _value(self, value: Any) -> None:
        if await self._measure(value) <= _SMALL or isinstance(value, int):
            self._add(self._encoder.encode(value))
        elif isinstance(value, str):
            self._add('"')
            for start in range(0, len(value), _SMALL):
                self._add(self._encoder.encode(value[start : start + _SMALL])[1:-1])
                await self._pace.spend(SLICE)
            self._add('"')
        elif isinstance(value, dict):
            await self._items(((key, value[key]) for key in await self._keys(value)), dict, "{}")
        elif isinstance(value, list | tuple):
            await self._items(iter(value), list, "[]")
        else:
            await self._value(plain(value))

    async def _items(self, items: Iterator[Any], kind: type, brackets: str) -> None:
        """The number in a batch follows the size of the last."""
        waiting: list[Any] = []
        count, separator = 1, brackets[0]
        while waiting := waiting + list(islice(items, max(0, count - len(waiting)))):
            size = await self._measure(batch := kind(waiting[:count]))
            if size > _SMALL and count > 1:
                count //= 2
                continue
            self._add(separator)
            if size <= _SMALL:
                self._add(self._encoder.encode(batch)[1:-1])
            elif kind is dict:
                await self._member(*waiting[0])
            else:
                await self._value(waiting[0])
            del waiting[:count]
            count, separator = count * 2 if size < _SMALL // 2 else count, ","
        self._add(brackets[1])

    async def _member(self, key: Any, value: Any) -> None:
        if isinstance(key, str):
            await self._value(key)
        else:
            self._add(self._encoder.encode({key: 0}).removeprefix("{").removesuffix(":0}"))
        self._add(":")
        await self._value(value)

    async def _keys(self, value: dict[Any, Any]) -> Iterator[Any]:
        if not self._encoder.sort_keys:
            return iter(value)
        runs = []
        for keys in batched(value, _SORTED_KEYS, strict=False):
            runs.append(sorted(keys))
            await self._pace.spend(8 * len(keys))
        return iter(heapq.merge(*runs))

    async def _measure(self, value: Any) -> int:
        size = _size(value)
        await self._pace.spend(_ITEM_SIZE + size // 2)
        return size

    def _add(self, text: str) -> None:
        self._parts.append(text.encode("utf-8", "backslashreplace"))
