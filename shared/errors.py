"""Refusals: the ways in which a request, or the app itself, does not start."""

from http import HTTPStatus
from typing import Any, Literal

from pydantic import ValidationError

type ProblemCode = Literal[
    "invalid_request",
    "unauthenticated",
    "forbidden",
    "denied_by_rule",
    "sign_in_required",
    "unknown_tool",
    "unknown_call",
    "unknown_turn",
    "unknown_server",
    "not_found",
    "ambiguous_tool",
    "conflict",
    "read_only",
    "precondition_failed",
    "too_large",
    "invalid_arguments",
    "idempotency_conflict",
    "rate_limited",
    "quota_exceeded",
    "internal_error",
    "upstream_error",
    "unavailable",
    "acceptance_unknown",
]

STATUS: dict[ProblemCode, int] = {
    "invalid_request": 400,
    "unauthenticated": 401,
    "forbidden": 403,
    "denied_by_rule": 403,
    "sign_in_required": 403,
    "unknown_tool": 404,
    "unknown_call": 404,
    "unknown_turn": 404,
    "unknown_server": 404,
    "not_found": 404,
    "ambiguous_tool": 409,
    "conflict": 409,
    "read_only": 409,
    "precondition_failed": 412,
    "too_large": 413,
    "invalid_arguments": 422,
    "idempotency_conflict": 422,
    "rate_limited": 429,
    "quota_exceeded": 429,
    "internal_error": 500,
    "upstream_error": 502,
    "unavailable": 503,
    "acceptance_unknown": 504,
}


class Problem(Exception):
    """A refused request. It started nothing, unless the code is `acceptance_unknown` or `internal_error`."""

    def __init__(self, code: ProblemCode, detail: str, **members: Any) -> None:
        super().__init__(detail)
        self.code: ProblemCode = code
        self.status = STATUS[code]
        self.detail = detail
        self.members = members
        self.facts: dict[str, str] = {}
        """What was refused, for the audit record."""

    def document(self) -> dict[str, Any]:
        """The body that RFC 9457 describes."""
        title = HTTPStatus(self.status).phrase
        return {"title": title, "status": self.status, "code": self.code, "detail": self.detail, **self.members}


class SettingsError(Exception):
    """A setting that the app cannot start with. The message names it, and never quotes its value."""


def explain(error: ValidationError) -> str:
    """Name each field that is wrong and why, without its value, which may be a secret."""
    faults = []
    for fault in error.errors(include_url=False, include_input=False)[:5]:
        where = ".".join(str(part)[:80] for part in fault["loc"])
        why = fault["msg"].removeprefix("Value error, ")
        faults.append(f"{where}: {why}" if where else why)
    return "; ".join(faults)
