"""The read that `Verify` makes before a write is sent, without which finding the write afterwards proves nothing.

What a check sees may be last week's task, or the work of another call. So each checked write first joins the list of
those whose checks make the same read, then makes that read, and only then is sent. Whichever two such writes overlap,
each is on the list by the time that the other is looked for.
"""

import asyncio
import re
from contextlib import suppress
from dataclasses import replace

from .. import expressions, jsontext
from ..calls.ledger.ledger import Ledger
from ..calls.ledger.twins import Twins
from ..calls.model.log import Attempt
from ..calls.model.phases import Round
from ..calls.model.record import Baseline, Record
from ..catalog import Tool
from ..catalog.effects import words
from ..jsontext import Object
from ..registry.rules import Verify
from ..store.contents import Clear
from .reads import READ_SECONDS, Reading, RuleReads, Unread, target_of, variables_for

MOVED = "its server's Url has changed since, or its user has signed in again"
_TRIES = 4
"""Fewer than the failures that open a server's breaker, which would stop the write too."""
_PAUSE_SECONDS = 0.1
_ADDING = ("create", "add", "insert", "append")
_INPUT = r"\b(?:args|user|call)(?:\.\w+)+"
_COMPARED_EXACTLY = re.compile(rf"==\s*{_INPUT}(?![\w.(\[])|{_INPUT}\s*(?:==|in\b)")
_LOOSE = re.compile(r"\b(?:args|user|call|has)\b|[|!?]")


class Baselines:
    def __init__(self, ledger: Ledger, reads: RuleReads, twins: Twins) -> None:
        self._ledger = ledger
        self._reads = reads
        self._twins = twins

    async def before_send(self, call: Record, tool: Tool, verify: Verify) -> Baseline | None:
        """The baseline for the call's next send. Once the call may have run, only a user's answer renews it."""
        has_been_answered = isinstance(call.step, Round) and call.step.responses
        if call.evidence.may_have_run and not has_been_answered:
            return _baseline_of(call)
        arguments = await self._ledger.contents.open(call.request.arguments, call.id)
        return await (self._renew if call.evidence.may_have_run else self._take)(call, arguments, tool, verify)

    async def _take(self, call: Record, arguments: Object, tool: Tool, verify: Verify) -> Baseline | None:
        """Read the baseline of a write that is about to be sent. If the read fails, the write goes without one.

        Raises a `Fault` if the server cannot be reached, since then the write could not be sent either.
        """
        if (target := await target_of(call, arguments, verify)) is None:
            return None
        await self._twins.add(target, call.id)
        started_at = self._ledger.clock()
        if (reading := await self._read(call, arguments, tool, verify)) is None:
            return None
        before = {"before": reading.variables["result"]}
        if (was_found := await _is_found(verify, {**reading.variables, **before})) is None:
            return None
        used = expressions.inputs(verify.found, before)
        seen = await self._ledger.contents.stow(Clear(used), call.id, call.caller.owner) if used else None
        return Baseline(await _subject(call, arguments, verify), started_at, was_found, seen)

    async def _renew(self, call: Record, arguments: Object, tool: Tool, verify: Verify) -> Baseline | None:
        """The baseline of a write whose user has taken time to answer. What has appeared meanwhile proves nothing."""
        if (baseline := _baseline_of(call)) is None or (
            reading := await self._read(call, arguments, tool, verify)
        ) is None:
            return None
        is_found = await _is_found(verify, {**reading.variables, **await self._before(call)})
        return None if is_found is None else replace(baseline, was_found=baseline.was_found or is_found)

    async def finds(self, call: Record, arguments: Object, tool: Tool, verify: Verify, reading: Reading) -> bool:
        """Whether this read shows that the write took effect. Raises `Unread` if no read can show it either way."""
        baseline = _baseline_of(call)
        if baseline and baseline.subject != await _subject(call, arguments, verify):  # The rule has changed.
            baseline = None
        if baseline is None and expressions.inputs(verify.found, {"before": None}):
            raise Unread("its read could not be made before the call was sent", is_final=True)
        if baseline and baseline.was_found:
            raise Unread("what it looks for was there before the call was sent", is_final=True)
        before = await self._before(call)
        is_found = await expressions.holds(verify.found, {**reading.variables, **before})
        others = await self._others(call, await target_of(call, arguments, verify))
        if not is_found:
            sent_at = call.logged(Attempt)[0].began_at
            if any(_ran_since(each, sent_at) and not _only_adds(each, tool) for each in others):
                raise Unread("it found nothing, but another call may have undone this one", is_final=True)
            return False
        if baseline is None:
            raise Unread("what it found may have been there before the call was sent", is_final=True)
        at_baseline = {**reading.variables, "result": before.get("before")}
        for other in others:
            if _looks_alike(call, other, verify) and await self._is_new(other, baseline, verify, at_baseline):
                raise Unread("what it found may be the work of another call like it", is_final=True)
        return True

    async def _read(self, call: Record, arguments: Object, tool: Tool, verify: Verify) -> Reading | None:
        deadline = self._ledger.clock() + READ_SECONDS
        for tries in range(_TRIES):
            await asyncio.sleep(tries * _PAUSE_SECONDS)
            try:
                return await self._reads.read(call, arguments, tool, verify, deadline - self._ledger.clock())
            except Unread as unread:
                unread.raise_if_unsent()
                if unread.is_final or not unread.failed or self._ledger.clock() >= deadline:
                    break
        return None

    async def _others(self, call: Record, target: str | None) -> list[Record]:
        """The other calls whose checks make the same read, and which may have run."""
        listed = await self._twins.listed(target) if target else []
        if call.id not in listed:
            raise Unread("it cannot be told which other calls ran meanwhile", is_final=True)
        others = await asyncio.gather(*(self._ledger.read(each) for each in listed if each != call.id))
        return [each.value for each in others if each and each.value.ran is not False]

    async def _is_new(self, other: Record, baseline: Baseline, verify: Verify, at_baseline: Object) -> bool:
        """Whether another call may have taken effect, or have come into view, since the baseline was read."""
        if _ran_since(other, baseline.at):
            return True
        if not _ran_since(other, baseline.at - verify.after_seconds):
            return False
        # The read may have lagged behind it. It did not, if that call's own check would have passed on it.
        before = await self._before(other)
        return not (before and await _is_found(verify, at_baseline | before))

    async def _before(self, call: Record) -> Object:
        """The variable `before` of a call's check, or nothing if its check does without."""
        seen = baseline.seen if (baseline := _baseline_of(call)) else None
        return dict(await self._ledger.contents.open(seen, call.id)) if seen else {}


