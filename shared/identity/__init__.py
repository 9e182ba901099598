"""As whom a request goes to a server. `oauth.py` is loaded by the first entry that asks for it."""

from .keyring import Keyring

__all__ = ["Keyring"]
