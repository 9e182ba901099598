"""OAuth for a server that has its own authorization server, on the SDK's `OAuthApp`.

Beside what the SDK stores, a user may have a **demand** for each server: the challenge with which it last refused their
token for good. The next sign-in answers it, and until then a call that waits for one stays where it is.
"""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import httpx2
from mcp.client import oauth as sdk

from .. import jsontext
from ..auth import Caller
from ..errors import Problem
from ..registry import Entry
from ..registry.variables import MissingVariable, fill
from ..settings import Settings
from ..singleflight import SingleFlight
from ..text import one_line
from ..upstream import Cause, Credentials, Fault, Upstreams, unsent
from .grants import Grants, anyone_at
from .oauth_errors import as_faults, explain, not_registered, own_error
from .oauth_http import UnderAddressRules, check_link
from .oauth_providers import ProviderSteps
from .user_tokens import Access, Party, Rejection, sign_in_required

CLIENT_NAME = "SalesCoach tool gateway"

_GATEWAY = Caller(email="")
_SESSION = "gateway"
"""The SDK's second proof of who is finishing. Here the user's identity is proved on each request."""


@dataclass(frozen=True, slots=True)
class _OwnGrants:
    """The SDK's `OAuthStore`, as one person sees it."""

    grants: Grants
    caller: Caller

    async def get(self, key: sdk.StoreKey, /) -> str | None:
        return await self.grants.get(self.caller, str(key))

    async def compare_and_set(
        self, key: sdk.StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        return await self.grants.compare_and_set(self.caller, str(key), expected, value, ttl)


class OAuth:
    def __init__(self, settings: Settings, grants: Grants, upstreams: Upstreams) -> None:
        self._settings = settings
        self._grants = grants
        self._upstreams = upstreams
        self._starts: SingleFlight[str] = SingleFlight()

    async def access(self, party: Party, rejection: Rejection | None) -> Access:
        auth, challenge = self._auth(party), _challenge(party, rejection and rejection.challenge)
        with as_faults():
            try:
                token = await auth.get_access_token(rejected_token=rejection and rejection.token, challenge=challenge)
            except sdk.AuthorizationRequiredError as error:
                raise await self._needed(party, challenge, error) from None
            tokens = await auth.get_tokens()
        is_current = tokens and tokens.access_token == token
        return Access(token, (tokens.expires_at or math.inf) - 1 if tokens and is_current else 0)

    async def is_connected(self, party: Party, *, with_every_scope: bool = False) -> bool:
        with as_faults():
            if (await self._auth(party).status()).state != "authorized":
                return False
        demand = await self._demand(party)
        return demand is None or (demand.insufficient_scope and not with_every_scope)

    async def start(self, party: Party, anonymous: Credentials, redirect_uri: str | None) -> str:
        """Start a sign-in, and return the address to which the user must go. The calls of one turn share it."""
        key = (_user_id(party.caller), party.caller.oid, _account(party), redirect_uri, await self._demand_text(party))
        return await self._starts.join(key, lambda: self._start(party, anonymous, redirect_uri))

    async def finish(self, caller: Caller, callback_url: str, find: Callable[[str], Awaitable[Party]]) -> Party:
        """Complete a sign-in from its callback, and return whose it is.

        `find` gives the server of an id, or raises a `Problem`.
        """
        found: list[Party] = []

        async def settings_for(context: sdk.AuthContext) -> sdk.ServerSettings:
            try:
                party = await find((context.account or "").partition(" ")[0])
            except Problem as problem:
                raise own_error(problem.detail.rstrip(".")) from None
            if _account(party) != context.account:
                raise own_error("the server's address has changed since the sign-in began")
            found.append(party)
            await self._grants.put(anyone_at(caller), _sign_in_key(party), jsontext.digest(callback_url))
            return await self._server_settings(party)

        try:
            app = self._app(caller, settings_for, ProviderSteps(self._settings.authority))
            result = await app.finish_authorization(callback_url, user_id=_user_id(caller), session_id=_SESSION)
        except sdk.OAuthUnavailableError as error:
            raise Problem(
                "unavailable", f"The sign-in could not be finished: {explain(error)}.", retry_after=5
            ) from None
        except sdk.OAuthError as error:
            if error.reason == "wrong_user":
                raise Problem("forbidden", "Only the user who started a sign-in can finish it.") from None
            raise Problem("invalid_request", f"The sign-in failed: {explain(error)}.") from None
        except ValueError:
            raise Problem("invalid_request", "callback_url: it is not an address.") from None
        if result.data["oid"] and not caller.oid:  # The request that started it showed who this is.
            context = sdk.AuthContext(server_url=result.server_url, user_id=result.user_id, account=result.account)
            key = sdk.StoreKey(kind="tokens", context=context)
            await self._grants.claim(replace(caller, oid=result.data["oid"]), str(key))
        if await self._demand_text(found[0]) == result.data["demand"]:  # A later one has not been answered.
            await self._grants.put(caller, _demand_key(found[0]), None)
        return found[0]

    async def sign_in_id(self, party: Party) -> str | None:
        """An id of the user's present sign-in.

        It changes with each sign-in, which may be to another account, and not with a refresh.
        """
        return await self._grants.get(anyone_at(party.caller), _sign_in_key(party))

    async def sign_out(self, party: Party) -> bool:
        had_tokens = False
        with suppress(sdk.OAuthError):  # Tokens must be deleted even if the entry's settings cannot be used.
            had_tokens = (await self._auth(party).status()).state == "authorized"
        with as_faults():
            is_revoked = await self._auth(party).delete_tokens()
        await self._grants.put(party.caller, _demand_key(party), None)
        return had_tokens and not is_revoked

    async def issuer_of(self, party: Party, anonymous: Credentials) -> str:
        with as_faults():
            self._secret(party.entry)
            server = (await self._discover(party, await self._probe(party, anonymous))).authorization_server
        if not (party.entry.oauth_client_id or server.registration_endpoint):
            template = self._settings.oauth_redirect_uri
            raise not_registered(template and template.replace("{issuer_hash}", sdk.issuer_hash(server.issuer)))
        return server.issuer

    async def _start(self, party: Party, anonymous: Credentials, redirect_uri: str | None) -> str:
        demand = await self._demand_text(party)
        challenge = sdk.Challenge.model_validate_json(demand) if demand else await self._probe(party, anonymous)
        data = {"demand": demand, "oid": party.caller.oid}
        with as_faults():
            if party.entry.oauth_client_id and not await self._grants.get(_GATEWAY, _issuer_key(party)):
                issuer = (await self._discover(party, challenge)).authorization_server.issuer
                await self._grants.compare_and_set(_GATEWAY, _issuer_key(party), None, issuer)
            request = await self._auth(party).start_authorization(
                challenge, session_id=_SESSION, redirect_uri=redirect_uri, data=data
            )
        await check_link(self._upstreams.network, request.url)
        return request.url

    async def _bind_client(self, party: Party, origin: str) -> bool:
        key = f"origin of {_issuer_key(party)}"
        await self._grants.compare_and_set(_GATEWAY, key, None, origin)
        return await self._grants.get(_GATEWAY, key) == origin

    async def _needed(
        self, party: Party, challenge: sdk.Challenge | None, error: sdk.AuthorizationRequiredError
    ) -> Fault:
        name = party.entry.name
        if challenge is None:
            return sign_in_required(f"the user has to sign in to {name}")
        if not challenge.insufficient_scope or error.reason != "insufficient_scope":
            await self._note_demand(party, challenge)
            return sign_in_required(f"the user has to sign in to {name} again")
        scope, tokens = one_line(" ".join(challenge.scopes), 500), await self._auth(party).get_tokens()
        if tokens and set(challenge.scopes) <= set(tokens.requested_scopes):  # To ask again would never end.
            return unsent(Cause.SCOPE_NOT_GRANTED, f"the user's sign-in did not grant what the tool needs: {scope}")
        await self._note_demand(party, challenge)
        return sign_in_required(f"the user has to sign in to {name} again, to allow {scope}", scope=scope)

    async def _note_demand(self, party: Party, challenge: sdk.Challenge) -> None:
        earlier = await self._demand(party)
        if earlier and earlier.insufficient_scope:
            scopes = " ".join(sorted({*earlier.scopes, *challenge.scopes}))
            challenge = challenge.model_copy(update={"params": challenge.params | {"scope": scopes}})
        await self._grants.put(party.caller, _demand_key(party), challenge.model_dump_json())

    async def _demand_text(self, party: Party) -> str | None:
        return await self._grants.get(party.caller, _demand_key(party))

    async def _demand(self, party: Party) -> sdk.Challenge | None:
        return sdk.Challenge.model_validate_json(text) if (text := await self._demand_text(party)) else None

    async def _probe(self, party: Party, anonymous: Credentials) -> sdk.Challenge | None:
        """A server may say only in its 401 where its metadata is, and which scopes it wants."""
        try:
            await self._upstreams.of(party.entry).connection.list_tools(anonymous)
        except Fault as fault:
            return _challenge(party, fault.failed.challenge)
        return None

    async def _discover(self, party: Party, challenge: sdk.Challenge | None) -> sdk.Discovery:
        context = sdk.StepContext(server_url=_url(party), challenge=challenge, http_client_factory=self._http)
        return await ProviderSteps(self._settings.authority, party.entry.oauth_issuer).discover(context)

    def _auth(self, party: Party) -> sdk.UserAuth:
        bind = partial(self._bind_client, party)
        steps = ProviderSteps(self._settings.authority, party.entry.oauth_issuer, bind)
        app = self._app(party.caller, lambda _: self._server_settings(party), steps)
        return app.auth(_url(party), user_id=_user_id(party.caller), account=_account(party))

    def _app(self, caller: Caller, settings: sdk.ServerSettingsLookup, steps: ProviderSteps) -> sdk.OAuthApp:
        """It keeps nothing but settings: its locks are in the store."""
        store = _OwnGrants(self._grants, caller)
        return sdk.OAuthApp(
            CLIENT_NAME, store=store, steps=steps, server_settings=settings, http_client_factory=self._http
        )

    def _http(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(transport=UnderAddressRules(self._upstreams.network), trust_env=False)

    async def _server_settings(self, party: Party) -> sdk.ServerSettings:
        """A registered client's secret goes only to the issuer that its server named first."""
        entry = party.entry
        settings = sdk.ServerSettings(redirect_uri=self._settings.oauth_redirect_uri, scopes=entry.oauth_scopes)
        issuer = entry.oauth_client_id and await self._grants.get(_GATEWAY, _issuer_key(party))
        if not (entry.oauth_client_id and issuer):
            return settings
        client = sdk.RegisteredClient(issuer=issuer, client_id=entry.oauth_client_id, client_secret=self._secret(entry))
        return replace(settings, client=client)

    def _secret(self, entry: Entry) -> str | None:
        try:
            return entry.oauth_client_secret and fill(entry.oauth_client_secret, self._settings.variables)
        except MissingVariable as error:
            raise own_error(f"OAuthClientSecret: {error}", Cause.MISSING_VARIABLE) from None


def _challenge(party: Party, header: str | None) -> sdk.Challenge | None:
    if header is None:
        return None
    response = httpx2.Response(401, headers={b"WWW-Authenticate": header.encode(errors="replace")})
    return sdk.Challenge.from_response(response, _url(party))


def _url(party: Party) -> str:
    """A query may hold a key, and the SDK would tell it to the authorization server."""
    return party.address.partition("?")[0]


def _account(party: Party) -> str:
    return f"{party.entry.id} {jsontext.digest(party.address)}"


def _user_id(caller: Caller) -> str:
    return jsontext.digest(caller.owner)


def _demand_key(party: Party) -> str:
    return f"demand {_user_id(party.caller)} {_account(party)}"


def _sign_in_key(party: Party) -> str:
    return f"sign-in {_user_id(party.caller)} {_account(party)}"


def _issuer_key(party: Party) -> str:
    return f"issuer {_account(party)} {party.entry.oauth_client_id}"
