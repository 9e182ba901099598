"""What anyone may ask, with no token. Nothing private belongs here."""

from ... import __version__
from ...api import Health
from ..http import Request, route


@route("GET", "api/health", {200: Health}, access="anyone")
async def health(request: Request) -> Health:
    """Whether the app has loaded. It touches neither the store nor a server."""
    return Health("ok", __version__)
