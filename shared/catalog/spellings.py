"""Refusing an argument whose name differs only in case from one that a rule reads.

Servers in Go and .NET read names in any case, so they would take a value that no rule has seen.
"""

import re
from collections.abc import Iterable
from typing import Any

from ..errors import Problem
from ..jsontext import Object
from ..text import one_line

_FIELD = re.compile(r"(\w*)(?=\s*(?:\.\??\s*(\w+)\b(?!\s*\()|\[\??['\"](\w+)['\"]\]))")


class Spellings:
    def __init__(self, arguments: Iterable[str], conditions: Iterable[str]) -> None:
        self._top: dict[str, set[str]] = {}
        self._below: dict[str, set[str]] = {}
        named = [("args", name) for name in arguments]
        named += [(m[1], m[2] or m[3]) for text in conditions for m in _FIELD.finditer(text) if _starts_a_word(m)]
        for holder, name in named:
            if holder not in ("user", "call"):
                (self._top if holder == "args" else self._below).setdefault(name.casefold(), set()).add(name)

    def check(self, arguments: Object) -> None:
        """Raises a `Problem` for another spelling of an argument, or of a field that a condition reads."""
        _refuse_others(arguments, self._top)
        pending: list[Any] = list(arguments.values()) if self._below else []
        for value in pending:
            if isinstance(value, dict):
                _refuse_others(value, self._below)
                pending += value.values()
            elif isinstance(value, list):
                pending += value


def _starts_a_word(match: re.Match[str]) -> bool:
    return not re.match(r"\w", match.string[match.start() - 1 : match.start()])


def _refuse_others(names: Iterable[str], spellings: dict[str, set[str]]) -> None:
    for name in names:
        if (known := spellings.get(name.casefold())) and name not in known:
            said = f"There is no argument {one_line(name, 100)}: it is spelt {min(known)}."
            raise Problem("invalid_arguments", said, path="")
