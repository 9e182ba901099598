"""Secrets at rest: AES-256-GCM, bound to the place where each is kept, so that one cannot be moved to another."""

import base64
import hmac
import os
import secrets
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from .. import jsontext
from ..errors import SettingsError
from ..settings import Settings

_NONCE_BYTES = 12


class SealError(Exception):
    def __init__(self) -> None:
        super().__init__("it was sealed with a key that is no longer in GATEWAY_SECRET_KEY")


class Sealer:
    """The first key seals; every key opens."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._ciphers = [AESGCM(hmac.digest(key.encode(), b"tool-gateway seal", "sha256")) for key in keys]

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        try:
            return cls(settings.secret_keys or [_local_key(settings.state_dir)])
        except OSError as error:
            raise SettingsError(f"GATEWAY_STATE_DIR: {error}") from None

    def seal(self, value: Any, place: str) -> str:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        sealed = self._ciphers[0].encrypt(nonce, jsontext.dumps(value), place.encode())
        return base64.b64encode(nonce + sealed).decode()

    def open(self, sealed: str, place: str) -> Any:
        return self._open(sealed, place)[0]

    def renew(self, sealed: str, place: str) -> str:
        """The same value under the first key. What is under it already, or under no known key, stays as it is."""
        with suppress(SealError):
            value, cipher = self._open(sealed, place)
            if cipher is not self._ciphers[0]:
                return self.seal(value, place)
        return sealed

    def _open(self, sealed: str, place: str) -> tuple[Any, AESGCM]:
        raw = base64.b64decode(sealed)
        for cipher in self._ciphers:
            with suppress(InvalidTag):
                return jsontext.loads(cipher.decrypt(raw[:_NONCE_BYTES], raw[_NONCE_BYTES:], place.encode())), cipher
        raise SealError


def _local_key(folder: Path) -> str:
    path = folder / "secret.key"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        draft = folder / f".{secrets.token_hex(8)}"
        draft.touch(mode=0o600)
        draft.write_text(secrets.token_urlsafe(32))
        with suppress(FileExistsError):  # Of two processes that start together, the first link wins.
            os.link(draft, path)
        draft.unlink()
    return path.read_text().strip()
