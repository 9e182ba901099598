"""Accounts, opportunities and the pipeline, with writes that can be checked, take a key, and need a guard."""

import os
from dataclasses import asdict, dataclass, replace
from datetime import date
from pathlib import Path

from mcp import MCPError
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import INTERNAL_ERROR, ToolAnnotations
from pydantic import TypeAdapter

from .sample import ACCOUNTS, NOTICE, OPPORTUNITIES, STALE_BEFORE, Opportunity, SampleAccount, opportunity, user_of


@dataclass(frozen=True)
class Task:
    id: str
    account: str
    subject: str
    owner: str


@dataclass(frozen=True)
class OneTask(Task):
    notice: str = NOTICE


@dataclass(frozen=True)
class Tasks:
    tasks: list[Task]
    notice: str = NOTICE


@dataclass(frozen=True)
class Accounts:
    accounts: list[SampleAccount]
    notice: str = NOTICE


@dataclass(frozen=True)
class AccountDetails(SampleAccount):
    open_amount: int
    tasks: list[Task]
    notice: str = NOTICE


@dataclass(frozen=True)
class OneOpportunity(Opportunity):
    notice: str = NOTICE


@dataclass(frozen=True)
class Opportunities:
    opportunities: list[Opportunity]
    notice: str = NOTICE


@dataclass(frozen=True)
class Pipeline:
    owner: str
    by_stage: dict[str, int]
    total: int
    notice: str = NOTICE


@dataclass(frozen=True)
class Quote:
    id: str
    account: str
    amount: int
    notice: str = NOTICE


@dataclass(frozen=True)
class _Data:
    """All that the tools can change."""

    opportunities: dict[str, Opportunity]
    tasks: list[Task]
    tasks_made: int
    quotes: dict[str, Quote]


server = MCPServer("SFDC", log_level="WARNING")
_READ = ToolAnnotations(read_only_hint=True)
_WRITE = ToolAnnotations(read_only_hint=False, idempotent_hint=False, destructive_hint=False)
_SET = ToolAnnotations(read_only_hint=False, idempotent_hint=True, destructive_hint=False)
_AS_JSON = TypeAdapter(_Data)
_data = _Data({each.id: each for each in OPPORTUNITIES}, tasks=[], tasks_made=0, quotes={})
_file: Path | None = None


def keep_in(folder: Path) -> None:
    """Go on from the data that an earlier run has left in this folder, and save each write there."""
    global _data, _file
    _file = folder / "demo.json"
    if _file.exists():
        _data = _AS_JSON.validate_json(_file.read_bytes())


@server.tool(annotations=_READ)
def list_accounts(context: Context) -> Accounts:
    """Every account in the user's region."""
    return Accounts(_in_region(context))


@server.tool(annotations=_READ)
def get_account_details(name: str, context: Context) -> AccountDetails:
    """An account by its name, with the value of its open opportunities and the user's tasks on it."""
    account = _account(name)
    open_amount = sum(each.amount for each in _data.opportunities.values() if each.account == account.name)
    return AccountDetails(**asdict(account), open_amount=open_amount, tasks=_tasks_on(account, context))


@server.tool(annotations=_READ)
def list_opportunities(context: Context, account: str | None = None, stale: bool = False) -> Opportunities:
    """Open opportunities of one account, or of the user's region. `stale` keeps those past their close date."""
    names = {each.name for each in ([_account(account)] if account else _in_region(context))}
    found = [each for each in _data.opportunities.values() if each.account in names]
    return Opportunities([each for each in found if not stale or each.close_date < STALE_BEFORE])


@server.tool(annotations=_READ)
def get_pipeline(context: Context) -> Pipeline:
    """The value of the user's own opportunities, by stage."""
    stages: dict[str, int] = {}
    for each in _data.opportunities.values():
        if each.owner == user_of(context).lower():
            stages[each.stage] = stages.get(each.stage, 0) + each.amount
    return Pipeline(user_of(context), stages, sum(stages.values()))


