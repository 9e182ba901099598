"""What generators get wrong in one schema object, where the meaning is plain. Anything else is left to be refused."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .. import jsontext
from ..jsontext import Object
from .keywords import LISTS, MAPS
from .patterns import respelt

_DROP = object()
_TYPES = {name: name for name in ("string", "integer", "number", "boolean", "object", "array", "null")} | {
    **dict.fromkeys(("str", "text"), "string"),
    **dict.fromkeys(("int", "long", "int32", "int64"), "integer"),
    **dict.fromkeys(("float", "double", "decimal"), "number"),
    **dict.fromkeys(("dict", "map"), "object"),
    "bool": "boolean",
    "list": "array",
    "none": "null",
    "any": "any",
    "mixed": "any",
}


def as_schema(given: Any) -> Any:
    """Read a value that stands where a schema should.

    PHP writes an empty object as `[]`, and people write a type's name for its schema.
    """
    if given is None or given == []:
        return {}
    return {"type": given} if isinstance(given, str) and given.lower() in _TYPES else _flag(given)


def without_slips(given: Object) -> Object:
    schema = {}
    for key, value in given.items():
        if key in _MENDS:  # Go and Java write null for a keyword that is not set.
            value = _DROP if value is None else _MENDS[key](value)
        if value is not _DROP:
            schema[key] = value
    return schema


def _flag(value: Any) -> Any:
    return value.lower() == "true" if isinstance(value, str) and value.lower() in ("true", "false") else value


def _number(value: Any) -> Any:
    if isinstance(value, str) and len(value) < 40:
        with suppress(ValueError):
            return jsontext.loads(value.lower())
    return value


def _type(value: Any) -> Any:
    given = value if isinstance(value, list) else [value]
    if not all(isinstance(each, str | None) for each in given):
        return value
    names = list(dict.fromkeys("null" if each is None else _TYPES.get(each.lower(), each) for each in given))
    if not names or "any" in names:
        return _DROP
    return names if isinstance(value, list) else names[0]


def _required(value: Any) -> Any:
    if isinstance(value := _flag(value), str):
        return [value]
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return list(dict.fromkeys(value))
    return _DROP if value == {} else value


def _note(kind: type) -> Callable[[Any], Any]:
    """An annotation decides nothing, so a wrong one can go."""
    return lambda value: value if isinstance(value, kind) else _DROP


_COUNTS = ("Length", "Items", "Properties", "Contains")
_MENDS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("items", "additionalItems", "additionalProperties", "not", "enum", "$ref"), lambda value: value),
    **dict.fromkeys((*MAPS, "dependencies", "dependentRequired"), lambda value: {} if value == [] else value),
    **dict.fromkeys(LISTS, lambda value: value or _DROP),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"), _number),
    **dict.fromkeys((f"{end}{what}" for end in ("min", "max") for what in _COUNTS), _number),
    **dict.fromkeys(("uniqueItems", "nullable", "x-nullable"), _flag),
    **dict.fromkeys(("title", "description", "format", "$comment", "contentEncoding", "contentMediaType"), _note(str)),
    **dict.fromkeys(("deprecated", "readOnly", "writeOnly"), _note(bool)),
    "examples": lambda value: value if isinstance(value, list) else [value],
    "pattern": lambda value: respelt(value) if isinstance(value, str) else value,
    "required": _required,
    "type": _type,
}
