"""Where credentials come from: variables, the gateway's tokens, signed identities, and users' tokens."""

import asyncio
import string
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING
from urllib.parse import quote

from .. import jsontext
from ..auth import Caller
from ..jsontext import Object
from ..registry import Entry
from ..registry.variables import MissingVariable, Variables, fill
from ..settings import Settings
from ..store import Sealer, Store
from ..upstream import Cause, Credentials, Upstreams, unsent
from .grants import Grants
from .on_behalf import OnBehalfOf
from .scope_tokens import ScopeToken, own_scope
from .signing import SignedIdentity, Signer
from .user_tokens import Party, UserToken, UserTokens, Way

if TYPE_CHECKING:
    from .oauth import OAuth

_PRINTABLE = string.punctuation + " "
_PRINTABLE_BUT_PERCENT = _PRINTABLE.replace("%", "")


class Keyring:
    """Gives each request to a server its `Credentials`."""

    def __init__(
        self,
        settings: Settings,
        variables: Variables,
        store: Store,
        sealer: Sealer,
        upstreams: Upstreams,
        clock: Callable[[], float],
    ) -> None:
        self.grants = Grants(store, sealer)
        self.signer = Signer(store, sealer, clock)
        self.user_tokens = UserTokens()
        self._settings = settings
        self._variables = variables
        self._upstreams = upstreams
        self._oauth: OAuth | None = None
        self._scope_tokens: dict[str, ScopeToken] = {}
        self.on_behalf = OnBehalfOf(settings, self.grants)

    async def oauth(self) -> "OAuth":
        if self._oauth is None:  # The SDK takes most of a second to load, which other calls should not wait for.
            module = await asyncio.to_thread(import_module, ".oauth", __package__)
            self._oauth = self._oauth or module.OAuth(self._settings, self.grants, self._upstreams)
        return self._oauth

    async def way_of(self, entry: Entry) -> Way:
        return self.on_behalf if entry.user_auth == "obo" else self._oauth or await self.oauth()

    def party(self, entry: Entry, caller: Caller) -> Party:
        return Party(caller, entry, self._upstreams.of(entry).address)

    async def destination(self, entry: Entry, caller: Caller) -> str:
        """Return a digest of where a write goes, and into whose account.

        If it changes, the new destination knows neither the write nor its idempotency key.
        """
        sign_in = (
            await (await self.oauth()).sign_in_id(self.party(entry, caller)) if entry.user_auth == "oauth" else None
        )
        # A variable in the query is taken for a key, which may be rotated. One before it can lead anywhere.
        is_variable = "{{" in entry.url.partition("?")[0]
        where = self._upstreams.of(entry).address.partition("?")[0] if is_variable else ""
        return jsontext.digest(entry.url + where, entry.user_auth, sign_in)[:16]

    async def keep_grant(self, entry: Entry, caller: Caller) -> None:
        """Make sure that the store has the user's grant, so that the call can run later.

        A token in memory does not prove that it still has.
        """
        await self.user_tokens.get(await self._user_token(entry, caller), from_store=True)

    def _scope_token(self, entry: Entry) -> ScopeToken:
        scope = own_scope(entry, self._settings)
        if scope not in self._scope_tokens:
            self._scope_tokens[scope] = ScopeToken(self._settings, scope)
        return self._scope_tokens[scope]

    async def _user_token(self, entry: Entry, caller: Caller) -> UserToken:
        party = self.party(entry, caller)
        key = (caller.owner, caller.oid, entry.id, party.address, entry.user_auth, entry.scope, entry.oauth_client_id)
        return UserToken(key, party, await self.way_of(entry), self.user_tokens)

    async def credentials(
        self,
        entry: Entry,
        caller: Caller | None,
        extra: Mapping[str, str] | None = None,
        *,
        call_id: str | None = None,
        approved_by: str | None = None,
    ) -> Credentials:
        """Return the headers and tokens for a request to this server.

        With no caller, it is the gateway that asks, for a list that everyone will share. `call_id` and
        `approved_by` are what a signed identity says of the call.

        Raises a `Fault` if a scope or a variable is missing, and `StoreError` if the variables cannot be read.
        """
        own = await self._variables.own_values(entry, caller) if caller and entry.variables else {}
        headers: dict[str, str] = {}
        secrets: tuple[str, ...] = ()
        if entry.headers or extra:
            values = {**self._settings.variables, **own}
            plain = _filled(entry, values, extra or {})
            headers = {name: quote(value, _PRINTABLE) for name, value in plain.items()}
            used = (values[name] for name in entry.variables if name in values)
            secrets = (*plain.values(), *headers.values(), *used)
        made = Credentials(fixed=headers, secrets=secrets)
        if entry.auth_enabled:
            made.tokens = self._scope_token(entry)
        if entry.signed_identity:
            audience = self._upstreams.of(entry).address.partition("?")[0]
            made.signed = SignedIdentity(self.signer, {"aud": audience, **_claims(caller, call_id, approved_by)})
        if caller is None:
            return made
        headers["X-User-Email"] = _identity(caller.email)
        if caller.region:
            headers["X-User-Region"] = _identity(caller.region)
        made.tracing["X-Request-Id"] = caller.request_id
        if caller.traceparent:
            made.tracing["traceparent"] = caller.traceparent
        if entry.user_auth:
            made.tokens = await self._user_token(entry, caller)
            made.asks_for_scopes = entry.user_auth == "oauth"
        made.person = (caller.owner, caller.oid, caller.roles if entry.signed_identity else None)
        if extra or entry.user_auth or any(name.startswith("USER.") for name in own):
            made.holder = caller.email
        elif own:
            made.holder = caller.workspace
        return made


def _claims(caller: Caller | None, call_id: str | None, approved_by: str | None) -> Object:
    if caller is None:
        return {}
    user = {"email": caller.email, "roles": sorted(caller.roles), "region": caller.region}
    return user | {"workspace": caller.workspace, "call": call_id, "approved_by": approved_by}


def _filled(entry: Entry, values: Mapping[str, str], extra: Mapping[str, str]) -> dict[str, str]:
    replaced = set(map(str.lower, extra))
    try:
        own = {name: fill(text, values) for name, text in entry.headers.items() if name.lower() not in replaced}
    except MissingVariable as error:
        raise unsent(Cause.MISSING_USER_VARIABLE if error.is_users else Cause.MISSING_VARIABLE, str(error)) from None
    return {**own, **extra}


def _identity(value: str) -> str:
    return value if value.isascii() and "%" not in value else quote(value, _PRINTABLE_BUT_PERCENT)
