"""On whose behalf a request goes out. Headers are built from nothing, so none of the caller's can slip through."""

import string
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import quote

from ..auth import Caller
from ..registry import Entry
from ..registry.variables import fill
from ..text import one_line

_PRINTABLE = string.punctuation + " "
_PRINTABLE_BUT_PERCENT = _PRINTABLE.replace("%", "")
_SHORTEST_SECRET = 4


@dataclass(frozen=True, slots=True, repr=False)
class Sender:
    owner: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    """With the owner, these decide which session a request belongs to."""
    tracing: Mapping[str, str] = field(default_factory=dict)
    secrets: tuple[str, ...] = ()
    has_own_credentials: bool = False

    @property
    def key(self) -> tuple[str, frozenset[tuple[str, str]]]:
        return self.owner, frozenset(self.headers.items())

    def redact(self, text: str, *more: str | None) -> str:
        """A server's words, without any secret that it may be quoting back."""
        found = {part for secret in (*self.secrets, *more) if secret for part in (secret, *secret.split())}
        found |= {quote(secret, safe="") for secret in found}
        for secret in sorted(found, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "[hidden]")
        return one_line(text)


def sender_for(
    entry: Entry,
    caller: Caller | None,
    shared_values: Mapping[str, str],
    own_values: Mapping[str, str],
    extra: Mapping[str, str],
) -> Sender:
    """With no caller, it is the gateway that asks, for a list that everyone will share."""
    headers: dict[str, str] = {}
    secrets: tuple[str, ...] = ()
    if entry.headers or extra:
        values = {**shared_values, **own_values}
        replaced = set(map(str.lower, extra))
        plain = {name: fill(text, values) for name, text in entry.headers.items() if name.lower() not in replaced}
        plain |= extra
        headers = {name: quote(value, _PRINTABLE) for name, value in plain.items()}
        secrets = (*plain.values(), *headers.values(), *(values[name] for name in entry.variables if name in values))
    if caller is None:
        return Sender(headers=headers, secrets=secrets)
    headers["X-User-Email"] = _identity(caller.email)
    if caller.region:
        headers["X-User-Region"] = _identity(caller.region)
    tracing = {"X-Request-Id": caller.request_id}
    if caller.traceparent:
        tracing["traceparent"] = caller.traceparent
    return Sender(caller.owner, headers, tracing, secrets, has_own_credentials=bool(own_values or extra))


def _identity(value: str) -> str:
    return value if value.isascii() and "%" not in value else quote(value, _PRINTABLE_BUT_PERCENT)
