"""The times of what leaves no other trace in a call's record, for its timeline.

The ledger notes them as it writes, by comparing the record with the one before. So an inline call pays nothing.
"""

from dataclasses import replace
from typing import Literal

from .record import Moment, Record

type Kind = Literal[
    "asked", "answered", "sign_in_asked", "sign_in_over", "task", "check_began", "check_ended", "late_result"
]

MAX_MOMENTS = 30
"""A server can ask without end. Beyond this, only the kinds that come once are noted."""
_ONCE: tuple[Kind, ...] = ("check_began", "check_ended", "late_result")


def noted(before: Record | None, after: Record, now: float) -> Record:
    """`after`, with what has happened since `before`, which is None for a record's first write."""
    before = before or replace(after, times_asked=0, round=None, check=None)
    has_asked = after.times_asked > before.times_asked
    happened: dict[Kind, object] = {
        "answered": len(after.answered) > len(before.answered),
        "sign_in_over": before.question and not after.question and after.is_running,
        "task": after.task and not before.task,
        "asked": has_asked and not after.question,
        "sign_in_asked": has_asked and after.question,
        "check_began": after.check and not before.check,
        "late_result": after.late_result is not None and before.late_result is None,
        "check_ended": before.check and not after.check,
    }
    has_room = len(after.moments) < MAX_MOMENTS
    new = [Moment(kind, now) for kind, is_so in happened.items() if is_so and (has_room or kind in _ONCE)]
    return replace(after, moments=(*after.moments, *new)) if new else after
