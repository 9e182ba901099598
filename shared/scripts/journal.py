"""A script's journal: all that it has been given and has asked for, in order. Running it again from that is a replay.

A snapshot of the sandbox would not load in its next version, and a journal does. It is saved in the script's record
before each new durable call. Its last part is rewritten until it has grown too large for the record, and then stays
beside it for good, so that a save costs the same however long the journal is.
"""

from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

from pydantic import TypeAdapter

from ..calls.model.record import Record
from ..store import Contents
from ..store.contents import Clear, Content, Sealed


@dataclass(frozen=True, slots=True)
class Asked:
    """A call that the script has made. Its **place** is its number among them all."""

    tool: str
    arguments: str
    """As JSON."""
    is_write: bool = False


@dataclass(frozen=True, slots=True)
class Answer:
    text: str
    """The tool's value as JSON; or, if there is a `code`, the error's message."""
    code: str | None = None
    may_have_run: bool = True
    has_long_numbers: bool = False
    edited: str | None = None
    """What its user changed before approving it."""

    def without_value(self) -> "Answer":
        """The answer as it is kept if the script will never be given it. Its text is empty, since null is a value."""
        return self if self.code else Answer("", edited=self.edited)


@dataclass(frozen=True, slots=True)
class Ending:
    kind: Literal["value", "error", "refusal"]
    text: str
    """The last expression as JSON, or what went wrong."""
    line: int | None = None
    printed: str = ""


@dataclass(frozen=True, slots=True)
class Step:
    """The answers that the script was given together, and what it did then. After its ending, it does nothing."""

    answers: tuple[tuple[int, Answer], ...]
    calls: tuple[Asked, ...] = ()
    ending: Ending | None = None


@dataclass(slots=True)
class Journal:
    steps: list[Step] = field(default_factory=list)
    calls: list[Asked] = field(default_factory=list)
    answers: dict[int, Answer] = field(default_factory=dict)
    ending: Ending | None = None
    writes: int = 0
    size: int = 0
    """The characters of all its arguments and answers."""
    _closed: tuple[Content[list[Any]], ...] = ()
    _closed_steps: int = 0

    def add(self, step: Step) -> None:
        self.steps.append(step)
        self.calls += step.calls
        self.answers.update(step.answers)
        self.ending = self.ending or step.ending
        self.writes += sum(each.is_write for each in step.calls)
        self.size += sum(len(each.arguments) for each in step.calls) + sum(len(each.text) for _, each in step.answers)

    async def load(self, script: Record, contents: Contents) -> None:
        """Raises `SealError` if it can no longer be read."""
        assert script.script
        for part in script.script.journal:
            for step in _steps().validate_python(await contents.open(part, script.id)):
                self.add(step)
            self._close(part, len(self.steps))

    async def parts(self, script: Record, contents: Contents) -> tuple[Content[list[Any]], ...]:
        """The journal as its record is to keep it."""
        closed, count = self._closed, len(self.steps)
        if count == self._closed_steps:
            return closed
        last: Content[list[Any]] = Clear(_steps().dump_python(self.steps[self._closed_steps :], exclude_defaults=True))
        last = await contents.stow(last, script.id, script.caller.owner)
        self._close(last, count)
        return (*closed, last)

    def _close(self, part: Content[list[Any]], count: int) -> None:
        if isinstance(part, Sealed) and part.name:
            self._closed, self._closed_steps = (*self._closed, part), count


@cache
def _steps() -> TypeAdapter[list[Step]]:
    return TypeAdapter(list[Step])
