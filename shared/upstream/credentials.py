"""On whose behalf a request goes out. Headers are built from nothing, so none of the caller's can slip through."""

import string
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol
from urllib.parse import quote

from ..auth import Caller
from ..registry import Entry
from ..registry.variables import MissingVariable, Variables, fill
from ..settings import Settings
from ..text import one_line
from .outcomes import Cause, unsent
from .tokens import Tokens

_PRINTABLE = string.punctuation + " "
_PRINTABLE_BUT_PERCENT = _PRINTABLE.replace("%", "")
_SHORTEST_SECRET = 4
_SEARCHED_CHARS = 2**13  # Several times what is shown.


class TokenSource(Protocol):
    async def get(self) -> str:
        """A bearer token that is good now, or a `Fault`."""

    def forget(self, rejected: str) -> None:
        """A server has answered this token with 401, so it must not be given out again."""


@dataclass(slots=True, repr=False)
class Credentials:
    """What one call, or one listing, shows a server. They are asked for their headers on each HTTP request."""

    owner: str = ""
    fixed: Mapping[str, str] = field(default_factory=dict)
    """The entry's headers, the call's, and those that name the user."""
    tokens: TokenSource | None = None
    tracing: dict[str, str] = field(default_factory=dict)
    secrets: tuple[str, ...] = ()
    are_personal: bool = False
    """Whether any of them is the user's, the workspace's or the call's own."""
    _token: str | None = None

    @property
    def identity(self) -> tuple[object, ...]:
        """Only requests with the same one may share a session or a list of tools."""
        return self.owner, frozenset(self.fixed.items()), self.tokens

    async def headers(self) -> dict[str, str]:
        headers = {**self.fixed, **self.tracing}
        if self.tokens:
            self._token = await self.tokens.get()
            headers["Authorization"] = f"Bearer {self._token}"
        return headers

    def renew(self) -> None:
        """Have the next request carry another token than the last did."""
        if self.tokens and self._token:
            self.tokens.forget(self._token)

    def redact(self, text: str, *more: str) -> str:
        """A server's words, without any secret that it may be quoting back."""
        found = {part for secret in (*self.secrets, self._token, *more) if secret for part in (secret, *secret.split())}
        found |= {quote(secret, safe="") for secret in found}
        # A cut may leave part of a secret at the end, and hiding words of that part can double its length.
        margin = 2 * max(map(len, found), default=0)
        shown = text[: _SEARCHED_CHARS + margin]
        is_cut = len(shown) < len(text)
        for secret in sorted(found, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                shown = shown.replace(secret, "[hidden]")
        if is_cut:
            untouched = min(len(shown.partition("[hidden]")[0]), _SEARCHED_CHARS)
            shown = shown[: max(untouched, len(shown) - margin)] + "…"
        return one_line(shown)


class Keyring:
    """Where credentials come from: the gateway's tokens, and variables."""

    def __init__(self, settings: Settings, variables: Variables) -> None:
        self._shared_values = settings.variables
        self._variables = variables
        self._tokens = Tokens(settings)

    async def credentials(
        self, entry: Entry, caller: Caller | None, extra: Mapping[str, str] | None = None
    ) -> Credentials:
        """With no caller, it is the gateway that asks, for a list that everyone will share.

        Raises a `Fault` if a scope or a variable is missing, and `StoreError` if the variables cannot be read.
        """
        own = await self._variables.own_values(entry, caller) if caller and entry.variables else {}
        headers: dict[str, str] = {}
        secrets: tuple[str, ...] = ()
        if entry.headers or extra:
            values = {**self._shared_values, **own}
            plain = _filled(entry, values, extra or {})
            headers = {name: quote(value, _PRINTABLE) for name, value in plain.items()}
            used = (values[name] for name in entry.variables if name in values)
            secrets = (*plain.values(), *headers.values(), *used)
        tokens = self._tokens.of(entry)
        if caller is None:
            return Credentials(fixed=headers, tokens=tokens, secrets=secrets)
        headers["X-User-Email"] = _identity(caller.email)
        if caller.region:
            headers["X-User-Region"] = _identity(caller.region)
        tracing = {"X-Request-Id": caller.request_id}
        if caller.traceparent:
            tracing["traceparent"] = caller.traceparent
        return Credentials(caller.owner, headers, tokens, tracing, secrets, are_personal=bool(own or extra))


def _filled(entry: Entry, values: Mapping[str, str], extra: Mapping[str, str]) -> dict[str, str]:
    replaced = set(map(str.lower, extra))
    try:
        own = {name: fill(text, values) for name, text in entry.headers.items() if name.lower() not in replaced}
    except MissingVariable as error:
        raise unsent(Cause.MISSING_USER_VARIABLE if error.is_users else Cause.MISSING_VARIABLE, str(error)) from None
    return {**own, **extra}


def _identity(value: str) -> str:
    return value if value.isascii() and "%" not in value else quote(value, _PRINTABLE_BUT_PERCENT)
