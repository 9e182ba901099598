"""Checking a tool's definition, and a call's arguments against it."""

import asyncio
import marshal
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import jsonschema_rs

from .. import jsontext
from ..api.limits import MAX_CHECK_SECONDS, MAX_PATTERNS, MAX_TOOL_BYTES
from ..errors import Problem
from ..jsontext import Object
from ..text import one_line
from ..upstream.protocol import header_annotation_fault
from . import verdict
from .cost import MAX_FAN_OUT, Cost
from .nullable import with_standard_nulls

_QUICK_STEPS = 500_000  # About a millisecond, since a turn makes 64 checks in a row.
_QUICK_BACKTRACKS = 1000
_PATTERN_BYTES = 10 * 2**20  # For all of a schema's patterns, compiled. The time to compile them goes with it.
_apart = ThreadPoolExecutor(2, "check")
_OPTIONAL_PARTS = {"description": str, "title": str, "annotations": dict, "outputSchema": dict, "_meta": dict}


class Validator:
    def __init__(self, schema: Object) -> None:
        self.schema = schema
        self.cost = Cost(schema)
        self.quick_bytes = _QUICK_STEPS / self.cost.weight
        """Arguments up to this size may be checked on the event loop."""
        self.queue = asyncio.Lock()
        """For slow checks, so that one tool's leave room for the others'."""

    @cached_property
    def compiled(self) -> jsonschema_rs.Validator:
        patterns = jsonschema_rs.FancyRegexOptions(_QUICK_BACKTRACKS, _PATTERN_BYTES // max(1, self.cost.automata))
        return jsonschema_rs.validator_for(self.schema, pattern_options=patterns, **verdict.OPTIONS)


def compile_schema(schema: Object) -> Validator:
    return Validator(schema)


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
    if len(jsontext.dumps(definition)) > MAX_TOOL_BYTES:
        return f"its definition is over the limit of {MAX_TOOL_BYTES // 2**10} KiB"
    return _schema_fault(schema) or header_annotation_fault(schema)


def _schema_fault(schema: Object) -> str | None:
    costly = "its inputSchema costs too much to check"
    try:
        validator = Validator(with_standard_nulls(schema))
    except RecursionError:
        return f"{costly}: it is nested too deeply"
    except ValueError as error:
        return f"{costly}: {error}"
    if validator.cost.fan_out > MAX_FAN_OUT:
        return f"{costly}: its $refs apply more than {MAX_FAN_OUT} subschemas to one value"
    if validator.cost.automata > MAX_PATTERNS:
        return f"{costly}: it has more than the limit of {MAX_PATTERNS} patterns"
    try:
        _ = validator.compiled
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return f"its inputSchema is not valid: {one_line(getattr(error, 'message', None) or str(error), 200)}"
    return None


def size_of(arguments: Object) -> int:
    """Roughly that of their JSON, at a tenth of the cost."""
    return len(marshal.dumps(arguments, 2))


def check_arguments(validator: Validator, arguments: Object) -> None:
    """For the gateway's own schemas, which are quick on any arguments. A server's need `check_bounded`."""
    if not _passes(validator, arguments):
        is_quick = size_of(arguments) * validator.cost.refusal_weight <= _QUICK_STEPS
        raise _refusal(validator, arguments) if is_quick else _invalid(None)


async def check_bounded(validator: Validator, arguments: Object, size: int) -> None:
    """On the event loop if that is sure to be quick, and otherwise in a process that has limits of time and memory."""
    if size <= validator.quick_bytes:
        if _passes(validator, arguments):
            return
        if size * validator.cost.refusal_weight <= _QUICK_STEPS:
            raise _refusal(validator, arguments)
    async with validator.queue:
        fault = await asyncio.get_running_loop().run_in_executor(_apart, _check_apart, validator.schema, arguments)
    if fault:
        raise _invalid(fault)


def _passes(validator: Validator, arguments: Object) -> bool:
    try:
        return validator.compiled.is_valid(arguments)
    except ValueError as error:
        raise _unchecked(str(error)) from None


def _refusal(validator: Validator, arguments: Object) -> Problem:
    try:
        return _invalid(verdict.first_fault(validator.compiled, arguments))
    except ValueError as error:
        return _unchecked(str(error))


def _check_apart(schema: Object, arguments: Object) -> verdict.Verdict:
    libraries = str(Path(jsonschema_rs.__file__).parent.parent)
    needed = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONHOME", "SYSTEMROOT") if name in os.environ}
    try:
        done = subprocess.run(
            [sys.executable, "-SP", verdict.__file__],
            input=marshal.dumps((schema, arguments)),
            env=needed | {"PYTHONPATH": libraries},
            capture_output=True,
            timeout=MAX_CHECK_SECONDS,
            check=True,
        )
    except subprocess.TimeoutExpired:
        raise _unchecked(f"it takes over {MAX_CHECK_SECONDS} s. Send fewer or simpler ones") from None
    except subprocess.CalledProcessError:
        raise _unchecked("they are too large for this tool's schema, or are not valid Unicode") from None
    except OSError as error:
        raise Problem("unavailable", f"The arguments cannot be checked just now: {error.strerror}.") from None
    fault: verdict.Verdict = marshal.loads(done.stdout)
    return fault


def _invalid(fault: verdict.Verdict) -> Problem:
    path, message = fault or ([], "they do not fit the tool's schema")
    place = verdict.pointer(path)
    return Problem("invalid_arguments", one_line(f"arguments{place}: {message}"), path=place)


def _unchecked(reason: str) -> Problem:
    return Problem("invalid_arguments", one_line(f"arguments cannot be checked: {reason}"), path="")
