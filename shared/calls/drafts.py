"""The first record of a call, whoever makes it: a caller, or a rule."""

from ..api.statuses import AWAITING_APPROVAL, RUNNING
from ..auth import Caller
from ..catalog import Tool
from ..jsontext import Object
from ..settings import Settings
from .extra_headers import seal_headers
from .ledger import Ledger
from .record import Approval, Record


class Drafts:
    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._approval_seconds = settings.approval_minutes * 60
        self._ledger = ledger

    def draft(self, caller: Caller, tool: Tool, call_id: str, arguments: Object, headers: dict[str, str]) -> Record:
        now = self._ledger.clock()
        return Record(
            id=call_id,
            caller=caller,
            server=tool.entry.id,
            tool=tool.name,
            own_name=tool.own_name,
            effect=tool.effect,
            repeatable=tool.repeatable,
            max_attempts=tool.max_attempts,
            arguments=arguments,
            headers=seal_headers(call_id, headers, self._ledger.contents.sealer),
            created_at=now,
            status=AWAITING_APPROVAL if tool.approval else RUNNING,
            approval=Approval(tool.approval, now + self._approval_seconds) if tool.approval else None,
            ready_at=now,
            due_at=now + self._ledger.lease,
        )
