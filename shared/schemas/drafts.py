"""One schema object of an older draft, or of OpenAPI, in the words of JSON Schema 2020-12."""

import re
from typing import Any

from ..jsontext import Object

LATEST = 2020

_DECLARED = re.compile(r"json-schema\.org/draft[-/]0?(\d+)")
_SINCE = {
    **dict.fromkeys(("const", "contains", "propertyNames"), 6),
    **dict.fromkeys(("if", "then", "else"), 7),
    **dict.fromkeys(("dependentRequired", "dependentSchemas", "minContains", "maxContains", "$recursiveRef"), 2019),
    **dict.fromkeys(("unevaluatedItems", "unevaluatedProperties", "$anchor"), 2019),
    **dict.fromkeys(("prefixItems", "$dynamicRef"), 2020),
}
_BESIDE_A_REFERENCE = ("$ref", "title", "description", "default", "examples", "deprecated", "nullable", "x-nullable")
_MAY_REFUSE_NULL = ("$ref", "anyOf", "oneOf", "allOf", "not", "const")


class NotNull(dict[str, Any]):
    """The branch that `or_null` sets beside null, which must not be given one of its own."""


def draft_of(root: Object) -> int:
    """The draft that a schema names: 3 to 7, 2019 or 2020. With none that we know, it is the latest, as MCP says."""
    found = _DECLARED.search(str(root.get("$schema"))[:200])
    return int(found[1]) if found and int(found[1]) in (3, 4, 6, 7, 2019) else LATEST


def upgraded(schema: Object, draft: int) -> Object:
    """Rewrite one schema object in the keywords of 2020-12.

    An old spelling is understood whatever the draft, since it can mean nothing else.
    """
    if draft <= 7 and "$ref" in schema:  # There, all that stands beside a reference is ignored.
        return {key: schema[key] for key in schema if key in _BESIDE_A_REFERENCE}
    schema = {key: value for key, value in schema.items() if _SINCE.get(key, 0) <= draft}
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    rest = schema.pop("additionalItems", None)
    if isinstance(schema.get("items"), list) and schema["items"]:
        schema["prefixItems"] = schema.pop("items")
        schema |= {} if rest is None else {"items": rest}
    if isinstance(schema.get("dependencies"), dict):
        _split_dependencies(schema)
    _gather_required(schema)
    for key in ("$recursiveRef", "$dynamicRef"):  # A tool's schema is one document, so these lead to one place.
        if key in schema:
            both = schema["allOf"] if isinstance(schema.get("allOf"), list) else []
            reference = {"$ref": schema.pop(key)}
            schema |= {"allOf": [*both, reference]} if "$ref" in schema else reference
    return schema


def is_nullable(schema: Any) -> bool:
    """Whether it has OpenAPI's `nullable`, or Swagger's `x-nullable`."""
    return isinstance(schema, dict) and (schema.get("nullable") is True or schema.get("x-nullable") is True)


def or_null(given: Object) -> Object:
    schema = {key: value for key, value in given.items() if key not in ("nullable", "x-nullable", *_MAY_REFUSE_NULL)}
    if isinstance(types := schema.get("type"), str) and types != "null":
        schema["type"] = [types, "null"]
    elif isinstance(types, list) and "null" not in types:
        schema["type"] = [*types, "null"]
    if isinstance(values := schema.get("enum"), list) and None not in values:
        schema["enum"] = [*values, None]
    if rest := {key: given[key] for key in _MAY_REFUSE_NULL if key in given}:
        schema["anyOf"] = [NotNull(rest), {"type": "null"}]
    return schema


def _split_dependencies(schema: Object) -> None:
    parts: dict[str, Object] = {}
    for name, needs in schema.pop("dependencies").items():
        key = "dependentRequired" if isinstance(needs, list | str) else "dependentSchemas"
        parts.setdefault(key, {})[name] = [needs] if isinstance(needs, str) else needs
    for key, part in parts.items():
        schema[key] = part | schema[key] if isinstance(schema.get(key), dict) else schema.get(key, part)


def _gather_required(schema: Object) -> None:
    """In draft 3, a property says for itself that it is required."""
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    properties, required = schema.get("properties"), schema.get("required", [])
    if isinstance(properties, dict) and isinstance(required, list):
        own = (name for name, each in properties.items() if isinstance(each, dict) and each.get("required") is True)
        if more := [name for name in own if name not in required]:
            schema["required"] = required + more
