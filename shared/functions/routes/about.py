"""What anyone may ask, with no token. Nothing private belongs here."""

from ... import __version__
from ...api import Health, ProtectedResource
from ...auth.caller import USE_SCOPE
from ..http import METADATA_PATH, Request, route


@route("GET", "api/health", {200: Health}, access="anyone")
async def health(request: Request) -> Health:
    """Whether the app has loaded. It touches neither the store nor a server."""
    return Health("ok", __version__)


@route("GET", METADATA_PATH, {200: ProtectedResource}, access="anyone")
async def protected_resource(request: Request) -> ProtectedResource:
    """Where to sign in, and for which scope (RFC 9728)."""
    settings = request.gateway.settings
    resource = f"{request.origin}/mcp"
    if settings.auth == "none":
        return ProtectedResource(resource, [], [], [])
    # Entra wants an MCP client's resource and scope to be of one identifier URI.
    uris = [audience for audience in settings.audience if "://" in audience]
    identifier = resource if resource in uris else next(iter(uris), f"api://{settings.audience[0]}")
    return ProtectedResource(resource, [settings.issuer], [f"{identifier}/{USE_SCOPE}"], ["header"])
