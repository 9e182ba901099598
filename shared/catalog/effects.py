"""What running a tool does to the world, and so whether it may be run twice."""

import re
from typing import Literal

from ..api.discovery import Effect
from ..jsontext import Object

type EffectSource = Literal["registry", "annotations", "name", "default"]

_READING = frozenset(
    """get list search find fetch read lookup look describe show view count browse retrieve inspect""".split()  # noqa: SIM905
)
_WRITING = frozenset(
    """accept acknowledge activate add append apply approve archive assign attach ban block book buy cancel change
    charge claim clear clone close commit complete confirm convert copy create deactivate decline decrement delete
    deploy destroy disable dismiss dispatch drop edit enable enroll erase escalate execute flush forward grant import
    increment insert install invite join kill leave link lock log mark merge modify move notify open overwrite patch pay
    place pop post prepend provision publish purchase purge push put rebuild record refund register reindex reject
    remove rename reopen reorder replace reply reschedule reserve reset resolve restart restore revoke run save schedule
    send set share sign start stop store submit subscribe sync terminate toggle transfer trigger truncate unassign
    unlink unlock unsubscribe update upload upsert void wipe write""".split()  # noqa: SIM905
)
_ALSO_NOUNS = frozenset(
    """block book change charge claim commit link log merge place post purchase record reply run schedule
    store""".split()  # noqa: SIM905
)
_AFTER_A_NOUN = frozenset(
    """by for from in of content count details entries history id info list logs order orders request requests
    status summary type types""".split()  # noqa: SIM905
)
_JOINING = frozenset({"and", "or", "then"})
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")


def words(text: str) -> list[str]:
    """`getHTTPStatus`, `get_http_status` and `get-http-status` have the same three."""
    return [word.lower() for word in _WORD.findall(text)]


def effect_of(definition: Object, declared: Effect | None, *, guess_reads: bool = True) -> tuple[Effect, EffectSource]:
    if declared:
        return declared, "registry"
    if hinted := _from_annotations(definition.get("annotations") or {}):
        return hinted, "annotations"
    named = _from_name(words(definition["name"]))
    if named and (guess_reads or named != "read"):
        return named, "name"
    return "unknown", "default"


def _from_annotations(hints: Object) -> Effect | None:
    if hints.get("readOnlyHint") is True:
        return "read"
    if hints.get("idempotentHint") is True:
        return "idempotent"
    if hints.get("readOnlyHint") is False or hints.get("destructiveHint") is True:
        return "write"
    return None


def _from_name(parts: list[str]) -> Effect | None:
    """A name with a verb of each kind, such as `list_add_member`, is no read.

    In doubt it is a write: a read taken for one only loses the inline lane and its retry, while a write taken for a
    read escapes approval and may be repeated.
    """
    if not parts or parts[0] not in _READING:
        return None if _WRITING.isdisjoint(parts) else "write"
    joined = next((index for index, part in enumerate(parts) if part in _JOINING), len(parts))
    if any(map(_is_writing_verb, parts[1:joined], [*parts[2:joined], None])) or not _WRITING.isdisjoint(parts[joined:]):
        return "write"
    return "read" if joined == len(parts) else None


def _is_writing_verb(word: str, following: str | None) -> bool:
    """After a reading verb, some writing words are plainly not verbs: `get_call_log`, `list_open_deals`."""
    if word == "open":
        return following is None
    return word in _WRITING and not (word in _ALSO_NOUNS and following in (None, *_AFTER_A_NOUN))
