"""A circuit breaker: after a run of failures, stop calling a server for a while, then let one call try."""

from .faults import Fault, Kind

FAILURES_TO_OPEN = 5
OPEN_SECONDS = 10


class Breaker:
    def __init__(self) -> None:
        self._failures = 0
        self._open_until = 0.0

    @property
    def is_open(self) -> bool:
        return self._failures >= FAILURES_TO_OPEN

    def admit(self, now: float) -> None:
        if not self.is_open:
            return
        if now < self._open_until:
            message = f"the server failed {self._failures} times in a row, and is being left alone for a moment"
            raise Fault(Kind.CIRCUIT_OPEN, message, retry_after=round(self._open_until - now, 3))
        self._open_until = now + OPEN_SECONDS  # This call is the trial. If it never reports, another gets a turn.

    def report(self, fault: Fault | None, now: float, *, own_credentials: bool) -> bool:
        """Returns whether this opened it. Any answer shows that the server is up, even a refusal or a tool's error."""
        if fault is None or not (fault.is_interruption or fault.kind in (Kind.UNREACHABLE, Kind.TIMEOUT)):
            if fault is None or fault.kind not in (Kind.OUTLASTED, Kind.NO_TOKEN, Kind.BLOCKED):
                self._failures = 0
            return False
        if own_credentials and fault.kind is not Kind.UNREACHABLE:
            return False  # Some servers answer a bad key with a 500, and one user's key must not shut out the rest.
        self._failures += 1
        self._open_until = now + OPEN_SECONDS
        return self._failures == FAILURES_TO_OPEN
