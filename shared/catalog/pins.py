"""Pins: on a pinned server the first listing is trusted, and a tool or instructions that differ wait for an admin."""

from dataclasses import dataclass, replace
from typing import ClassVar

from .. import jsontext
from ..api.admin import HeldTool
from ..errors import Problem
from ..jsontext import Object
from ..pacing import paced
from ..registry import Entry
from ..store import Documents, Store, StoreError
from .definitions import INSTRUCTIONS
from .listing import Listing

PINS = "pins/"

_PINNED_PARTS = ("title", "description", "inputSchema", "outputSchema", "annotations")


@dataclass(frozen=True, slots=True)
class PinSet:
    FORMAT: ClassVar[int] = 1

    accepted: dict[str, list[Object]]
    """By the tool's own name. A per-user server can have several accepted forms of one tool."""
    held: dict[str, Object]
    is_per_user: bool = False
    covers_instructions: bool = False
    """Until it does, the first that are heard are trusted. Version 0.1.0 pinned only tools."""


class Pins:
    def __init__(self, store: Store) -> None:
        self.documents = Documents(store, PINS, PinSet)

    async def screen(self, entry: Entry, listing: Listing, previous: Listing, *, is_per_user: bool) -> Listing:
        """The listing, with its held tools marked. If the pins cannot be read, nothing new is let through."""
        if not entry.pinned or listing.error:
            return listing
        offered = {tool["name"]: {part: tool[part] for part in _PINNED_PARTS if part in tool} for tool in listing.tools}
        has_heard = listing.instructions is not None
        if listing.instructions:
            offered[INSTRUCTIONS] = {"description": listing.instructions}
        unaccepted: dict[str, Object] = {}
        compared: dict[str, list[Object]] | None = None

        def held_by(pins: PinSet) -> dict[str, Object]:
            return unaccepted if pins.accepted is compared else _unaccepted(offered, pins)

        def note(pins: PinSet | None) -> PinSet | None:
            if pins is None:
                return PinSet({name: [form] for name, form in offered.items()}, {}, is_per_user, has_heard)
            before = pins
            if has_heard and not pins.covers_instructions:
                first = {INSTRUCTIONS: [offered[INSTRUCTIONS]]} if listing.instructions else {}
                pins = replace(pins, accepted=first | pins.accepted, covers_instructions=True)
            varies = is_per_user or pins.is_per_user  # Then one listing does not speak for the others.
            noted = PinSet(
                pins.accepted, (pins.held if varies else {}) | held_by(pins), varies, pins.covers_instructions
            )
            is_same = varies == pins.is_per_user and jsontext.digest(noted.held) == jsontext.digest(pins.held)
            return None if is_same and pins is before else noted

        try:
            if known := await self.documents.read(entry.id):
                compared = known.value.accepted
                async for name, form in paced(offered.items(), "listing"):
                    unaccepted |= _unaccepted({name: form}, known.value)
            stored, _ = await self.documents.change(entry.id, note, known)
        except StoreError as error:
            return previous.failed(f"its pins cannot be checked: {error}")
        assert stored
        return replace(listing, held=frozenset(held_by(stored.value)))

    async def held(self, server_id: str) -> list[HeldTool]:
        stored = await self.documents.read(server_id)
        pins = stored.value if stored else PinSet({}, {})
        return [
            HeldTool(
                server_id, name, jsontext.digest(form), pins.accepted[name][-1] if name in pins.accepted else None, form
            )
            for name, form in sorted(pins.held.items())
        ]

    async def accept(self, server_id: str, tool: str, digest: str) -> bool:
        """Accept a changed tool. Returns False if it had been accepted already.

        The digest makes sure that what is accepted is what was reviewed.
        """

        def accept(pins: PinSet | None) -> PinSet | None:
            if pins and digest in map(jsontext.digest, pins.accepted.get(tool, ())):
                return None
            if pins is None or tool not in pins.held or jsontext.digest(pins.held[tool]) != digest:
                raise Problem("conflict", "That form of the tool is not waiting for review. It may have changed again.")
            forms = [*(pins.accepted.get(tool, ()) if pins.is_per_user else ()), pins.held[tool]]
            held = {name: form for name, form in pins.held.items() if name != tool}
            return replace(pins, accepted=pins.accepted | {tool: forms}, held=held)

        return (await self.documents.change(server_id, accept, await self.documents.read(server_id)))[1]


def _unaccepted(offered: dict[str, Object], pins: PinSet) -> dict[str, Object]:
    """By digest, since to Python `1` and `true` are equal."""
    return {
        name: form
        for name, form in offered.items()
        if not any(
            form is each or jsontext.digest(form) == jsontext.digest(each) for each in pins.accepted.get(name, ())
        )
    }
