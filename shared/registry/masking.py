"""An entry as admins see it, with its secrets hidden; and the way back, so that one can be edited and put again."""

import re
from typing import Any

from ..errors import Problem
from .entries import value_of
from .headers import PLACEHOLDER
from .slips import fold

HIDDEN = "[hidden]"

_SECRET_KEY = re.compile(r"(?<!allowed)header|^env$|^args$|secret|passw|token|apikey|connectionstring")
_ONLY_A_VARIABLE = re.compile(rf"((?i:bearer|basic|token) )?{PLACEHOLDER.pattern}")
_IN_URL = re.compile(r"(?<=://)[^/?#]*(?=@)|(?<==)[^&#]+")


def masked(document: dict[str, Any]) -> dict[str, Any]:
    """Hide an entry's secrets: its headers' values, its address's query, and any field that looks like a credential."""
    shown = {}
    for key, value in document.items():
        if fold(key) == "url" and isinstance(value, str):
            shown[key] = _IN_URL.sub(lambda match: _hide(match[0]), value)
        elif not key.startswith("_"):
            shown[key] = _hide(value) if _SECRET_KEY.search(fold(key)) else value
    return shown


def unmasked(document: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """Put the stored value back in place of each hidden one, unless the entry now points at another host."""
    url, stored_url = value_of(document, "Url"), value_of(stored, "Url")
    if str(url).split("/")[:3] != str(stored_url).split("/")[:3]:
        stored = {}
    if url == value_of(masked(stored), "Url"):
        document = {key: stored_url if fold(key) == "url" else value for key, value in document.items()}
    return {key: _restore(key, value, value_of(stored, key)) for key, value in document.items()}


def _hide(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _hide(item) for key, item in value.items()}
    is_harmless = value is None or isinstance(value, bool) or _ONLY_A_VARIABLE.fullmatch(str(value))
    return value if is_harmless else HIDDEN


def _restore(path: str, value: Any, stored: Any) -> Any:
    if isinstance(value, dict):
        return {key: _restore(f"{path}.{key}", item, value_of(stored, key)) for key, item in value.items()}
    if not (isinstance(value, str) and HIDDEN in value):
        return value
    if value != HIDDEN or stored is None:
        raise Problem(
            "invalid_request", f"{path}: {HIDDEN} stands only for what is stored for this host. Give the value."
        )
    return stored
