"""What the client raises, split by what the caller can do about it. A tool that fails raises nothing."""

from typing import Any


class GatewayError(Exception):
    pass


class Refused(GatewayError):
    """The gateway said no, and started nothing. Mend the request."""

    def __init__(self, status: int, problem: dict[str, Any]) -> None:
        self.status = status
        self.code = str(problem.get("code", f"http_{status}"))
        self.detail = str(problem.get("detail", f"HTTP {status}, and not in the gateway's words. Check its address."))
        self.problem = problem
        super().__init__(f"{self.code}: {self.detail}")


class Unanswered(GatewayError):
    """No clear answer came in time, so a call may be under way. Make it again with `idempotency_key`."""

    def __init__(self, message: str, idempotency_key: str | None) -> None:
        super().__init__(message)
        self.idempotency_key = idempotency_key
