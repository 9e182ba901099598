"""A call's statuses, and what can be asked of one. No other file spells them. `calls/states.py` moves between them."""

from typing import Final, Literal

type Status = Literal["awaiting_approval", "awaiting_input", "running", "completed", "failed", "cancelled"]
type TurnStatus = Literal["running", "awaiting_approval", "awaiting_input", "completed"]
type CallOutcome = Literal[
    "running",
    "checking",
    "awaiting_approval",
    "awaiting_input",
    "completed",
    "tool_error",
    "in_doubt",
    "ran",
    "did_not_run",
    "failed",
    "cancelled",
]
"""A status, made finer for an operator by `calls/outcome.py`."""

AWAITING_APPROVAL: Final = "awaiting_approval"
AWAITING_INPUT: Final = "awaiting_input"
RUNNING: Final = "running"
COMPLETED: Final = "completed"
FAILED: Final = "failed"
CANCELLED: Final = "cancelled"

CHECKING: Final = "checking"
TOOL_ERROR: Final = "tool_error"
IN_DOUBT: Final = "in_doubt"
RAN: Final = "ran"
DID_NOT_RUN: Final = "did_not_run"

FINAL = (COMPLETED, FAILED, CANCELLED)
"""Any other status is open, even one that only a later release knows."""


class HasStatus:
    """The tests of a `status` that a call, its record and a turn share."""

    __slots__ = ()

    @property
    def is_open(self) -> bool:
        return self.status not in FINAL  # type: ignore[attr-defined]

    @property
    def is_running(self) -> bool:
        """Whether it will move on with no help from a person."""
        return bool(self.status == RUNNING)  # type: ignore[attr-defined]
