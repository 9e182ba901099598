"""Where a schema holds other schemas, and how a place in one is written."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from ..jsontext import Object

ONE = frozenset(
    {"items", "contains", "additionalProperties", "propertyNames", "unevaluatedItems", "unevaluatedProperties"}
    | {"not", "if", "then", "else"}
)
LISTS = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
MAPS = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs"})
HOLDERS = ONE | LISTS | MAPS

type Path = tuple[str | int, ...]


class SchemaError(ValueError):
    """A schema cannot be used. The message goes on from "its inputSchema"."""


def invalid_at(place: str, why: str) -> SchemaError:
    return SchemaError(f"is not valid at {place or 'its root'}: {why}")


def too_costly(why: str) -> SchemaError:
    return SchemaError(f"costs too much to check: {why}")


def subschemas(schema: Object, keys: Iterable[str] = HOLDERS) -> Iterator[Any]:
    for key in filter(schema.__contains__, keys):
        held = schema[key]
        yield from held.values() if key in MAPS and isinstance(held, dict) else held if type(held) is list else [held]


def with_subschemas(schema: Object, change: Callable[[Any, Path], Any]) -> Object:
    """A copy with each subschema changed. `change` also gets the way to it. What has the wrong shape stays."""
    copy = dict(schema)
    for key, held in schema.items():
        if key in ONE:
            copy[key] = change(held, (key,))
        elif key in LISTS and isinstance(held, list):
            copy[key] = [change(each, (key, index)) for index, each in enumerate(held)]
        elif key in MAPS and isinstance(held, dict):
            copy[key] = {name: change(each, (key, name)) for name, each in held.items()}
    return copy


def pointed_to(root: Object, reference: str) -> Any:
    """Follow a `$ref` in a mended schema, whose references are all JSON Pointers that lead somewhere."""
    target: Any = root
    for part in unquote(reference, errors="surrogatepass").split("/")[1:]:
        target = target[int(part) if isinstance(target, list) else part.replace("~1", "/").replace("~0", "~")]
    return target


def types_of(schema: Object) -> list[str]:
    declared = schema.get("type", [])
    return [declared] if isinstance(declared, str) else list(declared)
