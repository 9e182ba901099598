"""`GATEWAY_AUTH=none`: the headers are believed, so only this machine's own programs may send them."""

from collections.abc import Mapping

from ..errors import Problem
from ..settings import Settings
from .caller import USER_HEADERS, Caller, named_user
from .sites import refuse_other_sites


class TrustedHeaders:
    def __init__(self, settings: Settings) -> None:
        self._dev_user = {"x-user-email": settings.dev_user or "", "x-user-roles": ",".join(settings.dev_roles)}

    async def identify(self, headers: Mapping[str, str], request_id: str) -> Caller:
        refuse_other_sites(headers)
        if not headers.get("x-user-email"):
            if not self._dev_user["x-user-email"]:
                raise Problem("unauthenticated", "Name the user in X-User-Email, or set GATEWAY_DEV_USER.")
            given = {name: headers[name] for name in (*USER_HEADERS[1:], "traceparent") if name in headers}
            headers = self._dev_user | given
        return named_user(headers, request_id, app=None, is_admin=None)
