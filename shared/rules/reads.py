"""A read that a rule makes about a call: as that call's user, on its server, and with the checks of any other."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from .. import expressions, jsontext
from ..auth import Caller
from ..calls.ledger.audit import audit_log
from ..calls.ledger.ledger import Ledger
from ..calls.model import policy
from ..calls.model.events import Returned
from ..calls.model.prepared import Prepared
from ..calls.model.record import Record, Submission, fingerprint_of
from ..catalog import Tool
from ..catalog.rule_faults import unfit_to_read
from ..errors import Problem
from ..jsontext import Object
from ..limits.shares import QUEUE_SECONDS
from ..pacing import paced
from ..registry.rules import Read
from ..store.contents import Clear
from ..text import one_line
from ..upstream import Completed, Failed, Fault, Outcome, Ran, blocks_of
from .error_kinds import QUOTE, kind_of
from .redaction import redacted, words_of
from .verdict import Denial, variables_of

READ_SECONDS = 15
"""The longest that a request, or a write that is about to be sent, waits for a rule's read."""
_MOST_ERROR_CHARS = 500
_FOR_A_GUARD = "A rule goes by the record, which"
_FOR_AN_APPROVER = "The call needs approval, and what the approver must see"

type RecordOf = Callable[[Record, Tool, Object], Awaitable[Any]]
"""It gives guards the record that a call's arguments name, or raises a `Problem`."""


class NotSignedIn(Problem):
    """A rule's read needs its user to sign in. That refuses a new call, but a stored one can wait for it."""

    def __init__(self, words: str, failed: Failed) -> None:
        super().__init__("unavailable", words, retry_after=5)
        self.failed = failed


class Unread(Exception):
    """The read gave no result."""

    def __init__(
        self, reason: str, failed: Failed | None = None, *, is_outage: bool = False, is_final: bool = False
    ) -> None:
        super().__init__(reason)
        self.failed = failed
        """How the request failed, if it got that far."""
        self.said = ""
        """What the call's user may be told of the tool's own error. It is customer data, so it is not in the reason."""
        self.is_outage = policy.is_passing(failed.cause) if failed else is_outage
        self.is_final = is_final
        """Trying again cannot help."""

    @property
    def sign_in(self) -> Failed | None:
        return self.failed if self.failed and self.failed.sign_in else None

    def raise_if_unsent(self) -> None:
        """Raise a `Fault` if the read never went out, since then its write could not be sent either."""
        if self.failed and self.failed.ran is Ran.NOT_SENT:
            raise Fault(self.failed) from None

    def refusal(self, *, is_for_guard: bool) -> Problem:
        """The refusal of a call whose guard, or else whose approver, needs this read."""
        what = _FOR_A_GUARD if is_for_guard else _FOR_AN_APPROVER
        words = f"{what} could not be read: {self}.{QUOTE + self.said if self.said else ''}"
        if self.sign_in:
            return NotSignedIn(words, self.sign_in)
        return Problem("unavailable", words, retry_after=5) if self.is_outage else Denial("Preview", words)


def _reported(name: str, words: str, read: Prepared) -> Unread:
    """Give the kind of a read's error, and its words too unless a rule might keep its result from the model."""
    kind, tool = kind_of(words, read.redacted), read.tool
    unread = Unread(f"{name} reported an error" + (f", and it seems that {kind}" if kind else ""))
    if tool.is_for_model and not (read.redacted or tool.rule.untrusted or tool.reads_record):
        unread.said = one_line(words[: 2 * _MOST_ERROR_CHARS], _MOST_ERROR_CHARS)
    return unread


class Reading(NamedTuple):
    variables: Mapping[str, Any]
    """What the rule's other expressions see. Their `result` is whole: a hidden field would never change or be found."""
    result: Object
    redactable: frozenset[str]

    async def shown(self) -> Any:
        """What was read, redacted for an approver. Their roles may not be the user's, so no `Unless` counts."""
        return await value_of(await redacted(self.result, self.redactable) if self.redactable else self.result)


