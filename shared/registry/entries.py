"""From a source's documents to the servers of one environment. A bad entry costs only itself."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..api import MAX_SERVERS
from ..errors import explain
from ..telemetry import one_line
from .entry import Entry, LowerSet, fold, slug
from .file import REPEATED_KEY


@dataclass(frozen=True, slots=True)
class Rejected:
    name: str
    reason: str
    roles: frozenset[str] = frozenset()
    """Who, besides admins, would have seen the server and may be told why they do not."""

    @property
    def id(self) -> str:
        return slug(self.name)


@dataclass(slots=True)
class Registry:
    entries: dict[str, Entry] = field(default_factory=dict)
    """By id, in the source's order, disabled ones included."""
    rejected: list[Rejected] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def value_of(document: Any, key: str) -> Any:
    """A field of an entry that has not been checked, whatever the case of its key."""
    fields = document.items() if isinstance(document, dict) else ()
    return next((value for name, value in fields if fold(name) == fold(key)), None)


def parse_entry(document: Any) -> Entry:
    """Raises a ValueError that says what is wrong, and quotes no value."""
    if value_of(document, "command") and not value_of(document, "Url"):
        raise ValueError("it is a `command` (stdio) server; the gateway calls only Streamable HTTP servers, by Url")
    if repeated := value_of(document, REPEATED_KEY):
        raise ValueError(f"{repeated} is given twice")
    try:
        entry = Entry.model_validate(document)
    except ValidationError as error:
        raise ValueError(explain(error)) from None
    # Desktop clients switch a server off with this key.
    return entry.model_copy(update={"enabled": False}) if value_of(document, "disabled") is True else entry


def check_entries(documents: list[Any], environment: str) -> Registry:
    registry = Registry()
    for position, document in enumerate(documents, 1):
        try:
            entry = parse_entry(document)
            if entry.environments is None or not entry.environments.isdisjoint((environment, "*")):
                _add(registry, entry)
        except ValueError as error:
            name = value_of(document, "Name")
            name = one_line(name, 100) if isinstance(name, str) and name.strip() else f"entry {position}"
            registry.rejected.append(Rejected(name, one_line(str(error)), _audience(document)))
    return registry


def _add(registry: Registry, entry: Entry) -> None:
    earlier = registry.entries.get(entry.id)
    if earlier and earlier.enabled:
        if entry.enabled:
            raise ValueError(f"duplicate name: the earlier entry {earlier.name!r} has the same id, {entry.id}")
        return
    if len(registry.entries) >= MAX_SERVERS:
        raise ValueError(f"the registry is over the limit of {MAX_SERVERS} servers")
    registry.entries[entry.id] = entry
    if not entry.roles:
        registry.warnings.append(f'{entry.name}: it has no roles, so nobody can use it; "*" means everyone')


def _audience(document: Any) -> frozenset[str]:
    if not any(fold(key).startswith("works") for key in (document if isinstance(document, dict) else ())):
        with suppress(ValidationError):
            return _ROLES.validate_python(value_of(document, "roles"))
    return frozenset()


_ROLES: TypeAdapter[frozenset[str]] = TypeAdapter(LowerSet)
