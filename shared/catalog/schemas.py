"""Checking a tool's definition, and a call's arguments against it."""

from typing import Any

import jsonschema_rs

from ..errors import Problem
from ..jsontext import Object
from ..text import one_line
from ..upstream.protocol import header_annotation_fault
from .nullable import with_standard_nulls

_OPTIONAL_PARTS = {"description": str, "title": str, "annotations": dict, "outputSchema": dict, "_meta": dict}


def compile_schema(schema: Object) -> jsonschema_rs.Validator:
    """`offline`: a `$ref` is a server's text, and must never make the gateway fetch a URL or read a file."""
    return jsonschema_rs.validator_for(schema, offline=True, validate_formats=False, mask="the value")


def definition_fault(definition: Any) -> str | None:
    """Why this cannot be offered as a tool, if it cannot."""
    if not isinstance(definition, dict):
        return "it is not an object"
    name, schema = definition.get("name"), definition.get("inputSchema")
    if not isinstance(name, str) or not 0 < len(name) <= 256 or not name.isprintable():
        return "its name must be 1 to 256 printable characters"
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        return "its inputSchema must be the schema of an object"
    for part, kind in _OPTIONAL_PARTS.items():
        if not isinstance(definition.get(part), kind | None):
            return f"its {part} must be {'text' if kind is str else 'an object'}"
    try:
        compile_schema(with_standard_nulls(schema))
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return f"its inputSchema is not valid: {one_line(getattr(error, 'message', None) or str(error), 200)}"
    return header_annotation_fault(schema)


def check_arguments(validator: jsonschema_rs.Validator, arguments: Object) -> None:
    try:
        validator.validate(arguments)
    except jsonschema_rs.ValidationError as error:
        path = "".join(f"/{str(part).replace('~', '~0').replace('/', '~1')}" for part in error.instance_path)
        detail = one_line(f"arguments{path}: {error.message}")
        raise Problem("invalid_arguments", detail, path=path) from None
    except ValueError as error:
        raise Problem("invalid_arguments", one_line(f"arguments cannot be checked: {error}"), path="") from None
