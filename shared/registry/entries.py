"""From a source's documents to the servers of one environment. A bad entry costs only itself."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..api.limits import MAX_SERVERS
from ..errors import explain
from ..text import one_line
from .entry import Entry, LowerSet, applies_to, fold, slug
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
    for _ in check_each(registry, documents, environment):
        pass
    return registry


def check_each(registry: Registry, documents: list[Any], environment: str) -> Iterator[None]:
    """Fill `registry`, with a pause after each entry."""
    for name, document in _named(documents, environment):
        try:
            _add(registry, parse_entry(document))
        except ValueError as error:
            registry.rejected.append(Rejected(name, one_line(str(error)), _audience(document)))
        yield


def by_id(documents: list[Any], environment: str) -> dict[str, dict[str, Any]]:
    """Of several with one id, the one that is in use."""

    def rank(document: Any) -> tuple[bool, bool]:
        with suppress(ValueError):
            return True, parse_entry(document).enabled
        return False, False

    found: dict[str, dict[str, Any]] = {}
    for name, document in _named(documents, environment):
        if isinstance(document, dict):
            rival = found.get(slug(name))
            found[slug(name)] = max(rival, document, key=rank) if rival else document
    return found


def ignored_fields(documents: list[Any]) -> list[tuple[str, str]]:
    """Each with its entry's name. Those that Cosmos DB and desktop clients add are not worth a mention."""
    usual = {*Entry.spellings(), "id", "type", "disabled", "description"}
    objects = (document for document in documents if isinstance(document, dict))
    return [
        (str(value_of(each, "Name")), key)
        for each in objects
        for key in each
        if fold(key) not in usual and key[:1] not in "_$"
    ]


def environments_in(documents: list[Any]) -> list[str]:
    return sorted({name for document in documents for name in _lenient_set(document, "Environment")})


def _named(documents: list[Any], environment: str) -> Iterator[tuple[str, Any]]:
    """This environment's documents, each with something to call it even if it is broken."""
    for position, document in enumerate(documents, 1):
        if applies_to(_lenient_set(document, "Environment"), environment):
            names = (value_of(document, "Name"), value_of(document, "id"), f"entry {position}")
            yield next(one_line(name, 100) for name in names if isinstance(name, str) and name.strip()), document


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
    is_limited = isinstance(document, dict) and any(fold(key).startswith("works") for key in document)
    return frozenset() if is_limited else _lenient_set(document, "roles")


def _lenient_set(document: Any, key: str) -> frozenset[str]:
    with suppress(ValidationError):
        return _SET.validate_python(value_of(document, key))
    return frozenset()


_SET: TypeAdapter[frozenset[str]] = TypeAdapter(LowerSet)
