"""Who may use what. Listing, searching, calling and explaining all ask here, and nowhere else."""

from ..auth import Caller
from ..registry import Entry, ToolRule
from .tools import Tool


def denial(caller: Caller, tool: Tool) -> str | None:
    """Why the caller may not use the tool; None if they may. Only admins are told the reason."""
    if reason := server_denial(caller, tool.entry) or rule_denial(caller, tool.rule):
        return reason
    if tool.under_review:
        return "it is new or changed on a pinned server, and waits for an admin to accept it"
    return None


def server_denial(caller: Caller, entry: Entry) -> str | None:
    if not entry.enabled:
        return "the server is disabled"
    if entry.workspaces is not None and caller.workspace not in entry.workspaces:
        return "the server is limited to other workspaces"
    if not holds_any(caller, entry.roles):
        return f"the server is limited to {_listed(entry.roles)}"
    return None


def rule_denial(caller: Caller, rule: ToolRule) -> str | None:
    if rule.enabled is False:
        return "a rule in the entry's Tools disables it"
    if rule.roles is not None and not holds_any(caller, rule.roles):
        return f"a rule in the entry's Tools limits it to {_listed(rule.roles)}"
    return None


def holds_any(caller: Caller, roles: frozenset[str]) -> bool:
    return "*" in roles or not roles.isdisjoint(caller.roles)


def _listed(roles: frozenset[str]) -> str:
    return f"the roles {', '.join(sorted(roles))}" if roles else "nobody, since its roles are empty"