@dataclass(slots=True)
class RuleReads:
    find: Callable[[Caller, str, str], Awaitable[Tool | None]]
    """This is `Catalog.find_again`, which gives the user's tool by its server and its own name."""
    ledger: Ledger
    draft: Callable[[Submission, Tool, RecordOf | None], Awaitable[Prepared]]
    """This is `Screen.draft`, which checks the read as any call is checked."""
    attempt: Callable[[Prepared, float], Awaitable[tuple[Record, Record, Returned]]]
    """This is `inline.attempt`, which sends it."""
    _outcomes: dict[tuple[str, frozenset[str]], Outcome] | None = None
    _hidden: frozenset[str] = frozenset()
    """For a read that serves another read's guard, this has the fields that are hidden in that other read."""

    def shared(self) -> Self:
        """A copy for one moment of one call. It sends each read once, so that all the rules judge the same record.

        The read is still checked for each rule that asks, since a guard may see what an approver may not.
        """
        return replace(self, _outcomes={})

    async def record(self, call: Record, tool: Tool, arguments: Object) -> Any:
        """Read the record for the call's guards, or raise a `Problem`. Nobody is shown it."""
        assert tool.rule.preview  # Without one, the guard is a broken rule.
        try:
            reading = await self.read(call, arguments, tool, tool.rule.preview, is_for_guard=True)
            if not reading.result.get("content") and reading.result.get("structuredContent") is None:
                raise Unread(f"{tool.rule.preview.tool} returned nothing", is_final=True)
        except Unread as unread:
            raise unread.refusal(is_for_guard=True) from None
        return reading.variables["result"]

    async def read(
        self,
        call: Record,
        arguments: Object,
        of: Tool,
        rule: Read,
        seconds: float = READ_SECONDS,
        *,
        is_for_guard: bool = False,
    ) -> Reading:
        """Make a rule's read about a call, or raise `Unread`.

        `arguments` are the call's, opened, and `of` is its tool.
        """
        inner = replace(self, _hidden=self._hidden_for(call, of))
        prepared = await self.prepare(call, arguments, of, rule, None if is_for_guard else inner.record)
        match await self._outcome(prepared, seconds):
            case Completed(result, is_error=False):
                variables = variables_for(call, arguments) | {"result": await value_of(result)}
                return Reading(variables, result, prepared.redacted)
            case Failed() as failed:
                raise Unread(failed.message, failed)
            case Completed(result):
                raise _reported(rule.tool, await words_of(result), prepared)
        raise Unread(f"{rule.tool} gave no result")

    async def prepare(self, call: Record, arguments: Object, of: Tool, rule: Read, record: RecordOf | None) -> Prepared:
        """Evaluate the read's arguments, and check it as any call is. Raises `Unread`.

        `record` serves the read's own guards. A read that only a guard will see has none, and so is spared the guards
        that would have it read again, without end.
        """
        headers = call.request.headers and Clear(await self.ledger.contents.open(call.request.headers, call.id))
        try:
            given = await arguments_of(rule.arguments, variables_for(call, arguments))
            tool = await self.find(call.caller.without_toolset, of.entry.id, rule.tool)
            if tool is None or unfit_to_read(tool):
                raise Unread(f"{rule.tool} {unfit_to_read(tool)}", is_final=True)
            request = Submission(
                caller=call.caller,
                server=tool.entry.id,
                tool=tool.name,
                own_name=tool.own_name,
                arguments=Clear(given),
                created_at=self.ledger.clock(),
                headers=headers,
                conversation=call.request.conversation,
            )
            prepared = await self.draft(request, tool, record if tool.reads_record else self.record)
        except expressions.RuleError as error:
            raise Unread(f"its Arguments have no value: {error}", is_final=True) from None
        except (Fault, NotSignedIn) as error:
            raise Unread(error.failed.message, error.failed) from None
        except Problem as problem:
            raise Unread(problem.detail, is_outage=problem.status >= 500, is_final=problem.status < 500) from None
        if (read := prepared.record).terms.holds:
            raise Unread(f"{rule.tool} needs approval", is_final=True)
        read = replace(read, terms=replace(read.terms, max_attempts=1))
        return replace(prepared, record=read, redacted=tool.redactable | self._hidden_for(call, of), is_for_rule=True)

    def _hidden_for(self, call: Record, of: Tool) -> frozenset[str]:
        return self._hidden | of.redactable | call.request.hidden

    async def _outcome(self, prepared: Prepared, seconds: float) -> Outcome:
        outcomes = {} if self._outcomes is None else self._outcomes
        key = await fingerprint_of(prepared.record.request), prepared.redacted  # A failure comes redacted.
        if key not in outcomes:
            deadline = self.ledger.clock() + min(prepared.tool.timeout, seconds) + QUEUE_SECONDS + 1
            read, _, last = await self.attempt(prepared, deadline)
            audit_log(read, 0, durable=False, via="rule")
            outcomes[key] = last.outcome
        return outcomes[key]


def variables_for(call: Record, arguments: Object) -> Object:
    return variables_of(call.caller, call.id, arguments, call.terms.after_untrusted)


async def target_of(call: Record, arguments: Object, rule: Read) -> str | None:
    """A digest of the read that a rule makes about this call. None if its `Arguments` have no value."""
    try:
        given = await arguments_of(rule.arguments, variables_for(call, arguments))
    except expressions.RuleError:
        return None
    return await jsontext.avalue_digest(call.request.server, rule.tool, given)


async def arguments_of(sources: Mapping[str, str], variables: Object) -> Object:
    return {name: await expressions.evaluate(text, variables) for name, text in sources.items()}


async def value_of(result: Object) -> Any:
    """Return a result's structured content, or else its text as JSON. Several texts make a list."""
    if (structured := result.get("structuredContent")) is not None:
        return structured
    values = []
    async for block in paced(blocks_of(result), "wording"):
        if isinstance(block, dict) and isinstance(text := block.get("text"), str):
            values.append(text)
            with suppress(ValueError):
                values[-1] = await jsontext.aloads(text, max_depth=64)
    return values[0] if len(values) == 1 else values
