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
    charge claim clear clone close commit complete confirm convert copy create deactivate decline delete deploy
    destroy disable dismiss dispatch drop edit enable enroll erase escalate execute forward grant import increment
    insert install invite kill link lock log mark merge modify move notify open patch pay place post provision publish
    purchase purge push put record refund register reject remove rename reopen replace reply reschedule reserve reset
    resolve restart restore revoke run save schedule send set share sign start stop store submit subscribe sync
    terminate toggle transfer trigger unassign unlink unlock unsubscribe update upload upsert void wipe
    write""".split()  # noqa: SIM905
)
_JOINING = frozenset({"and", "or", "then"})
_NEVER_A_NOUN = frozenset({"create", "delete", "destroy", "erase", "insert", "modify", "remove", "send", "upsert"})
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")


def words(text: str) -> list[str]:
    """`getHTTPStatus`, `get_http_status` and `get-http-status` have the same three."""
    return [word.lower() for word in _WORD.findall(text)]


def effect_of(definition: Object, declared: Effect | None) -> tuple[Effect, EffectSource]:
    if declared:
        return declared, "registry"
    if hinted := _from_annotations(definition.get("annotations") or {}):
        return hinted, "annotations"
    if named := _from_name(words(definition["name"])):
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
    """After a reading verb, most writing words are nouns or adjectives: `get_call_log`, `list_open_deals`."""
    if parts and parts[0] in _READING:
        if not _NEVER_A_NOUN.isdisjoint(parts):
            return "write"
        joined = next((index for index, part in enumerate(parts) if part in _JOINING), None)
        if joined is None:
            return "read"
        parts = parts[joined:]
    return None if _WRITING.isdisjoint(parts) else "write"
