"""The console's way to a deployed gateway. It adds the operator's token, so only this run's own page may use it."""

import asyncio
import hmac
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx
from aiohttp import web

from ...auth.caller import TOOLSET_HEADER, USER_HEADERS, refuse_other_sites
from ...client import GatewayError
from ...client.identity import Credential, Token
from ...errors import Problem
from ...local.triggers import problem_response
from .pages import serve_page

_PASSED_ON = (*USER_HEADERS, TOOLSET_HEADER, "content-type", "idempotency-key", "if-none-match")
_TOKEN_REFUSED = (
    "The gateway refuses your token, which may have expired. Run `az login`, and this page will recover. "
    "If you gave GATEWAY_TOKEN, start the console again with a new one."
)


@asynccontextmanager
async def run_relay(url: str, credential: Credential | None, scope: str | None, port: int) -> AsyncIterator[str]:
    """Yields the page's address. Its fragment is a key, which keeps out this machine's other users too."""
    key, origin = secrets.token_urlsafe(24), url.rstrip("/")
    token, renewing = Token(), asyncio.Lock()

    async def authorization(rejected: str | None) -> dict[str, str]:
        if credential is None:
            return {}
        async with renewing:  # A page makes several requests at once, and `az` takes a second for each.
            if token.needs_renewal or rejected == f"Bearer {token.text}":
                try:
                    token.text, token.expires_on = await asyncio.to_thread(credential.get_token, scope or "")
                except GatewayError as error:
                    raise Problem("unauthenticated", str(error)) from None
        return {"Authorization": f"Bearer {token.text}"}

    async def forward(request: web.BaseRequest) -> web.Response:
        if not hmac.compare_digest(request.headers.get("X-Console-Key", "").encode(errors="replace"), key.encode()):
            raise Problem("forbidden", "Open the console at the full address that the command printed.")
        headers = {name: request.headers[name] for name in _PASSED_ON if name in request.headers}
        body = await request.content.read()
        for _ in range(2):  # A 401 starts nothing, so the request can be sent again with a new token.
            headers |= await authorization(rejected=headers.get("Authorization"))
            try:
                answer = await http.request(request.method, origin + request.raw_path, headers=headers, content=body)
            except httpx.HTTPError as error:
                raise Problem("acceptance_unknown", f"{origin} does not answer ({type(error).__name__}).") from None
            if answer.status_code != 401:
                kept = {name: answer.headers[name] for name in ("etag", "cache-control") if name in answer.headers}
                kept["content-type"] = "application/json"
                return web.Response(body=answer.content, status=answer.status_code, headers=kept)
        raise Problem("unauthenticated", _TOKEN_REFUSED)

    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        try:
            refuse_other_sites({name.lower(): value for name, value in request.headers.items()})
            return await (forward if request.raw_path.startswith("/api/v1/") else serve_page)(request)
        except Problem as problem:
            return problem_response(problem)

    runner = web.ServerRunner(web.Server(handle, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    async with httpx.AsyncClient(timeout=60) as http:
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}/#key={key}"
        finally:
            await runner.cleanup()
