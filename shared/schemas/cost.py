"""What it may cost to check a value against a mended schema, worked out from the schema alone."""

import math
import re
from typing import Any

from ..jsontext import Object
from .keywords import HOLDERS, pointed_to, subschemas

MAX_FAN_OUT = 100_000

_SAME_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas")
_ONE_PER_PART = ("properties", "prefixItems", "items", "additionalProperties")
_ANY_PART = ("patternProperties", "propertyNames", "contains", "unevaluatedItems", "unevaluatedProperties")
_APPLICATORS = HOLDERS | {"$ref"}
_SLOW_KEYWORDS = {"uniqueItems": 250, "multipleOf": 100}
_WEIGHTY = frozenset({*_SLOW_KEYWORDS, "enum", "required", "pattern", "patternProperties"})
_BACKTRACKING = re.compile(r"\(\?<?[=!]|\\[1-9kbB]")
_BACKTRACKING_WEIGHT = 250
_UNION_REPORT_WEIGHT = 100  # It holds every fault of every branch, each with a copy of its value.
_REPEAT = re.compile(r"(\d{1,9}),?\}")


class Cost:
    def __init__(self, root: Object) -> None:
        self._root = root
        self._weights: dict[int, float | None] = {}
        self._fan_outs: dict[int, float | None] = {}
        self._is_recursive = self._has_unions = self._has_unevaluated = self._is_opaque = False
        self.patterns: set[str] = set()
        weight = self._weight(root)
        self.fan_out = max(each or 1 for each in self._fan_outs.values())
        """The most subschemas that `$ref`s and combiners apply to one value."""
        self._is_opaque |= self._is_recursive and self._has_unevaluated
        self.weight = math.inf if self._is_opaque else max(weight, self.fan_out)
        """Steps for each byte of a value, roughly and at most. Infinite if the schema does not show it."""
        backtracking = sum(len(_BACKTRACKING.findall(pattern)) for pattern in self.patterns)
        self.automata = len(self.patterns) + backtracking
        is_explosive = self._is_recursive and self._has_unions
        report_weight = self.weight * (_UNION_REPORT_WEIGHT if self._has_unions else 1)
        self.refusal_weight = math.inf if backtracking or is_explosive else report_weight
        """The same for saying why a value is refused. A pattern that backtracks may only have given up."""

    def _weight(self, node: Any) -> float:
        if not isinstance(node, dict):
            return 1
        if id(node) in self._weights:
            self._is_recursive |= self._weights[id(node)] is None
            return self._weights[id(node)] or 1  # The validator remembers its verdicts along a cycle.
        self._fan_out(node)
        if _APPLICATORS.isdisjoint(node):  # Most are such leaves.
            self._weights[id(node)] = weight = self._own_weight(node)
            return weight
        self._weights[id(node)] = None
        weight = self._own_weight(node) + sum(map(self._weight, (*self._beside(node), *subschemas(node, _ANY_PART))))
        weight += max(map(self._weight, subschemas(node, _ONE_PER_PART)), default=0)
        if "unevaluatedProperties" in node or "unevaluatedItems" in node:
            self._has_unevaluated, weight = True, 3 * weight
        self._has_unions |= "anyOf" in node or "oneOf" in node
        self._weights[id(node)] = weight
        return weight

    def _fan_out(self, node: Any) -> float:
        if not isinstance(node, dict):
            return 1
        if id(node) in self._fan_outs:
            self._is_opaque |= self._fan_outs[id(node)] is None  # A cycle that never goes deeper into the value.
            return self._fan_outs[id(node)] or 1
        self._fan_outs[id(node)] = None
        beside = () if _APPLICATORS.isdisjoint(node) else self._beside(node)
        self._fan_outs[id(node)] = fan_out = 1.0 + sum(map(self._fan_out, beside))
        return fan_out

    def _beside(self, node: Object) -> list[Any]:
        """The subschemas that apply to the same value."""
        referred = [pointed_to(self._root, node["$ref"])] if isinstance(node.get("$ref"), str) else []
        return [*subschemas(node, _SAME_VALUE), *referred]

    def _own_weight(self, node: Object) -> float:
        if _WEIGHTY.isdisjoint(node):
            return 1
        weight = 1.0 + sum(cost for key, cost in _SLOW_KEYWORDS.items() if node.get(key))
        weight += sum(len(node[key]) / 8 for key in ("enum", "required") if isinstance(node.get(key), list))
        by_name = node.get("patternProperties")
        for pattern in (node.get("pattern"), *(by_name if isinstance(by_name, dict) else ())):
            if isinstance(pattern, str):
                self.patterns.add(pattern)
                weight += len(pattern) / 4 + sum(map(int, _REPEAT.findall(pattern)))
                weight += _BACKTRACKING_WEIGHT * bool(_BACKTRACKING.search(pattern))
        return weight
