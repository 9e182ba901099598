"""On whose behalf a request goes out. Headers are built from nothing, so none of the caller's can slip through."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol
from urllib.parse import quote

from ..text import one_line
from .outcomes import Failed

_SHORTEST_SECRET = 4
_SEARCHED_CHARS = 2**13  # Several times what is shown.


class Minted(Protocol):
    async def get(self) -> str:
        """Return a token that is good now, or raise a `Fault`."""


class TokenSource(Minted, Hashable, Protocol):
    def forget(self, rejected: str, challenge: str | None) -> None:
        """A server has refused this token, so it must not be given out again."""


class Identity(NamedTuple):
    """Who a server takes a request to be from. Only requests with the same identity share a session or a listing."""

    person: tuple[Hashable, ...]
    headers: frozenset[tuple[str, str]]
    tokens: Hashable


@dataclass(slots=True, repr=False)
class Credentials:
    """What one call, or one listing, shows a server. Its tokens are asked for anew on each HTTP request."""

    person: tuple[Hashable, ...] = ()
    """The owner, and what else tells one person's view from another's."""
    fixed: Mapping[str, str] = field(default_factory=dict)
    """The entry's headers, the call's, and those that name the user."""
    tokens: TokenSource | None = None
    tracing: dict[str, str] = field(default_factory=dict)
    secrets: tuple[str, ...] = ()
    holder: str | None = None
    """The user who has brought any of them, or else the workspace. It is None if they are all the gateway's."""
    signed: Minted | None = None
    asks_for_scopes: bool = False
    """Whether a 403 for want of a scope can be mended."""
    awaits_token: bool = False
    """Whether the latest fetch of a token has brought none yet. A timeout then is not the server's doing."""
    _token: str | None = None
    _signed: str | None = None

    @property
    def are_personal(self) -> bool:
        return self.holder is not None

    @property
    def identity(self) -> Identity:
        return Identity(self.person, frozenset(self.fixed.items()), self.tokens)

    async def token_headers(self) -> dict[str, str]:
        """Fetch the bearer token and the signed identity, and return the headers that carry them."""
        headers = {}
        if self.tokens:
            self.awaits_token = True
            self._token = await self.tokens.get()
            self.awaits_token = False
            headers["Authorization"] = f"Bearer {self._token}"
        if self.signed:
            self._signed = headers["X-Gateway-Identity"] = await self.signed.get()
        return headers

    def renew(self, refusal: Failed) -> None:
        """Have the next request carry another token than the last did."""
        if self.tokens and self._token:
            self.tokens.forget(self._token, refusal.challenge)

    def without_tokens(self, text: str) -> str:
        """Hide the tokens in a text that must otherwise stay as it is."""
        for token in filter(None, (self._token, self._signed)):
            text = text.replace(token, "[hidden]")
        return text

    def redact(self, text: str, *more: str, limit: int = 500) -> str:
        """Return a server's words on one line, without any secret that it may be quoting back."""
        secrets = (*self.secrets, self._token, self._signed, *more)
        found = {part for secret in secrets if secret for part in (secret, *secret.split())}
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
        return one_line(shown, limit)
