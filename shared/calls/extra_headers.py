"""The headers that a call adds to its server's own. They may be keys, so a record holds them sealed."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from ..registry import Entry
from ..registry.headers import header_fault
from ..store import Sealer
from .record import Record

MAX_HEADERS = 32


def refused_header(entry: Entry, headers: Mapping[str, str]) -> str | None:
    if len(headers) > MAX_HEADERS or len(set(map(str.lower, headers))) < len(headers):
        return f"a call can add at most {MAX_HEADERS} headers, each once"
    for name, value in headers.items():
        if fault := header_fault(name, value, from_call=True):
            return fault
        if not any(fnmatchcase(name.lower(), pattern) for pattern in entry.allowed_headers):
            return f"{name} is not among the AllowedHeaders of {entry.name}"
    return None


def seal_headers(call_id: str, headers: Mapping[str, str], sealer: Sealer) -> str | None:
    return sealer.seal(headers, f"call/{call_id}") if headers else None


def renew_headers(call: Record, sealer: Sealer) -> str | None:
    return call.headers and sealer.renew(call.headers, f"call/{call.id}")


def open_headers(call: Record, sealer: Sealer) -> dict[str, str]:
    return dict(sealer.open(call.headers, f"call/{call.id}")) if call.headers else {}
