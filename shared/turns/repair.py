"""A tool's schema, made into one that every model API takes. Arguments are still checked against the original.

The result is JSON Schema 2020-12 with no `$ref`. Its root is a plain object, every object has `properties`, and every
array has `items`.
"""

from typing import Any

import jsonschema_rs

from .. import jsontext
from ..api.limits import MAX_TOOL_BYTES
from ..catalog.nullable import pointed_to
from ..jsontext import Object

COMBINERS = ("anyOf", "oneOf", "allOf")

_MAX_NODES = 2000  # References can describe a schema that is exponentially large.
_MAX_BYTES = 2 * MAX_TOOL_BYTES  # And each copy of a node takes its text with it.
_MAX_DEPTH = 24
_ONE = ("items", "additionalProperties", "propertyNames", "contains")
_MAPS = ("properties", "patternProperties")
_KEPT = {
    *("type", "title", "description", "format", "pattern", "enum", "const", "default", "examples", "required"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
}
_AT_ROOT = ("title", "description", "properties", "required", "additionalProperties", "patternProperties")


def repair(schema: Object) -> Object:
    root = _flattened(_Inliner(schema).copy(schema, ("#",), 0))
    return {"type": "object", "properties": {}} | {key: root[key] for key in _AT_ROOT if key in root}


def types_of(schema: Object) -> list[str]:
    declared = schema.get("type", [])
    return [declared] if isinstance(declared, str) else list(declared)


class _Inliner:
    def __init__(self, root: Object) -> None:
        self._root = root
        self._room = _MAX_NODES
        self._bytes = _MAX_BYTES

    def copy(self, node: Any, entered: tuple[str, ...], depth: int) -> Object:
        if not isinstance(node, dict):
            return {}
        self._room -= 1
        if self._bytes < 0:
            return _completed({"type": node["type"]} if _is_kept("type", node.get("type")) else {})
        schema = {key: value for key, value in node.items() if key in _KEPT and _is_kept(key, value)}
        names = [list(node[key]) for key in _MAPS if isinstance(node.get(key), dict)]
        self._bytes -= len(node) + len(jsontext.dumps([schema, names]))
        if self._room < 0 or depth > _MAX_DEPTH:
            return _completed({key: schema[key] for key in ("type", "description") if key in schema})

        def below(child: Any) -> Object:
            return self.copy(child, entered, depth + 1)

        for key in _MAPS:
            if isinstance(node.get(key), dict):
                schema[key] = {name: below(child) for name, child in node[key].items() if child is not False}
        for key in _ONE:
            if isinstance(node.get(key), dict):
                schema[key] = below(node[key])
        if isinstance(node.get("additionalProperties"), bool):
            schema["additionalProperties"] = node["additionalProperties"]
        for key in COMBINERS:
            if isinstance(node.get(key), list) and (
                branches := [below(each) for each in node[key] if each is not False]
            ):
                schema[key] = branches
        if isinstance(positions := node.get("prefixItems", node.get("items")), list) and positions:
            schema |= {"prefixItems": list(map(below, positions)), "items": {}}
        if isinstance(node.get("$ref"), str):
            schema = _both(self._referred(node["$ref"], entered, depth), schema)
        for branch in schema.pop("allOf", ()):
            schema = _both(branch, schema)
        return _completed(schema)

    def _referred(self, reference: str, entered: tuple[str, ...], depth: int) -> Object:
        target = pointed_to(self._root, reference)
        if reference in entered and isinstance(target, dict):
            return self.copy({"type": target.get("type"), "description": "Nested, of the same shape."}, entered, depth)
        return self.copy(target, (*entered, reference), depth + 1)


def _is_kept(key: str, value: Any) -> bool:
    """Older drafts spell some keywords otherwise, and a reference can lead to what was never checked as a schema."""
    try:
        return key in _KEPT and jsonschema_rs.meta.is_valid({key: value})
    except ValueError:
        return False


def _completed(schema: Object) -> Object:
    if "type" not in schema and ("properties" in schema or "items" in schema):
        schema["type"] = "object" if "properties" in schema else "array"
    if "object" in types_of(schema):
        schema.setdefault("properties", {})
    if "array" in types_of(schema):
        schema.setdefault("items", {})
    return schema


def _both(first: Object, second: Object) -> Object:
    """Roughly what satisfies the two. Where they differ, the second speaks."""
    merged = first | second
    if "properties" in first and "properties" in second:
        ours, theirs = first["properties"], second["properties"]
        merged["properties"] = (
            ours | theirs | {name: _both(ours[name], theirs[name]) for name in theirs if name in ours}
        )
    if "items" in first and "items" in second:
        merged["items"] = _both(first["items"], second["items"])
    if "required" in first and "required" in second:
        merged["required"] = list(dict.fromkeys(first["required"] + second["required"]))
    return merged


def _flattened(root: Object) -> Object:
    """No provider takes alternatives at the root, so they become one object with the properties of all."""
    for key in ("anyOf", "oneOf"):
        branches = [_flattened(each) for each in root.get(key, ()) if "object" in types_of(each) or "type" not in each]
        if not branches:
            continue
        shapes: dict[str, dict[str, Object]] = {}
        for branch in branches:
            for name, shape in branch.get("properties", {}).items():
                shapes.setdefault(name, {}).setdefault(jsontext.digest(shape), shape)
        properties = {
            name: {"anyOf": list(each.values())} if len(each) > 1 else next(iter(each.values()))
            for name, each in shapes.items()
        }
        needs = [branch.get("required", []) for branch in branches]
        common = set(needs[0]).intersection(*needs)
        always = [name for name in needs[0] if name in common]
        root = _both({"properties": properties, **({"required": always} if always else {})}, root)
        if any(each != needs[0] for each in needs):
            choices = "; or ".join(", ".join(each) or "nothing more" for each in needs)
            root["description"] = f"{root.get('description', '')} Give {choices}.".strip()
    return root
