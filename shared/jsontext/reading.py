"""Parsing a long text in slices.

A pattern finds a run of whole items that fits in a slice, and the C parser reads that run. Only an item that is too
long or too deep for a run is taken apart here.
"""

import json
import re
from functools import cache
from typing import Any

from ..pacing import SLICE, Pace, pause
from .whole import DECODER, loads, text_of, too_deep

_SMALL_CHARS = 4 * SLICE
_WHOLE_CHARS = 16 * SLICE
_RUN_DEPTH = 16
_STEP_WORK = 64
_SPACE = re.compile(r"[ \t\n\r]*+")
_CHARACTERS = re.compile(r'(?:[^"\\]++|\\[^u]|\\u[^"\\]{4})*+')


async def aloads(data: bytes | bytearray | str, *, max_depth: int | None = None) -> Any:
    """`loads`, for a text whose size a caller or a server decides."""
    if len(data) <= _SMALL_CHARS:
        return loads(data, max_depth=max_depth)
    if len(data) <= _WHOLE_CHARS:  # Slices cost more, and many texts half read would take more memory than one.
        await pause("whole texts")
        return loads(data, max_depth=max_depth)
    try:
        return await Reader(text_of(data), DECODER).read(max_depth)
    except RecursionError:
        raise too_deep(max_depth) from None


@cache
def _run() -> re.Pattern[str]:
    """Items, each with its comma. It finds only where they end: whether they are JSON is for the parser to say."""
    string = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
    part = string
    for _ in range(_RUN_DEPTH):
        part = rf'{string}|[\[{{](?:[^"\[\]{{}}]++|{part})*+[\]}}]'
    return re.compile(rf'(?:[ \t\n\r]*+(?:[^"\[\]{{}},]++|{part})++,)*+', re.DOTALL)


class Reader:
    """Parses a long text in slices. Its errors are the C parser's, word for word."""

    def __init__(self, text: str, decoder: json.JSONDecoder, window: int = SLICE) -> None:
        self._text, self._decoder, self._window = text, decoder, window
        self._at = 0
        self._deepest = 0
        self._pace = Pace()

    async def read(self, max_depth: int | None = None) -> Any:
        await self._pace.spend(len(self._text))
        value = await self._value(1)
        if await self._peek():
            raise self._error("Extra data", self._at)
        if max_depth and self._deepest + _RUN_DEPTH > max_depth and await self._is_deeper([value], max_depth):
            raise too_deep(max_depth)
        return value

    async def _value(self, depth: int) -> Any:
        first = await self._peek()
        if first == '"':
            return await self._string()
        if first not in ("[", "{"):
            start = self._at
            value, self._at = self._decoder.raw_decode(self._text, start)
            await self._pace.spend(self._at - start)
            return value
        self._deepest = max(self._deepest, depth)
        self._at += 1
        found: Any = [] if first == "[" else {}
        last, kind, add = ("]", "array", found.extend) if first == "[" else ("}", "object", found.update)
        comma = None
        while (following := await self._peek()) != last:
            if run := await self._items(first, last):
                add(run)
                comma = self._at - 1
                continue
            add([await self._value(depth + 1)] if first == "[" else [await self._member(following, depth + 1)])
            if (following := await self._peek()) != ",":
                comma = None
                break
            comma, self._at = self._at, self._at + 1
        if following != last:
            raise self._error("Expecting ',' delimiter", self._at)
        if comma is not None:
            raise self._error(f"Illegal trailing comma before end of {kind}", comma)
        self._at += 1
        return found

    async def _items(self, first: str, last: str) -> Any:
        """The run that starts here, if there is one."""
        start = self._at
        self._at = self._end_of(_run())
        await self._pace.spend(max(self._at - start, SLICE // 4))  # To find no run can take a whole window, too.
        try:
            return self._at > start and self._decoder.decode(first + self._text[start : self._at - 1] + last)
        except json.JSONDecodeError as error:
            raise self._error(error.msg, start - 1 + error.pos) from None

    async def _member(self, first: str, depth: int) -> tuple[str, Any]:
        if first != '"':
            raise self._error("Expecting property name enclosed in double quotes", self._at)
        key = await self._string()
        if await self._peek() != ":":
            raise self._error("Expecting ':' delimiter", self._at)
        self._at += 1
        return key, await self._value(depth)

    async def _string(self) -> str:
        opening, parts = self._at, []
        self._at += 1
        while True:
            start, end = self._at, self._end_of(_CHARACTERS)
            is_last = end == start or self._text[end : end + 1] in ('"', "")
            # The last part runs on into what follows it, which is the closing quote or the fault.
            quoted = '"' + (self._text[start : end + 12] if is_last else self._text[start:end] + '"')
            try:
                part, length = self._decoder.raw_decode(quoted)
            except json.JSONDecodeError as error:
                raise self._error(error.msg, start - 1 + error.pos if error.pos else opening) from None
            self._at = start - 1 + length if is_last else end
            if not is_last and len(part) > 1 and "\ud800" <= part[-1] <= "\udbff" and self._text[end - 1] != part[-1]:
                part, self._at = part[:-1], end - len(r"\ud800")  # It is read again with its other half.
            parts.append(part)
            await self._pace.spend(length // 2)
            if is_last:
                return "".join(parts)

    async def _peek(self) -> str:
        """The next character that is not white space."""
        while (end := self._end_of(_SPACE)) > self._at:
            await self._pace.spend((end - self._at) // 8)
            self._at = end
        await self._pace.spend(_STEP_WORK)
        return self._text[end : end + 1]

    async def _is_deeper(self, values: Any, limit: int) -> bool:
        for value in values:
            await self._pace.spend(8)
            if isinstance(value, dict | list) and (
                not limit or await self._is_deeper(value.values() if isinstance(value, dict) else value, limit - 1)
            ):
                return True
        return False

    def _end_of(self, pattern: re.Pattern[str]) -> int:
        match = pattern.match(self._text, self._at, self._at + self._window)
        return match.end() if match else self._at

    def _error(self, message: str, position: int) -> ValueError:
        return json.JSONDecodeError(message, self._text, position)
