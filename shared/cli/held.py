"""Showing held calls: a line for each, with every value that would be approved, and one command for a batch."""

import shlex
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from typing import TYPE_CHECKING

from .output import compact, say

if TYPE_CHECKING:
    from ..client import Call, PendingApproval

type Held = tuple[Call, PendingApproval]


def tell_held(calls: "Iterable[Call]", undo_of: str | None = None) -> None:
    """List those of the calls that are held. `undo_of` is the id of the script or turn that they undo."""
    batches: defaultdict[tuple[str | None, str, str], list[Held]] = defaultdict(list)
    for call in calls:
        if asked := call.approval:
            batches[_option_for(call, undo_of), asked.approver, asked.requested_by].append((call, asked))
    for (option, _, _), batch in batches.items():
        _tell_batch(batch, option)


def _tell_batch(batch: list[Held], option: str | None) -> None:
    """These calls are one user's, and wait for one approver."""
    for heading, rows in groupby(batch, _heading):
        say(heading)
        for call, asked in rows:
            say(f"  {call.id}  {to_decide(asked)}")
    first = min((asked for _, asked in batch), key=lambda asked: asked.expires_at)
    who = {"user": "you", "user.manager": first.manager}.get(first.approver) or f"the role {first.approver}"
    which = option if option and len(batch) > 1 else " ".join(call.id for call, _ in batch)
    say(f"{len(batch)} held for {who} until {first.expires_at}. To approve: {approve_command(which, first.approver)}")


def _heading(held: Held) -> str:
    call, asked = held
    return f"{call.tool}, requested by {asked.requested_by}" + (f": {asked.reason}" if asked.reason else "")


def _option_for(call: "Call", undo_of: str | None) -> str | None:
    """The option that names the call's batch. Only its owner can read which writes a script or a turn has made."""
    if call.script:
        return f"--script {call.script}"
    if call.undoes and undo_of and call.approval and call.approval.approver == "user":
        return f"--undo {undo_of}"
    return None


def to_decide(asked: "PendingApproval") -> str:
    """What an approver needs to know of a held call: its arguments, and old beside new or else the whole preview."""
    changes = [f"{each.field}: {compact(each.old)} -> {compact(each.new)}" for each in asked.changes or ()]
    preview = [] if changes or asked.preview is None else [f"When it was held: {compact(asked.preview)}"]
    return "  ".join((compact(asked.arguments), *changes, *preview)).replace("\n", "\\n")


def approve_command(which: str, approver: str) -> str:
    step = "" if approver == "user" else f" --approver {shlex.quote(approver)}"
    return f"tool-gateway approve {which}{step}"
