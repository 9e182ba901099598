"""Taking arguments that the gateway fills in out of the schema that callers see."""

from collections.abc import Collection, Iterator
from typing import Any

from ..jsontext import Object
from .keywords import Path, pointed_to, subschemas, with_subschemas
from .mending import mend

_SAME_VALUE = ("allOf", "anyOf", "oneOf", "then", "else", "dependentSchemas")


def declared_arguments(schema: Object) -> Object:
    """Each argument's schema by its name, wherever a mended schema declares it."""
    return {name: each for part in _parts(schema, schema, set()) for name, each in part.get("properties", {}).items()}


def without_arguments(schema: Object, names: Collection[str]) -> Object:
    """A copy of the schema without these arguments.

    References may lead into what is taken out, so they are pointed at a whole copy, which `mend` then trims.
    """

    def rebased(node: Any, way: Path = ()) -> Any:
        if not isinstance(node, dict):
            return node
        copy = with_subschemas(node, rebased)
        return copy | {"$ref": f"#/$defs/whole{node['$ref'][1:]}"} if "$ref" in node else copy

    def hidden(node: Any, entered: tuple[int, ...]) -> Any:
        if not isinstance(node, dict) or id(node) in entered:
            return node
        entered = (*entered, id(node))
        copy = with_subschemas(node, lambda each, way: hidden(each, entered) if way[0] in _SAME_VALUE else each)
        if "$ref" in node:
            copy["allOf"] = [*copy.get("allOf", ()), hidden(pointed_to(whole, copy.pop("$ref")), entered)]
        if "properties" in node:
            copy["properties"] = {name: each for name, each in node["properties"].items() if name not in names}
        if "required" in node:
            copy["required"] = [name for name in node["required"] if name not in names]
        if "dependentRequired" in node:
            copy["dependentRequired"] = {
                given: [name for name in needed if name not in names]
                for given, needed in node["dependentRequired"].items()
                if given not in names
            }
        return copy

    whole = {"$defs": {"whole": rebased(schema)}}
    return mend(hidden(whole["$defs"]["whole"], ()) | whole)


def _parts(root: Object, node: Any, seen: set[int]) -> Iterator[Object]:
    if isinstance(node, dict) and id(node) not in seen:
        seen.add(id(node))
        yield node
        for each in (*subschemas(node, _SAME_VALUE), "$ref" in node and pointed_to(root, node["$ref"])):
            yield from _parts(root, each, seen)
