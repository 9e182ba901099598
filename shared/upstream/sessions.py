"""A conversation with a server. A modern one has no state; a legacy one has an id and cookies, and one owner."""

import time
from collections.abc import Hashable
from dataclasses import dataclass, field

import aiohttp

from .credentials import Credentials
from .protocol import MODERN_VERSION


@dataclass(slots=True, eq=False, repr=False)
class Session:
    credentials: Credentials
    version: str | None = None
    """None until the handshake has been answered."""
    id: str | None = None
    cookies: dict[str, str] = field(default_factory=dict)
    can_ask_user: bool = False
    """Whether it has declared elicitation."""
    has_task: bool = False
    """Another instance may be polling in it, so it is left for the server to end."""
    is_retired: bool = False
    """It takes no new call, and is ended once it is idle."""
    in_use: int = 0
    used_at: float = field(default_factory=time.monotonic)

    @property
    def key(self) -> Hashable:
        return self if self.is_retired else (self.credentials.identity, self.can_ask_user)

    @property
    def is_modern(self) -> bool:
        return self.version == MODERN_VERSION

    def headers(self) -> dict[str, str]:
        headers = {"MCP-Protocol-Version": self.version} if self.version else {}
        if self.id:
            headers["Mcp-Session-Id"] = self.id
        if self.cookies:
            fixed = self.credentials.fixed
            configured = next((name for name in fixed if name.lower() == "cookie"), "Cookie")
            pairs = [fixed.get(configured), *(f"{name}={value}" for name, value in self.cookies.items())]
            headers[configured] = "; ".join(filter(None, pairs))
        return headers

    def remember(self, response: aiohttp.ClientResponse) -> None:
        """Keep a legacy session's id and cookies. Load balancers pin a session to an instance by a cookie."""
        if self.is_modern:
            return
        if self.version is None:
            self.id = response.headers.get("Mcp-Session-Id")
        if "Set-Cookie" in response.headers:
            self.cookies.update((name, morsel.coded_value) for name, morsel in response.cookies.items())


MODERN_SESSION = Session(Credentials(), MODERN_VERSION)