@server.tool(annotations=_READ)
def list_tasks(account: str, context: Context) -> Tasks:
    """The user's tasks on an account."""
    return Tasks(_tasks_on(_account(account), context))


@server.tool(annotations=_WRITE)
async def create_task(account: str, subject: str, context: Context, lose_answer: bool = False) -> OneTask:
    """Add a follow-up task for the user on an account. `lose_answer` is for trying the gateway."""
    number = _data.tasks_made + 1
    task = Task(f"TASK-{number}", _account(account).name, subject, user_of(context))
    _commit(replace(_data, tasks=[*_data.tasks, task], tasks_made=number))
    _fail_if(lose_answer)
    return OneTask(**asdict(task))


@server.tool(annotations=ToolAnnotations(read_only_hint=False, idempotent_hint=False, destructive_hint=True))
async def delete_task(id: str, context: Context) -> OneTask:
    """Delete one of the user's tasks, by its id."""
    for task in _data.tasks:
        if (task.id, task.owner) == (id, user_of(context)):
            _commit(replace(_data, tasks=[each for each in _data.tasks if each != task]))
            return OneTask(**asdict(task))
    raise ToolError(f"You have no task {id}.")


@server.tool(annotations=_WRITE)
async def send_quote(account: str, amount: int, request_id: str, context: Context, lose_answer: bool = False) -> Quote:
    """Send a quote to an account. `lose_answer` is for trying the gateway."""
    key = repr((user_of(context), request_id))
    if key not in _data.quotes:
        quote = Quote(f"QUOTE-{len(_data.quotes) + 1}", _account(account).name, amount)
        _commit(replace(_data, quotes=_data.quotes | {key: quote}))
        _fail_if(lose_answer)
    return _data.quotes[key]


@server.tool(annotations=_READ)
def get_opportunity(id: str) -> OneOpportunity:
    """One opportunity, by its id."""
    return OneOpportunity(**asdict(_opportunity(id)))


@server.tool(annotations=_WRITE)
async def apply_discount(id: str, percent: float) -> OneOpportunity:
    """Lower an opportunity's amount by a percentage."""
    before = _opportunity(id)
    return _save(replace(before, amount=round(before.amount * (1 - percent / 100))))


@server.tool(annotations=_SET)
async def update_opportunity(id: str, close_date: date) -> OneOpportunity:
    """Move the day on which an opportunity is expected to close."""
    return _save(replace(_opportunity(id), close_date=close_date))


def _opportunity(id: str) -> Opportunity:
    return _data.opportunities[opportunity(id).id]


def _save(changed: Opportunity) -> OneOpportunity:
    _commit(replace(_data, opportunities=_data.opportunities | {changed.id: changed}))
    return get_opportunity(changed.id)


def _commit(data: _Data) -> None:
    """Save the data before any read can see it. The file is replaced whole, so that a kill cannot damage it."""
    global _data
    if _file:
        with (draft := _file.with_suffix(".draft")).open("wb") as file:
            file.write(_AS_JSON.dump_json(data))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(_file)
    _data = data


def _fail_if(asked: bool) -> None:
    if asked:
        raise MCPError(INTERNAL_ERROR, "Something went wrong.")


def _tasks_on(account: SampleAccount, context: Context) -> list[Task]:
    return [task for task in _data.tasks if (task.account, task.owner) == (account.name, user_of(context))]


def _in_region(context: Context) -> list[SampleAccount]:
    region = user_of(context, "x-user-region").upper()
    return [each for each in ACCOUNTS if region in ("", each.region)]


def _account(name: str) -> SampleAccount:
    for account in ACCOUNTS:
        if account.name.lower() == name.strip().lower():
            return account
    raise ToolError(f"There is no account {name}. Try {ACCOUNTS[0].name}, or list the accounts.")
