"""A circuit breaker: after a run of failures, stop calling a server for a while, then let one call try."""

from .outcomes import INTERRUPTED, NO_CONNECTION, Cause, Failed, Outcome, Ran

FAILURES_TO_OPEN = 5
OPEN_SECONDS = 10

_OUTAGES = NO_CONNECTION | INTERRUPTED | {Cause.TIMEOUT}
_NO_NEWS = (Cause.OUTLASTED, Cause.UNANSWERED, Cause.NO_TOKEN, Cause.NO_CLIENT, Cause.SIGN_IN, Cause.BLOCKED)


class Breaker:
    def __init__(self) -> None:
        self._failures = 0
        self._open_until = 0.0

    @property
    def is_open(self) -> bool:
        return self._failures >= FAILURES_TO_OPEN

    def refusal(self, now: float) -> Failed | None:
        """Why a call may not go out now. One that may, while the breaker is open, is its trial."""
        if not self.is_open:
            return None
        if now < self._open_until:
            message = f"the server failed {self._failures} times in a row, and is being left alone for a moment"
            return Failed(Cause.CIRCUIT_OPEN, message, Ran.NOT_SENT, retry_after=round(self._open_until - now, 3))
        self._open_until = now + OPEN_SECONDS  # If the trial never reports, another call gets a turn.
        return None

    def report(self, outcome: Outcome, now: float, *, personal_credentials: bool) -> bool:
        """Returns whether this opened it. Any answer shows that the server is up, even a refusal or a tool's error."""
        cause = outcome.cause if isinstance(outcome, Failed) else None
        if cause not in _OUTAGES:
            if cause not in _NO_NEWS:
                self._failures = 0
            return False
        if personal_credentials and cause not in NO_CONNECTION:
            return False  # Some servers answer a bad key with a 500, and one user's key must not shut out the rest.
        self._failures += 1
        self._open_until = now + OPEN_SECONDS
        return self._failures == FAILURES_TO_OPEN
