"""A program that checks one value against one schema, and says where it is wrong.

The validator cannot be interrupted and holds the GIL, so a check that may be slow runs here, where it can be ended.
It imports nothing of the gateway's, and so starts quickly.
"""

import json
import marshal
import sys
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import quote

import jsonschema_rs

type Path = list[str | int]
type Verdict = tuple[Path, str] | None

OPTIONS: dict[str, Any] = {"offline": True, "validate_formats": False, "mask": "the value"}
"""`offline`: a `$ref` is a server's text, and must never make the gateway fetch a URL or read a file."""

_MAX_BYTES = 512 * 2**20
_MAX_SECONDS = 10
_MAX_UNIONS = 200
_ROOT = "urn:tool"


def pointer(path: Path) -> str:
    return "".join(f"/{str(part).replace('~', '~0').replace('/', '~1')}" for part in path)


def first_fault(validator: jsonschema_rs.Validator, value: Any) -> Verdict:
    try:
        validator.validate(value)
    except jsonschema_rs.ValidationError as error:
        return list(error.instance_path), error.message
    return None


def nearest_fault(schema: dict[str, Any], value: Any) -> Verdict:
    """The validator's own report of a union has every fault of every branch. This follows the branch that was meant."""
    whole = jsonschema_rs.validator_for(schema, **OPTIONS)
    if whole.is_valid(value):
        return None
    places = dict(_places(schema, []))
    registry = jsonschema_rs.Registry([(_ROOT, schema)])
    unions: list[list[str]] = []

    class Union:
        def __init__(self, parent: Any, branches: list[Any], path: Path) -> None:
            self.keyword = path[-1]
            self.branches = [
                f"{places[json.dumps(branches, sort_keys=True)]}/{index}" for index in range(len(branches))
            ]

        def validate(self, value: Any) -> None:
            matches = sum(at(branch, False).is_valid(value) for branch in self.branches)
            if not matches or (matches > 1 and self.keyword == "oneOf"):
                unions.append([] if matches else self.branches)
                how = "valid under more than one" if matches else "not valid under any"
                raise ValueError(f"the value is {how} of the schemas listed in the '{self.keyword}' keyword")

    @cache
    def at(place: str, is_brief: bool) -> jsonschema_rs.Validator:
        keywords: Any = {"anyOf": Union, "oneOf": Union} if is_brief else None
        reference = {"$ref": f"{_ROOT}#{quote(place)}"}
        return jsonschema_rs.validator_for(reference, registry=registry, keywords=keywords, **OPTIONS)

    def attempt(place: str, value: Any) -> tuple[Path, str, list[str], bool]:
        """Where it fails, why, the branches if a union failed, and whether this may be only the wrong branch."""
        try:
            at(place, True).validate(value)
        except jsonschema_rs.ValidationError as error:
            path, keyword = list(error.instance_path), error.schema_path[-1] if error.schema_path else ""
            is_union = keyword in ("anyOf", "oneOf")
            is_tag = len(path) == 1 and keyword in ("const", "enum")
            return path, error.message, unions[-1] if is_union else [], is_tag or not (path or is_union)
        raise ValueError("it has no fault")

    path, message, branches, _ = attempt("", value)
    inner = path
    for _ in range(_MAX_UNIONS):
        for part in inner:
            value = value[part]
        meant = [each for each in (attempt(branch, value) for branch in branches) if not each[3]]
        if not meant or any(each[:2] != meant[0][:2] for each in meant):
            break
        inner, message, branches, _ = meant[0]
        path = path + inner
    return path, message


def _places(node: Any, path: Path) -> Any:
    """Each union's branches, as text, and their place."""
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        if key in ("anyOf", "oneOf"):
            yield json.dumps(child, sort_keys=True), pointer([*path, key])
        yield from _places(child, [*path, key])


def main() -> None:
    with suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_CPU, (_MAX_SECONDS, _MAX_SECONDS))  # In case the gateway has died.
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_BYTES, _MAX_BYTES))
    schema, value = marshal.loads(sys.stdin.buffer.read())
    try:
        verdict = nearest_fault(schema, value)
    except (ValueError, LookupError, jsonschema_rs.ReferencingError):
        verdict = first_fault(jsonschema_rs.validator_for(schema, **OPTIONS), value)
    sys.stdout.buffer.write(marshal.dumps(verdict and (verdict[0], verdict[1][:2000])))


if __name__ == "__main__":
    main()
