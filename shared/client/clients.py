"""The two clients, which differ only in how they wait."""

import asyncio
import copy
import functools
import inspect
import time
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate, Protocol, Self
from urllib.parse import quote

import httpx

from .. import jsontext
from ..api.limits import DEFAULT_WAIT_SECONDS
from .flows import Flow, Flows, Pause, Send

_TIMEOUT = httpx.Timeout(DEFAULT_WAIT_SECONDS + 30, connect=10)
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


class _Session[Http](Flows):
    _new_http: Callable[[], Http]

    def __init__(
        self,
        url: str,
        credential: Credential | None = None,
        scope: str | None = None,
        *,
        user: User | None = None,
        patience: float = 60,
        http: Http | None = None,
    ) -> None:
        """`patience` is for how many seconds a request is sent again while the gateway gives no clear answer."""
        if credential and not scope:
            raise ValueError("A credential needs a scope, such as api://<client id>/.default.")
        if not url.startswith(("https://", "http://")):
            raise ValueError("The gateway's address must start with https://, or with http:// for a local one.")
        self.patience = patience
        self.url = url.rstrip("/")
        self._credential = credential
        self._scope = scope or ""
        self._user = user
        self._token = Token()
        self._http = http or self._new_http()

    def for_user(
        self, email: str, roles: Sequence[str] | str = (), region: str | None = None, workspace: str | None = None
    ) -> Self:
        """A client for that user, on the same connections and token. This one is unchanged."""
        other = copy.copy(self)
        other._user = User(email, roles, region, workspace)
        return other

    def _options(self, send: Send) -> dict[str, Any]:
        headers = {**(self._user.headers() if self._user else {}), **send.headers}
        if self._token.text:
            headers["Authorization"] = f"Bearer {self._token.text}"
        if send.body is not None:
            headers["Content-Type"] = "application/json"
        return {
            "method": send.method,
            "url": f"{self.url}/api/v1/{send.path}",
            "params": {name: value for name, value in send.query.items() if value not in (None, "")},
            "content": None if send.body is None else jsontext.dumps(send.body),
            "headers": headers,
            "timeout": _TIMEOUT,
        }


def _blocking[**P, T](flow: Callable[Concatenate[Flows, P], Flow[T]]) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(flow)
    def run(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        steps = flow(self, *args, **kwargs)
        try:
            step = next(steps)
            while True:
                try:
                    outcome = self._perform(step)
                except httpx.TransportError as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(outcome)
        except StopIteration as end:
            result: T = end.value
            return result

    return run


def _awaited[**P, T](
    flow: Callable[Concatenate[Flows, P], Flow[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @functools.wraps(flow)
    async def run(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        steps = flow(self, *args, **kwargs)
        try:
            step = next(steps)
            while True:
                try:
                    outcome = await self._perform(step)
                except httpx.TransportError as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(outcome)
        except StopIteration as end:
            result: T = end.value
            return result

    return run


class Client(_Session[httpx.Client]):
    _new_http = httpx.Client

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def _perform(self, step: Send | Pause) -> httpx.Response | None:
        if isinstance(step, Pause):
            time.sleep(step.seconds)
            return None
        if self._credential and self._token.needs_renewal:
            self._token.text, self._token.expires_on = self._credential.get_token(self._scope)
        return self._http.request(**self._options(step))

    list_tools = _blocking(Flows._list_tools)
    list_servers = _blocking(Flows._list_servers)
    call_tool = _blocking(Flows._call_tool)
    get_call = _blocking(Flows._get_call)
    wait_for_call = _blocking(Flows._wait_for_call)
    cancel = _blocking(Flows._cancel)
    list_approvals = _blocking(Flows._list_approvals)
    approve = _blocking(Flows._approve)
    deny = _blocking(Flows._deny)
    run_turn = _blocking(Flows._run_turn)
    wait_for_turn = _blocking(Flows._wait_for_turn)
    cancel_turn = _blocking(Flows._cancel_turn)
    request = _blocking(Flows._request)


class AsyncClient(_Session[httpx.AsyncClient]):
    _new_http = httpx.AsyncClient

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._http.aclose()

    async def _perform(self, step: Send | Pause) -> httpx.Response | None:
        if isinstance(step, Pause):
            await asyncio.sleep(step.seconds)
            return None
        if self._credential and self._token.needs_renewal:
            token = await asyncio.to_thread(self._credential.get_token, self._scope)  # A sync credential blocks.
            self._token.text, self._token.expires_on = await token if inspect.isawaitable(token) else token
        return await self._http.request(**self._options(step))

    list_tools = _awaited(Flows._list_tools)
    list_servers = _awaited(Flows._list_servers)
    call_tool = _awaited(Flows._call_tool)
    get_call = _awaited(Flows._get_call)
    wait_for_call = _awaited(Flows._wait_for_call)
    cancel = _awaited(Flows._cancel)
    list_approvals = _awaited(Flows._list_approvals)
    approve = _awaited(Flows._approve)
    deny = _awaited(Flows._deny)
    run_turn = _awaited(Flows._run_turn)
    wait_for_turn = _awaited(Flows._wait_for_turn)
    cancel_turn = _awaited(Flows._cancel_turn)
    request = _awaited(Flows._request)
