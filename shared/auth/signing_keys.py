"""The tenant's public signing keys: cached, renewed hourly, and fetched early for a key that is not known."""

import time
from typing import Any

import aiohttp
import jwt

from ..errors import Problem
from ..singleflight import SingleFlight
from ..telemetry import log

LIFETIME_SECONDS = 3600
REFETCH_SECONDS = 10
"""Anyone can send a token with a made-up key id, so those cause no more than one fetch in this long."""

_FETCH_SECONDS = 5


class SigningKeys:
    def __init__(self, issuer: str) -> None:
        self._issuer = issuer
        self._keys: dict[str, Any] = {}
        self._good_until = 0.0
        self._refetch_after = 0.0
        self._fetches: SingleFlight[None] = SingleFlight()

    async def get(self, key_id: str) -> Any | None:
        now = time.monotonic()
        if now >= self._good_until or (key_id not in self._keys and now >= self._refetch_after):
            await self._fetches.join(None, self._renew)
        if not self._keys:
            raise Problem("unavailable", "Entra's signing keys could not be fetched.", retry_after=REFETCH_SECONDS)
        return self._keys.get(key_id)

    async def _renew(self) -> None:
        is_early = time.monotonic() < self._good_until
        try:
            self._keys = await self._fetch()
            self._good_until = time.monotonic() + LIFETIME_SECONDS
        except (aiohttp.ClientError, TimeoutError, ValueError, KeyError, TypeError, jwt.PyJWTError) as error:
            log.warning("The signing keys of %s could not be fetched: %s", self._issuer, type(error).__name__)
            self._good_until = max(self._good_until, time.monotonic() + (300 if self._keys else REFETCH_SECONDS))
            is_early = True
        if is_early:
            self._refetch_after = time.monotonic() + REFETCH_SECONDS

    async def _fetch(self) -> dict[str, Any]:
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_FETCH_SECONDS), raise_for_status=True) as http:

            async def read(url: str) -> Any:
                async with http.get(url, allow_redirects=False) as response:
                    return await response.json(content_type=None)

            keys_url = (await read(f"{self._issuer}/.well-known/openid-configuration"))["jwks_uri"]
            if str(keys_url).split("/")[:3] != self._issuer.split("/")[:3]:
                raise ValueError("the keys are not with the authority")
            keys = jwt.PyJWKSet.from_dict(await read(keys_url)).keys
        return {key.key_id: key.key for key in keys if key.key_id and key.key_type == "RSA"}
