"""Rules that compile, and still cannot do what they say; and advice on writes that have none."""

import re
from collections.abc import Iterator

from ..registry import Entry
from ..schemas.hiding import declared_arguments
from .effects import effect_of
from .tools import Server, Tool, rule_for

_LIKE_A_KEY = re.compile(
    r"(x?idempotenc[ye](key|id|token)?|(client)?request(id|key|token)|clienttoken|dedupe?(key|id)|(transaction|operation)id)"
)


def faults_in_entry(entry: Entry) -> Iterator[str]:
    """Describe each rule that cannot work, as far as that shows without asking the server."""
    for pattern, rule in entry.tools.items():
        for field, read in rule.reads().items():
            own = rule_for(entry, read.tool)
            if own.enabled is False:
                yield f"the {field} of {pattern} reads with {read.tool}, which a rule disables"
            elif own.effect not in (None, "read") or (read.tool == pattern and own.effect is None):
                yield f"the {field} of {pattern} reads with {read.tool}, which is not a read"


def likely_faults_in_entry(entry: Entry) -> Iterator[str]:
    """Describe each rule that reads with a tool whose name is a write's. Only its server can say for sure."""
    for pattern, rule in entry.tools.items():
        for field, read in rule.reads().items():
            if effect_of({"name": read.tool}, None)[0] == "write" and rule_for(entry, read.tool).effect is None:
                yield f"the {field} of {pattern} reads with {read.tool}, whose name is a write's"


def faults_in_server(server: Server) -> Iterator[str]:
    for tool in server.tools.values():
        declared = declared_arguments(tool.whole_schema) if tool.fixed else {}
        for name in (name for name in tool.fixed if declared and name not in declared):
            yield f"the FixedArguments of {tool.own_name} set {name}, which is not among its arguments"
    for tool in (tool for tool in server.tools.values() if tool.effect != "read"):
        if (key := tool.rule.idempotency_key) and tool.key is None:
            yield f"the IdempotencyKey of {tool.own_name} is not used, since it has no argument {key.argument}"
        for field, read in tool.rule.reads().items():
            if fault := unfit_to_read(server.by_own_name.get(read.tool)) or _lacking(server, read.tool, read.arguments):
                yield f"the {field} of {tool.own_name} reads with {read.tool}, which {fault}"


def unfit_to_read(tool: Tool | None) -> str | None:
    """Why a rule may not make the gateway call this tool of its own accord."""
    if tool is None or tool.rule.enabled is False:
        return "is missing, or hidden"
    return "is not a read" if tool.effect != "read" else "needs approval" if tool.approval else None


def unsettled_writes(server: Server) -> Iterator[str]:
    """Each write that has neither a key nor a check, with the rule to add if it has an argument like a key."""
    for tool in server.tools.values():
        if (
            tool.effect in ("write", "unknown")
            and tool.rule.enabled is not False
            and not (tool.key or tool.rule.verify)
        ):
            names = (
                name
                for name in declared_arguments(tool.schema)
                if _LIKE_A_KEY.fullmatch(re.sub(r"[\W_]", "", name.lower()))
            )
            rule = next(
                (
                    f' (if its server deduplicates by {name}, add "IdempotencyKey": {{"Argument": "{name}"}})'
                    for name in names
                ),
                "",
            )
            yield tool.own_name + rule


def _lacking(server: Server, name: str, given: dict[str, str]) -> str | None:
    missing = [each for each in server.by_own_name[name].schema.get("required", ()) if each not in given]
    return f"needs the argument {missing[0]}" if missing else None