async def _subject(call: Record, arguments: Object, verify: Verify) -> str:
    """A digest of all that the check knows of a write."""
    known = expressions.inputs(verify.found, variables_for(call, arguments))
    return await jsontext.avalue_digest(await target_of(call, arguments, verify), verify.found, known)


def _looks_alike(call: Record, other: Record, verify: Verify) -> bool:
    """Whether the check may take one write for the other. Only a condition of plain equalities tells them apart."""
    is_exact = not _LOOSE.search(_COMPARED_EXACTLY.sub("", verify.found))
    ours, theirs = _baseline_of(call), _baseline_of(other)
    if is_exact and other.request.own_name == call.request.own_name and ours and theirs:
        return ours.subject == theirs.subject
    return True


def _only_adds(other: Record, tool: Tool) -> bool:
    """Whether another call cannot have removed or overwritten anything, as one to create a task cannot."""
    hint = (tool.definition.get("annotations") or {}).get("destructiveHint")
    is_additive = hint is False or (hint is None and next(iter(words(tool.own_name)), "") in _ADDING)
    return other.request.own_name == tool.own_name and is_additive


def _ran_since(call: Record, moment: float) -> bool:
    return call.ended is None or call.ended.at >= moment


async def _is_found(verify: Verify, variables: Object) -> bool | None:
    """None if the condition has no value, as when a read reports its failure as a result."""
    with suppress(expressions.RuleError):
        return await expressions.holds(verify.found, variables)
    return None


def _baseline_of(call: Record) -> Baseline | None:
    return call.evidence.safeguards.baseline
