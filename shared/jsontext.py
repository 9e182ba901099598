"""JSON as the gateway reads and writes it: strict, bounded in depth, and exact for integers of any size."""

import dataclasses
import hashlib
import json
import math
from collections.abc import Callable
from functools import cache
from typing import Any

type Object = dict[str, Any]


def loads(data: bytes | str, *, max_depth: int | None = None) -> Any:
    """Parse JSON, or raise a ValueError that names the cause."""
    try:
        text = data if isinstance(data, str) else data.decode()
        value = _decode(text.removeprefix("\ufeff"))
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start} is not UTF-8") from None
    except RecursionError:
        raise ValueError(f"it is nested more than {max_depth or 1000} levels deep") from None
    if max_depth and text.count("{") + text.count("[") > max_depth and _is_deeper(value, max_depth):
        raise ValueError(f"it is nested more than {max_depth} levels deep")
    return value


def dumps(value: Any) -> bytes:
    """Compact JSON. A dataclass is an object, less the optional fields that are None."""
    # Half a surrogate pair, which JavaScript servers emit when they cut a string, goes back out as it came.
    return _encode(value).encode("utf-8", "backslashreplace")


async def aloads(data: bytes | str, *, max_depth: int | None = None) -> Any:
    """`loads`, for a text whose size a caller or a server decides."""
    return loads(data, max_depth=max_depth)


async def adumps(value: Any) -> bytes:
    """`dumps`, for a value whose size a caller or a server decides."""
    return dumps(value)


def digest(*values: Any) -> str:
    """32 hexadecimal digits that are the same for equal JSON values, whatever the order of their keys."""
    return hashlib.sha256(_encode_sorted(values).encode()).hexdigest()[:32]


def value_digest(*values: Any) -> str:
    """As `digest`, and also whether a whole number is written `20` or `20.0`."""
    return digest(_decode_whole(_encode_sorted(values)))


def as_object(value: Any) -> Object:
    """A dataclass's fields, less the optional ones that are None."""
    kind: type = type(value)
    return {name: item for name, always in _fields(kind) if (item := getattr(value, name)) is not None or always}


def _is_deeper(value: Any, limit: int) -> bool:
    level = [value]
    for _ in range(limit):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
    return bool(level)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


@cache
def _fields(kind: type) -> tuple[tuple[str, bool], ...]:
    return tuple((field.name, field.default is not None) for field in dataclasses.fields(kind))


def _plain(value: Any) -> Any:
    return sorted(value) if isinstance(value, frozenset) else as_object(value)


def _whole(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


_decode_whole = json.JSONDecoder(parse_float=_whole).decode
_decode: Callable[[str], Any] = json.JSONDecoder(parse_float=_finite, parse_constant=_finite).decode
_encode = json.JSONEncoder(
    separators=(",", ":"), ensure_ascii=False, allow_nan=False, check_circular=False, default=_plain
).encode
_encode_sorted = json.JSONEncoder(separators=(",", ":"), sort_keys=True, default=_plain).encode
