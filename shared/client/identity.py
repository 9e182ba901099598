"""Who is calling: the application, by its token, and the user whom it acts for."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import quote

_RENEW_EARLY_SECONDS = 120


class Credential(Protocol):
    """Any credential of `azure-identity`; for `AsyncClient`, of `azure.identity.aio` too."""

    def get_token(self, *scopes: str) -> Any: ...


@dataclass(frozen=True, slots=True)
class User:
    """Whom SalesCoach is acting for."""

    email: str
    roles: Sequence[str] | str = ()
    region: str | None = None
    workspace: str | None = None

    def headers(self) -> dict[str, str]:
        values = {
            "X-User-Email": self.email,
            "X-User-Roles": self.roles if isinstance(self.roles, str) else ",".join(self.roles),
            "X-User-Region": self.region,
            "X-Workspace-Id": self.workspace,
        }
        return {name: quote(value, safe="@,+") for name, value in values.items() if value}


@dataclass(slots=True, repr=False)
class Token:
    """Kept between requests, since not every credential caches."""

    text: str = ""
    expires_on: float = 0

    @property
    def needs_renewal(self) -> bool:
        return time.time() > self.expires_on - _RENEW_EARLY_SECONDS
