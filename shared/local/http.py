"""HTTP triggers on loopback, by the real host's rules for routes and concurrency."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import Any

import azure.functions as func
from aiohttp import web

from ..api.limits import MAX_REQUEST_BYTES
from ..errors import Problem
from ..pacing import Pace
from .functions import LOOPBACK, Function

type Fallback = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


def problem_response(problem: Problem) -> web.Response:
    return web.json_response(problem.document(), status=problem.status, content_type="application/problem+json")


async def not_found(request: web.BaseRequest) -> web.StreamResponse:
    return problem_response(Problem("not_found", "No route has that method and path. /api/v1/openapi.json lists them."))


class HttpTriggers:
    def __init__(self, functions: list[Function], settings: dict[str, Any], fallback: Fallback = not_found) -> None:
        self._routes: dict[str, list[tuple[re.Pattern[str], Function]]] = {}
        for function in functions:
            path = "/".join(filter(None, (settings["routePrefix"], function.trigger["route"])))
            pattern = re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>[^/]+)", re.escape(path))
            for method in function.trigger["methods"]:
                self._routes.setdefault(method, []).append((re.compile(f"/{pattern}/?", re.IGNORECASE), function))
        self._fallback = fallback
        self._slots = asyncio.Semaphore(settings["maxConcurrentRequests"])
        self._room: int = settings["maxOutstandingRequests"]

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.path  # It is decoded, so `%2F` ends a parameter.
        for pattern, function in self._routes.get(request.method, ()):  # noqa: B007
            if match := pattern.fullmatch(path):
                break
        else:
            return await self._fallback(request)
        if not self._room:
            return web.Response(status=429)
        self._room -= 1
        try:
            async with self._slots:
                response: func.HttpResponse = await function.invoke(await _convert(request, match.groupdict()))
        except (ConnectionError, web.RequestPayloadError):
            return web.Response(status=400)
        finally:
            self._room += 1
        return web.Response(body=response.get_body(), status=response.status_code, headers=list(response.headers))


async def _read(request: web.BaseRequest) -> bytes:
    """Up to a little more than the app takes, so that the refusal is the app's own, as it is on Azure."""
    first = request.content.read_nowait()
    if request.content.at_eof():
        return first
    body, pace = bytearray(first), Pace()
    while len(body) <= MAX_REQUEST_BYTES and not request.content.at_eof():
        body += (chunk := await request.content.readany())
        await pace.spend(len(chunk))
    return bytes(body)


async def _convert(request: web.BaseRequest, route_params: dict[str, str]) -> func.HttpRequest:
    headers: Any = request.headers
    if headers.get("Expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.writer.output_size = 0
    body = await _read(request)
    url = f"http://{headers.get('Host', LOOPBACK)}{request.raw_path}"
    params = dict(request.query) if "?" in url else None
    converted = func.HttpRequest(
        request.method, url, headers=headers, params=params, route_params=route_params, body=body
    )
    if len(converted.headers) == len(headers):
        return converted
    joined = {name: ",".join(headers.getall(name)) for name in headers}  # The real host joins a repeated header.
    return func.HttpRequest(request.method, url, headers=joined, params=params, route_params=route_params, body=body)
