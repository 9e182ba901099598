"""An OAuth authorization server on loopback, as strict as they come: a refresh token used twice ends the grant."""

import asyncio
import base64
import hashlib
import secrets
import time
from dataclasses import dataclass

import httpx
from aiohttp import web
from yarl import URL

from .listening import Listening

REDIRECT = {"GATEWAY_OAUTH_REDIRECT_URI": "https://salescoach.example.com/oauth/{issuer_hash}/callback"}


@dataclass
class Grant:
    user: str
    scope: str
    resource: str | None
    is_revoked: bool = False


def refusal(error="invalid_grant"):
    return web.json_response({"error": error}, status=400)


class Issued:
    """Tokens, and whose they are."""

    def __init__(self):
        self.lifetime = 3600
        self.access, self.refreshable, self.spent = {}, {}, {}

    def grant(self, user, scope, resource=None, can_refresh=True):
        return self._issue(Grant(user, scope, resource), can_refresh)

    def refresh(self, token):
        if token in self.spent:
            self.spent[token].is_revoked = True
        grant = self.refreshable.pop(token, None)
        if grant is None or grant.is_revoked:
            return refusal()
        self.spent[token] = grant
        return self._issue(grant, True)

    def grant_of(self, authorization):
        grant, expires_at = self.access.get((authorization or "").removeprefix("Bearer "), (None, 0))
        return grant if grant and not grant.is_revoked and time.time() < expires_at else None

    def revoke_all(self):
        for grant, _ in self.access.values():
            grant.is_revoked = True

    def _issue(self, grant, can_refresh):
        answer = {"access_token": f"marked-access-{secrets.token_hex(8)}", "token_type": "Bearer", "scope": grant.scope}
        self.access[answer["access_token"]] = grant, time.time() + self.lifetime
        if can_refresh:
            answer["refresh_token"] = f"marked-refresh-{secrets.token_hex(8)}"
            self.refreshable[answer["refresh_token"]] = grant
        return web.json_response(answer | {"expires_in": self.lifetime})


class AuthorizationServer(Listening):
    def __init__(self):
        self.issued = Issued()
        self.clients, self.codes, self.token_requests = {}, {}, []
        self.can_revoke = True
        self.metadata = {}
        """In place of what it would say."""

    def protect(self, server, scopes=None):
        """Have a scripted server take only its tokens. `scopes` has the scope that a tool needs."""

        async def guard(seen):
            if seen.request.path.startswith("/.well-known/oauth-protected-resource"):
                return web.json_response({"resource": server.url, "authorization_servers": [server.issuer]})
            seen.grant = self.issued.grant_of(seen.headers.get("Authorization"))
            if seen.grant is None:
                return web.Response(status=401, headers={"WWW-Authenticate": 'Bearer scope="read"'})
            needed = (scopes or {}).get(seen.params.get("name"))
            if needed and needed not in seen.grant.scope.split():
                challenge = f'Bearer error="insufficient_scope", scope="{needed}"'
                return web.Response(status=403, headers={"WWW-Authenticate": challenge})
            return None

        server.issuer, server.on["*"] = self.url, guard
        return server

    async def visit(self, link, user):
        """What a browser does. Returns the address to which it is sent back."""
        async with httpx.AsyncClient(trust_env=False, verify=False) as browser:
            return (await browser.get(link, headers={"Cookie": f"user={user}"})).headers["Location"]

    async def connect(self, gateway, who, server="things", user=None):
        started = await gateway.send("POST", "sign-ins", who, json={"server": server})
        assert started.is_success, started.text
        return await self.finish(gateway, who, started.json()["url"], user)

    async def finish(self, gateway, who, link, user=None):
        callback = await self.visit(link, user or who["X-User-Email"])
        finished = await gateway.send("POST", "sign-ins/finish", who, json={"callback_url": callback})
        assert finished.is_success, finished.text
        return finished.json()

    async def _handle(self, request):
        match request.path:
            case "/.well-known/oauth-authorization-server":
                paths = {"authorization": "authorize", "token": "token", "registration": "register"}
                said = {f"{name}_endpoint": f"{self.url}/{path}" for name, path in paths.items()}
                said |= {"issuer": self.url, "revocation_endpoint": f"{self.url}/revoke"}
                return web.json_response(said | {"code_challenge_methods_supported": ["S256"]} | self.metadata)
            case "/register":
                self.clients[client_id := secrets.token_hex(8)] = None
                return web.json_response(await request.json() | {"client_id": client_id}, status=201)
            case "/authorize":
                self.codes[code := secrets.token_hex(8)] = request.cookies.get("user", "someone"), request.query
                back = URL(request.query["redirect_uri"]).update_query(code=code, state=request.query["state"])
                return web.Response(status=302, headers={"Location": str(back)})
            case "/token":
                return await self._token(dict(await request.post()))
            case "/revoke" if not self.can_revoke:
                return web.Response(status=503)
            case "/revoke":
                if grant := self.issued.refreshable.get((await request.post())["token"]):
                    grant.is_revoked = True
                return web.Response()
        return web.Response(status=404)

    async def _token(self, form):
        self.token_requests.append(form)
        await asyncio.sleep(0.05)
        if self.clients.get(form.get("client_id"), "unknown") != form.get("client_secret"):
            return refusal("invalid_client")
        if form["grant_type"] == "refresh_token":
            return self.issued.refresh(form["refresh_token"])
        user, asked = self.codes.pop(form["code"], (None, {}))
        proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
        if asked.get("code_challenge") != proof.decode():
            return refusal()
        granted = " ".join(scope for scope in asked.get("scope", "").split() if scope != "forbidden")
        return self.issued.grant(user, granted, asked.get("resource"))
