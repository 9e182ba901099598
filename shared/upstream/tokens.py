"""Entra tokens for servers: one per scope, fetched once however many calls wait."""

import asyncio
import time
from dataclasses import dataclass

from ..credentials import new_credential
from ..errors import SettingsError
from ..registry import Entry
from ..settings import Settings
from ..singleflight import SingleFlight
from ..telemetry import log
from ..text import one_line
from .faults import Fault, Kind

RENEW_EARLY_SECONDS = 300
FETCH_SECONDS = 10


@dataclass(frozen=True, slots=True, repr=False)
class _Token:
    text: str
    renew_at: float
    expires_at: float


class Tokens:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._tokens: dict[str, _Token] = {}
        self._fetches: SingleFlight[str] = SingleFlight()

    def scope_of(self, entry: Entry) -> str | None:
        if not entry.auth_enabled:
            return None
        scope = entry.scope or self._settings.default_scope
        if not scope:
            raise Fault(Kind.BLOCKED, "it is misconfigured: AuthEnabled needs a Scope, or MCP_DEFAULT_SCOPE")
        return scope if scope.endswith("/.default") else f"{scope.rstrip('/')}/.default"

    async def get(self, scope: str) -> str:
        token = self._tokens.get(scope)
        if token and time.time() < token.renew_at:
            return token.text
        return await self._fetches.join(scope, lambda: self._renew(scope))

    def forget(self, rejected: str) -> None:
        """Of many calls that are refused together, only the first still finds its token here."""
        self._tokens = {scope: token for scope, token in self._tokens.items() if token.text != rejected}

    async def _renew(self, scope: str) -> str:
        from azure.core.exceptions import AzureError

        try:
            # A new credential has an empty cache, so it cannot hand back the token that was just rejected.
            credential = new_credential(self._settings, self._settings.identity_client_id)
            async with asyncio.timeout(FETCH_SECONDS), credential:
                text, expires_at = await credential.get_token(scope)
        except (AzureError, SettingsError, TimeoutError, ValueError) as error:
            reason = f"no token could be had for {scope}: {one_line(str(error), 200) or 'no answer'}"
            log.warning("%s", reason)
            token = self._tokens.get(scope)
            if token is None or token.expires_at <= time.time():
                raise Fault(Kind.NO_TOKEN, reason) from None
            text, expires_at = token.text, int(token.expires_at)
        early = min(RENEW_EARLY_SECONDS, (expires_at - time.time()) / 2)
        self._tokens[scope] = _Token(text, expires_at - early, expires_at)
        return text
