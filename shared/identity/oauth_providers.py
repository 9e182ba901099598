"""The SDK's OAuth steps, adapted to the ways in which real providers depart from the MCP specification.

An authorization server is always known by the issuer that its MCP server **pointed to**, since that is where its
metadata came from. A client's secret, the stored tokens and the redirect URI are bound to that one. The issuer that the
metadata **published** is only a claim, which anyone could make. Once accepted, it serves to check a callback's `iss`,
and so codes and tokens may go only to its host.
"""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

import httpx2
from mcp.client import oauth as sdk
from yarl import URL

from ..text import one_line
from .oauth_errors import own_error
from .sign_ins import query_of

GOOGLE = "https://accounts.google.com"

_PUBLISHED = "gateway_published_issuer"
"""The field of the metadata that carries the published issuer from a sign-in's start to its finish."""


@dataclass
class ProviderSteps(sdk.OAuthSteps):
    authority: str
    accepted_issuer: str | None = None
    bind_client: Callable[[str], Awaitable[bool]] | None = None
    """Binds a registered client to the first origin that it is given, and says whether this is that one."""

    async def discover(self, ctx: sdk.StepContext, /) -> sdk.Discovery:
        try:
            discovery = await super().discover(ctx)
            published = discovery.authorization_server.issuer
        except sdk.OAuthError as error:
            if error.reason != "issuer_mismatch":
                raise
            discovery, published = await self._discover_with_other_issuer(ctx)
        server = discovery.authorization_server.model_copy(update={_PUBLISHED: published})
        if self._is_entra(server.issuer):  # It has PKCE, and does not say so.
            server = server.model_copy(update={"code_challenge_methods_supported": ("S256",)})
        _check_can_sign_in(server)
        return discovery.model_copy(update={"authorization_server": server})

    async def start_authorization(
        self,
        ctx: sdk.StepContext,
        discovery: sdk.Discovery,
        client: sdk.RegisteredClient,
        scopes: Sequence[str],
        /,
        **params: str | None,
    ) -> sdk.PendingAuthorization:
        server = discovery.authorization_server
        if self._is_entra(server.issuer):  # A forced consent would stop users for whom only an admin may consent.
            params |= {"resource": None, "prompt": None}
        elif server.issuer.rstrip("/") == GOOGLE:  # It has no scope by which an entry could ask for a refresh token.
            params |= {"access_type": "offline", "prompt": "consent"}
        pending = await super().start_authorization(ctx, discovery, client, scopes, **params)
        if (
            ctx.settings.client
            and self.bind_client
            and not await self.bind_client(_origin(getattr(server, _PUBLISHED)))
        ):
            raise sdk.OAuthError(reason="client_issuer_mismatch")
        return pending

    async def finish_authorization(
        self, ctx: sdk.StepContext, pending: sdk.PendingAuthorization, callback_url: str, /, **params: str | None
    ) -> sdk.Tokens:
        server = pending.discovery.authorization_server
        iss = query_of(callback_url).get("iss", server.issuer)
        if iss != server.issuer and _stands_for(getattr(server, _PUBLISHED, server.issuer), iss):
            callback_url = str(URL(callback_url, encoded=True).update_query(iss=server.issuer))
        return await super().finish_authorization(ctx, pending, callback_url, **params, **self._token_params(server))

    async def refresh(self, ctx: sdk.StepContext, tokens: sdk.Tokens, /, **params: str | None) -> sdk.Tokens:
        return await super().refresh(ctx, tokens, **params, **self._token_params(tokens.authorization_server))

    async def _discover_with_other_issuer(self, ctx: sdk.StepContext) -> tuple[sdk.Discovery, str]:
        """Discover without the SDK's check of the issuer, and make our own.

        The SDK then drops the published issuer, so it is read from the last answer, which is the metadata.
        """
        answers: list[httpx2.Response] = []
        settings = replace(ctx.settings, skip_issuer_metadata_validation=True)
        http = _recording(ctx.http_client_factory, answers)
        discovery = await super().discover(replace(ctx, settings=settings, http_client_factory=http))
        pointed_to = discovery.authorization_server.issuer
        try:
            published = str(answers[-1].json()["issuer"])
        except (ValueError, TypeError, KeyError):
            raise sdk.OAuthError(reason="invalid_response") from None
        if not self._accepts(pointed_to, published):
            raise own_error(
                f"the server points to the issuer {one_line(pointed_to, 150)}, whose metadata names another. "
                f"If you trust it, set OAuthIssuer to {one_line(published, 150)}"
            )
        server = discovery.authorization_server
        if any(
            url and _origin(url) != _origin(published) for url in (server.token_endpoint, server.revocation_endpoint)
        ):
            raise own_error(
                f"the metadata names the issuer {one_line(published, 150)}, but would have tokens handled "
                "on another host. Ask the server's owner to point to the issuer itself"
            )
        return discovery, published

    def _accepts(self, pointed_to: str, published: str) -> bool:
        if self.accepted_issuer and self.accepted_issuer.rstrip("/") == published.rstrip("/"):
            return True
        # Entra also takes a tenant's domain, and answers with its id.
        return _stands_for(published, pointed_to) or (self._is_entra(pointed_to) and self._is_entra(published))

    def _token_params(self, server: sdk.AuthorizationServerMetadata) -> dict[str, None]:
        return {"resource": None} if self._is_entra(server.issuer) else {}

    def _is_entra(self, issuer: str) -> bool:
        return issuer.startswith(self.authority.rstrip("/") + "/")


def _origin(url: str) -> str:
    try:
        parsed = URL(url)
    except ValueError:
        raise sdk.OAuthError(reason="invalid_url") from None
    return f"{parsed.scheme}://{parsed.raw_host}:{parsed.port}"


def _check_can_sign_in(server: sdk.AuthorizationServerMetadata) -> None:
    """Refuse at discovery what the SDK would refuse later, so that the doctor sees it too."""
    if not server.authorization_endpoint:
        raise own_error("the authorization server has no page on which to sign in. Ask the server's owner for one")
    if "S256" not in server.code_challenge_methods_supported:
        raise own_error(
            "the authorization server does not say that it has PKCE, without which a sign-in can be stolen. "
            "Ask its owner to list S256 in code_challenge_methods_supported. If it is Entra, check GATEWAY_AUTHORITY"
        )


def _stands_for(published: str, issuer: str) -> bool:
    """Whether the two are the same, where `{tenantid}` in the path of the published one stands for any tenant."""
    pattern = re.escape(published).replace(re.escape("/{tenantid}/"), r"(?<!/)/[\w.-]+/", 1)
    return re.fullmatch(pattern, issuer) is not None


def _recording(
    http: Callable[[], httpx2.AsyncClient] | None, answers: list[httpx2.Response]
) -> Callable[[], httpx2.AsyncClient]:
    """Return a factory of the same clients, which also add each of their answers to `answers`."""
    assert http, "every request has to meet the address rules"

    async def record(answer: httpx2.Response) -> None:
        answers.append(answer)

    def recording_client() -> httpx2.AsyncClient:
        client = http()
        client.event_hooks["response"].append(record)
        return client

    return recording_client
