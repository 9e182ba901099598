"""Accounts, opportunities and the pipeline, with one write."""

from dataclasses import asdict
from typing import Any

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations

from .sample import ACCOUNTS, NOTICE, OPPORTUNITIES, Account, user_of

server = MCPServer("SFDC", log_level="WARNING")
_READ = ToolAnnotations(read_only_hint=True)
_tasks: list[dict[str, str]] = []


@server.tool(annotations=_READ)
def get_account_details(name: str, context: Context) -> dict[str, Any]:
    """An account by its name, with the value of its open opportunities and the user's tasks on it."""
    account = _account(name)
    return {
        **asdict(account),
        "open_amount": sum(each.amount for each in OPPORTUNITIES if each.account == account.name),
        "tasks": [task for task in _tasks if (task["account"], task["owner"]) == (account.name, user_of(context))],
        "notice": NOTICE,
    }


@server.tool(annotations=_READ)
def list_opportunities(context: Context, account: str | None = None) -> dict[str, Any]:
    """Open opportunities of one account, or of every account in the user's region."""
    region = user_of(context, "x-user-region").upper()
    names = [_account(account).name] if account else [each.name for each in ACCOUNTS if region in ("", each.region)]
    return {"opportunities": [asdict(each) for each in OPPORTUNITIES if each.account in names], "notice": NOTICE}


@server.tool(annotations=_READ)
def get_pipeline(context: Context) -> dict[str, Any]:
    """The value of the user's own opportunities, by stage."""
    stages: dict[str, int] = {}
    for each in OPPORTUNITIES:
        if each.owner == user_of(context).lower():
            stages[each.stage] = stages.get(each.stage, 0) + each.amount
    return {"owner": user_of(context), "by_stage": stages, "total": sum(stages.values()), "notice": NOTICE}


@server.tool(annotations=ToolAnnotations(read_only_hint=False, idempotent_hint=False, destructive_hint=False))
async def create_task(account: str, subject: str, context: Context) -> dict[str, Any]:
    """Add a follow-up task for the user on an account."""
    task = {
        "id": f"TASK-{len(_tasks) + 1}",
        "account": _account(account).name,
        "subject": subject,
        "owner": user_of(context),
    }
    _tasks.append(task)
    return {**task, "notice": NOTICE}


def _account(name: str) -> Account:
    for account in ACCOUNTS:
        if account.name.lower() == name.strip().lower():
            return account
    raise ToolError(f"There is no account {name}. The sample has {', '.join(each.name for each in ACCOUNTS)}.")
