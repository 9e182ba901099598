"""Fields that a later release wrote and this one does not know. During a rolling update, a rewrite must keep them."""

from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from .. import jsontext


@dataclass(frozen=True, slots=True)
class Unknown:
    """Those of one object, and by key or position those of the objects inside it."""

    own: jsontext.Object
    inside: dict[str | int, "Unknown"]


def unknown_in(raw: Any, value: Any) -> Unknown | None:
    """What the JSON `raw` has, and `value`, which was made from it, has no field for."""
    parts = _parts(value)
    own = {name: item for name, item in raw.items() if name not in parts} if is_dataclass(value) else {}
    given = dict(enumerate(raw)) if parts and isinstance(raw, list) else raw
    inside = {key: found for key, part in parts.items() if key in given and (found := unknown_in(given[key], part))}
    return Unknown(own, inside) if own or inside else None


def restored(value: Any, unknown: Unknown | None) -> Any:
    """`value`, ready to encode, with the unknown fields back in those of their objects that it still has."""
    if unknown is None or not _parts(value):
        return value
    if isinstance(value, list | tuple):
        return [restored(item, unknown.inside.get(index)) for index, item in enumerate(value)]
    known = value if isinstance(value, dict) else jsontext.as_object(value)
    return unknown.own | {name: restored(item, unknown.inside.get(name)) for name, item in known.items()}


def _parts(value: Any) -> dict[Any, Any]:
    """A dataclass's fields, or the items of a collection of dataclasses. Plain JSON is kept whole, and has none."""
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, dict) and is_dataclass(next(iter(value.values()), None)):
        return value
    if isinstance(value, list | tuple) and value and is_dataclass(value[0]):
        return dict(enumerate(value))
    return {}
