"""OpenAPI's `nullable: true` and Swagger's `x-nullable`, said in JSON Schema's own words."""

from typing import Any
from urllib.parse import unquote

from .. import jsontext
from ..api.limits import MAX_SUBSCHEMAS
from ..jsontext import Object

_HOLDS_SCHEMAS = (
    *("items", "prefixItems", "additionalItems", "contains", "additionalProperties", "unevaluatedProperties"),
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else", "propertyNames", "unevaluatedItems"),
)
_NAMES_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions")
_MAY_REFUSE_NULL = ("$ref", "anyOf", "oneOf", "allOf", "not", "const")


def pointed_to(root: Object, reference: str) -> Any:
    """What a `$ref` that is a JSON Pointer within `root` leads to; None for any other."""
    target: Any = root if reference == "#" or reference.startswith("#/") else None
    for part in unquote(reference).split("/")[1:]:
        name = part.replace("~1", "/").replace("~0", "~")
        if isinstance(target, list):
            target = target[int(name)] if name.isdecimal() and len(name) < 9 and int(name) < len(target) else None
        else:
            target = target.get(name) if isinstance(target, dict) else None
    return target


def with_standard_nulls(root: Object) -> Object:
    """Allowing null can move a schema's parts. So what each `$ref` leads to is copied into `$defs`, and found there."""
    if b'nullable":true' not in jsontext.dumps(root):
        return root
    targets: dict[str, Any] = {}
    pending: list[str] = []
    room = 2 * MAX_SUBSCHEMAS  # Each once where it stands, and once as a target.

    def target_of(schema: Any) -> Any:
        reference = schema.get("$ref") if isinstance(schema, dict) else None
        return pointed_to(root, reference) if isinstance(reference, str) and reference != "#" else None

    def convert(given: Any) -> Any:
        nonlocal room
        if (room := room - 1) < 0:
            raise ValueError(f"it has more than the limit of {MAX_SUBSCHEMAS} subschemas")
        if isinstance(given, list):
            return list(map(convert, given))
        if not isinstance(given, dict):
            return given
        schema = given | {key: convert(given[key]) for key in _HOLDS_SCHEMAS if key in given}
        for key in _NAMES_SCHEMAS:
            if isinstance(given.get(key), dict):
                schema[key] = {name: convert(each) for name, each in given[key].items()}
        if (target := target_of(given)) is not None:
            if (name := jsontext.digest(given["$ref"])) not in targets:
                room -= len(jsontext.dumps(target)) // 200  # A copy takes its text with it.
                targets[name] = target
                pending.append(name)
            schema["$ref"] = f"#/$defs/{name}"
        # Of a `oneOf`, a null may now match several branches, which would refuse it.
        branches = given["oneOf"] if isinstance(given.get("oneOf"), list) else []
        return _or_null(schema) if any(map(_is_nullable, (given, *branches, *map(target_of, branches)))) else schema

    converted: Object = convert(root)
    for name in pending:  # It grows meanwhile.
        targets[name] = convert(targets[name])
    own = converted.get("$defs", {})
    return converted | {"$defs": own | targets} if targets and isinstance(own, dict) else converted


def _is_nullable(schema: Any) -> bool:
    return isinstance(schema, dict) and (schema.get("nullable") is True or schema.get("x-nullable") is True)


def _or_null(schema: Object) -> Object:
    if isinstance(types := schema.get("type"), str | list) and "null" not in types:
        schema["type"] = [types, "null"] if isinstance(types, str) else [*types, "null"]
    if isinstance(values := schema.get("enum"), list) and None not in values:
        schema["enum"] = [*values, None]
    if rest := {key: schema.pop(key) for key in _MAY_REFUSE_NULL if key in schema}:
        schema["anyOf"] = [rest, {"type": "null"}]
    return schema
