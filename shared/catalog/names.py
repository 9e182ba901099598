"""Public tool names: valid for every model API, stable, and never the same for two tools."""

import re
from collections.abc import Iterable, MutableMapping
from functools import lru_cache

from .. import jsontext
from ..registry import Entry
from ..registry.entry import RESERVED_PREFIX

type Owners = MutableMapping[str, tuple[str, str]]
"""Each public name, and the server and tool that it has been given to."""

BUILTIN_PREFIX = f"{RESERVED_PREFIX}__"
MAX_LENGTH = 64

_INVALID = re.compile(r"[^A-Za-z0-9_-]")


def prefix_of(entry: Entry, *, bare: bool) -> str:
    if entry.prefix is not None:
        return entry.prefix
    return "" if bare else entry.id


def has_prefix(name: str, entry: Entry, *, bare: bool) -> bool:
    return name.startswith(f"{prefix_of(entry, bare=bare) or entry.id}__")


def assign(owners: Owners, tools: Iterable[tuple[Entry, str]], *, bare: bool) -> dict[tuple[str, str], str]:
    """Give each tool the best name that is free or already its own, and note that in `owners`."""
    names: dict[tuple[str, str], str] = {}
    choices = [((entry.id, tool), _choices(entry.id, prefix_of(entry, bare=bare), tool)) for entry, tool in tools]
    for rank in range(3):  # Every first choice is settled before any second choice can get in its way.
        for key, options in choices:
            name = options[rank]
            if key not in names and not name.startswith(BUILTIN_PREFIX) and owners.setdefault(name, key) == key:
                names[key] = name
    return names


def still_reserved(owners: Owners, entries: dict[str, Entry], *, bare: bool) -> dict[str, tuple[str, str]]:
    """A name stays with its server while that is registered, so that an outage cannot send its calls elsewhere."""
    return {
        name: (server, tool)
        for name, (server, tool) in owners.items()
        if server in entries and name in _choices(server, prefix_of(entries[server], bare=bare), tool)
    }


@lru_cache(maxsize=50_000)  # A refresh names every tool several times over.
def _choices(server: str, prefix: str, tool: str) -> tuple[str, str, str]:
    last_resort = f"{_INVALID.sub('_', f'{server}_{tool}')[:47]}_{jsontext.digest(server, tool)[:16]}"
    return _valid(prefix, tool), _valid(server, tool), last_resort


def _valid(prefix: str, tool: str) -> str:
    name = f"{prefix}__{tool}" if prefix else tool
    if len(name) <= MAX_LENGTH and not _INVALID.search(name):
        return name
    return f"{_INVALID.sub('_', name)[: MAX_LENGTH - 9]}_{jsontext.digest(name)[:8]}"
