"""`registry test`: cases with the verdicts that they should get, tried as `explain` tries a call."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import AwareDatetime, Field, ValidationError

from .. import errors, expressions, jsontext
from ..api.admin import Check, ExplainRequest
from ..auth import Caller
from ..catalog import Tool, denial
from ..catalog.likeness import meant_name
from ..catalog.rule_faults import faults_in_entry
from ..catalog.tools import rules_matching
from ..catalog.unlisted import named_tools
from ..gateway import Gateway
from ..registry.entries import check_entries
from ..registry.file import RegistryError, parse, repeated_key, text_of
from .explain import described_user
from .trial import try_rules


class Case(ExplainRequest):
    """A call, and the verdict that it should get. An unknown key is refused, since it would test nothing."""

    name: str | None = None
    email: str = Field(alias="user", min_length=1)
    tool: str
    now: AwareDatetime | None = Field(None, strict=False)
    want: Literal["runs", "held", "denied", "hidden"]
    rule: str | None = None
    message: str | None = Field(None, min_length=1)
    approvers: list[str] | None = None


@dataclass(frozen=True, slots=True)
class _Finding:
    """What became of a case's call."""

    outcome: str
    rule: str | None
    message: str | None
    approvers: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        whom = f" for {', '.join(self.approvers)}" if self.approvers else ""
        rule, words = f" by {self.rule}" if self.rule else "", f' ("{self.message}")' if self.message else ""
        return f"{self.outcome}{whom}{rule}{words}"


class _Slip(Exception):
    """A case does not say what its author meant, so its verdict would prove nothing."""


def read_cases(path: Path) -> list[Case]:
    """Read a file of cases as a registry file is read, or raise a `RegistryError`."""
    try:
        documents = parse(text_of(path), path.name)
    except RecursionError:
        raise RegistryError(f"{path.name} is nested too deeply") from None
    if not (isinstance(documents, list) and documents):
        raise RegistryError(f"{path.name} must hold a list of one case or more")
    cases = []
    for place, document in enumerate(documents, 1):
        try:
            if key := repeated_key(document):
                raise ValueError(f"{key} is given twice")
            cases.append(Case.model_validate(jsontext.loads(json.dumps(document, allow_nan=False))))
        except (ValueError, RecursionError) as error:
            why = errors.explain(error) if isinstance(error, ValidationError) else error
            raise RegistryError(f"{path.name}, case {place}: {why}") from None
    return cases


async def run_cases(gateway: Gateway, documents: list[Any], cases: list[Case]) -> list[Check]:
    """Check a registry's entries, and then each case. The gateway must be a spare one: it is rewired, and closed."""
    registry = check_entries(documents, gateway.settings.environment)
    entries = registry.entries.values()
    checks = [Check(each.name, False, each.reason) for each in registry.rejected]
    checks += [Check(entry.name, False, fault) for entry in entries for fault in faults_in_entry(entry)]
    toolsets = frozenset().union(*(entry.all_toolsets for entry in entries))
    bench = _Bench(gateway, named_tools(entries, gateway.settings), toolsets)
    try:
        for place, case in enumerate(cases, 1):
            name = f"Case {place}, {case.name or f'{case.tool} as {case.email}'}"
            try:
                checks.append(await bench.check(name, case))
            except _Slip as slip:
                checks.append(Check(name, False, str(slip)))
    finally:
        await gateway.close()
    return checks


@dataclass(frozen=True, slots=True)
class _Bench:
    gateway: Gateway
    tools: list[Tool]
    toolsets: frozenset[str]

    async def check(self, name: str, case: Case) -> Check:
        user, tool = self._user(case), self._tool(case.tool)
        if slip := next(_misspelt_keys(case, tool), None):
            raise _Slip(slip)
        found = await self._try(case, user, tool)
        wanted = _Finding(case.want, case.rule, case.message, [each.lower() for each in case.approvers or ()])
        is_met = (
            found.outcome == case.want
            and case.rule in (None, found.rule)
            and (case.message or "") in (found.message or "")
            and (case.approvers is None or wanted.approvers == found.approvers)
        )
        said = str(found) if found.rule or found.message else f"{found}, since no rule stops it"
        if tool.entry.approval and tool.rule.approval is None and tool.effect_source != "registry":
            said += f"; its effect is taken to be {tool.effect}, and its server may say otherwise"
        if not is_met:
            return Check(name, False, f"wanted {wanted}, but got {said}")
        if case.want == "denied" and not case.message and all(found.message != each.deny for _, each in tool.guards):
            fix = 'If that is the refusal that you mean, give a part of its words as "message".'
            return Check(name, False, f"wanted a guard's Deny, but got {said}", fix)
        return Check(name, True, said)

    async def _try(self, case: Case, user: Caller, tool: Tool) -> _Finding:
        if reason := denial(user, tool):
            return _Finding("hidden", None, reason)

        # The case and the registry stand in for all that a gateway would ask of its servers and its clock.
        now = case.now.timestamp() if case.now else time.time()
        self.gateway.calls.admission.reads.find = self._find
        self.gateway.ledger.clock = lambda: now
        trial = await try_rules(self.gateway, user, tool, case.arguments or {}, case.after_untrusted, case.record)
        return _Finding(trial.outcome, trial.rule, trial.message, [hold.approver for hold in trial.holds or ()])

    async def _find(self, user: Caller, server: str, own_name: str) -> Tool | None:
        named = (tool for tool in self.tools if (tool.entry.id, tool.own_name) == (server, own_name))
        return next((tool for tool in named if denial(user, tool) is None), None)

    def _user(self, case: Case) -> Caller:
        toolset = case.toolset and case.toolset.strip().lower()
        if toolset is not None and toolset not in self.toolsets:
            raise _Slip(
                f"there is no toolset {toolset!r}; the registry has {', '.join(sorted(self.toolsets)) or 'none'}"
            )
        return replace(described_user(case, "registry-test"), toolset=toolset)

    def _tool(self, name: str) -> Tool:
        found = [tool for tool in self.tools if tool.name == name] or [
            tool for tool in self.tools if tool.own_name == name
        ]
        if len(found) == 1:
            return found[0]
        if found:
            raise _Slip(f"several servers have {name}: write {' or '.join(tool.name for tool in found)}")
        meant = meant_name(name, (each for tool in self.tools for each in (tool.name, tool.own_name)))
        hint = f" Did you mean {meant}?" if meant else ""
        raise _Slip(
            f"no entry for {self.gateway.settings.environment} names the tool {name}.{hint} "
            f'If it exists, add "{name.split("__", 1)[-1]}": {{}} to its entry\'s Tools.'
        )


def _misspelt_keys(case: Case, tool: Tool) -> Iterator[str]:
    """Describe each key of the case that is nearly one which a rule reads. A guard with `has` would overlook it."""
    given = {"args": ("arguments", case.arguments), "record": ("record", case.record)}
    for rule in rules_matching(tool.entry, tool.own_name):
        for text in rule.sources().values():
            for variable, *path in expressions.paths(text):
                if variable in given:
                    yield from _near_misses(*given[variable], path)


def _near_misses(place: str, value: Any, path: list[str | None]) -> Iterator[str]:
    if not path:
        return
    step, *rest = path
    if isinstance(value, list):
        for item in value:
            yield from _near_misses(place, item, path if step else rest)
    elif isinstance(value, dict) and step:
        if step in value:
            yield from _near_misses(f"{place}.{step}", value[step], rest)
        elif written := meant_name(step, value):
            yield f"{place} has {written}, but the rules read {step}"
