"""A tool's mended schema, made into one that every model API takes. Arguments are checked against the mended one.

The result has no `$ref`. Its root is a plain object, every object has `properties`, and every array has `items`.

Writing references out can multiply a schema. If it would grow too much, each shape is written out once, where it is
nearest the root, and elsewhere is named.
"""

import math
from collections import deque
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from .. import jsontext
from ..jsontext import Object
from ..schemas.keywords import pointed_to, subschemas, types_of
from ..schemas.patterns import is_portable

_MAX_COPIES = 2000
_MAX_DEPTH = 24
_SMALL_SHAPE_BYTES = 80
_COMBINERS = ("anyOf", "oneOf", "allOf")
_ONE = ("items", "additionalProperties", "propertyNames", "contains")
_MAPS = ("properties", "patternProperties")
_SHOWN = (*_MAPS, *_ONE, *_COMBINERS, "prefixItems")
_KEPT = {
    *("type", "title", "description", "format", "pattern", "enum", "const", "default", "examples", "required"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
}
_AT_ROOT = ("title", "description", "properties", "required", "additionalProperties", "patternProperties")


class _TooLarge(Exception):
    pass


def repair(schema: Object, max_bytes: int) -> Object:
    for repeats in (math.inf, 1, 0):
        with suppress(_TooLarge):
            repaired = _as_root(_Inliner(schema, repeats, max_bytes).run())
            if len(jsontext.dumps(repaired)) <= max_bytes:
                return repaired
    return _as_root(_Inliner(schema, -1, math.inf).run())


def _as_root(schema: Object) -> Object:
    root = _flattened(schema)
    return {"type": "object", "properties": {}} | {key: root[key] for key in _AT_ROOT if key in root}


class _Inliner:
    def __init__(self, root: Object, repeats: float, max_bytes: float) -> None:
        """A shape is written out again if at most `repeats` references lead to it. Below 0, it gets a bare title."""
        self._root = root
        self._repeats = repeats
        self._bytes = max_bytes
        self._copies = 0
        self._distances, self._names = _survey(root) if repeats < math.inf else ({}, {})
        self._written: set[int] = set()

    def run(self) -> Object:
        return self._copy(self._root, (id(self._root),), 0)

    def _copy(self, node: Any, entered: tuple[int, ...], depth: int) -> Object:
        if not isinstance(node, dict):
            return {}
        schema = _own_keywords(node)
        if id(node) in self._written:
            self._copies += 1
            self._bytes -= len(jsontext.dumps([schema, list(node.get("properties", ()))]))
            if self._bytes < 0 or (self._copies > _MAX_COPIES and self._repeats >= 0):
                raise _TooLarge
        elif id(node) in self._names:
            schema["title"] = self._names[id(node)]
        self._written.add(id(node))
        if depth > _MAX_DEPTH:
            return _completed({key: schema[key] for key in ("type", "description") if key in schema})

        def below(child: Any) -> Object:
            return self._copy(child, entered, depth + 1)

        for key in filter(node.__contains__, _SHOWN):
            held = node[key]
            if key in _MAPS:
                schema[key] = {name: below(child) for name, child in held.items() if child is not False}
            elif key == "prefixItems":
                schema |= {key: list(map(below, held)), "items": {}}
            elif key in _COMBINERS:
                schema |= {key: branches} if (branches := [below(each) for each in held if each is not False]) else {}
            elif isinstance(held, dict):
                schema[key] = below(held)
            elif key == "additionalProperties":
                schema[key] = held
        if "$ref" in node:
            schema = _both(self._referred(pointed_to(self._root, node["$ref"]), entered, depth), schema)
        for branch in schema.pop("allOf", ()):
            schema = _both(branch, schema)
        return _completed(_with_portable_patterns(schema))

    def _referred(self, target: Any, entered: tuple[int, ...], depth: int) -> Object:
        if not isinstance(target, dict):
            return {}
        is_nearest = self._distances.get(id(target)) == len(entered) and id(target) not in self._written
        may_repeat = len(entered) <= self._repeats or (self._repeats >= 0 and _is_small(target))
        if id(target) not in entered and (is_nearest or may_repeat):
            return self._copy(target, (*entered, id(target)), depth + 1)
        name = self._names.get(id(target))
        if self._repeats < 0:
            return {"title": name or "root"}
        words = f"The same shape as {name}." if name else "Nested, of the same shape."
        return _completed({key: target[key] for key in ("type",) if key in target} | {"description": words})


def _survey(root: Object) -> tuple[dict[int, int], dict[int, str]]:
    """How few references lead to each subschema, and a name for each that one leads to."""
    distances: dict[int, int] = {}
    names: dict[int, str] = {}
    waiting: deque[tuple[Any, int]] = deque([(root, 0)])
    while waiting:
        node, distance = waiting.popleft()
        if isinstance(node, dict) and id(node) not in distances:
            distances[id(node)] = distance
            waiting.extendleft((child, distance) for child in subschemas(node, _SHOWN))
            if "$ref" in node and isinstance(target := pointed_to(root, node["$ref"]), dict):
                waiting.append((target, distance + 1))
                if target is not root and not _is_small(target):
                    names[id(target)] = _name_in(node["$ref"])
    return distances, names


def _name_in(reference: str) -> str:
    """`#/$defs/Address` is `Address`, and `#/properties/to/items` is `to.items`."""
    parts = [part for part in unquote(reference).split("/")[1:] if part not in ("$defs", "properties")]
    return ".".join(parts[-3:])[-60:] or "properties"


def _is_small(schema: Object) -> bool:
    """Naming it would save nothing."""
    return schema.keys() <= _KEPT and len(jsontext.dumps(schema)) <= _SMALL_SHAPE_BYTES


def _own_keywords(node: Object) -> Object:
    return {key: value for key, value in node.items() if key in _KEPT and (key != "enum" or value)}


def _with_portable_patterns(schema: Object) -> Object:
    """The others still reach the model, as words."""
    notes = []
    if not is_portable(schema.get("pattern", "")):
        notes.append(f"(pattern: {schema.pop('pattern')})")
    if not all(map(is_portable, schema.get("patternProperties", ()))):
        notes.append(f"(patterns of names: {', '.join(schema.pop('patternProperties'))})")
        schema["additionalProperties"] = True
    return schema | {"description": " ".join([schema.get("description", ""), *notes]).lstrip()} if notes else schema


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
