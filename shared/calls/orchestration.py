"""The orchestration of one call. It is replayed, so it reads no setting, store or clock of its own.

Its history holds the call's id and waiting times, and nothing of the user's. Running orchestrations outlive a
deployment: to change the steps below, raise `VERSION` and keep these for `context.version == "1"`.
"""

from collections.abc import Generator
from datetime import timedelta
from typing import Any, TypedDict

from durabletask.task import OrchestrationContext, TaskFailedError

ORCHESTRATOR = "orchestrate_call"
ACTIVITY = "attempt_call"
VERSION = "1"

_STEPS_PER_HISTORY = 30
_AFTER_ERROR_SECONDS = 2
_MAX_ERRORS = 5


class Job(TypedDict):
    call: str
    run: int


class Verdict(TypedDict):
    again_in: float | None
    """Seconds until the next attempt may be tried. None: this orchestration has nothing more to do."""


def orchestrate(context: OrchestrationContext, job: Job) -> Generator[Any, Any]:
    errors = 0
    for _ in range(_STEPS_PER_HISTORY):
        try:
            verdict: Verdict = yield context.call_activity(ACTIVITY, input=job, return_type=dict)
        except TaskFailedError:
            errors += 1
            if errors == _MAX_ERRORS:
                raise  # The record is still open, so the sweep starts another.
            verdict = {"again_in": _AFTER_ERROR_SECONDS}
        if verdict["again_in"] is None:
            return
        if verdict["again_in"] > 0:
            yield context.create_timer(timedelta(seconds=verdict["again_in"]))
    context.continue_as_new(job)
