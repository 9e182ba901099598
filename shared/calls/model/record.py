"""The record of a call. A durable call's is stored, and is the truth; an inline call's never leaves memory."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, ClassVar

from ... import jsontext
from ...api.calls import (
    AWAITING_APPROVAL,
    AWAITING_INPUT,
    CANCELLED,
    CHECKING,
    COMPLETED,
    DID_NOT_RUN,
    FAILED,
    IN_DOUBT,
    RAN,
    RUNNING,
    TOOL_ERROR,
    CallOutcome,
    SettledBy,
    Status,
)
from ...api.discovery import Effect
from ...auth import Caller
from ...jsontext import Object
from ...store.contents import Clear, Content
from .log import MAX_LOG_LENGTH, Answers, Attempt, Decision, Edit, Held, LogEntry
from .phases import (
    Ask,
    Ended,
    Failure,
    ForCalls,
    Hold,
    Look,
    Phase,
    Ready,
    Report,
    Result,
    Round,
    Sending,
    Step,
    ToApprove,
    Waiting,
)

ID = re.compile(r"[0-9a-f]{32}")
"""The form of the id of a call, or of a turn."""


@dataclass(frozen=True, slots=True)
class Parent:
    """The script that has made a call."""

    id: str
    created_at: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Undoing:
    """What an undo knows of the write that it takes back."""

    of: str
    own_name: str
    only_if: str | None
    facts: Content[Object]
    """The write's arguments, and what else `only_if` reads of it."""
    after: str | None = None
    """The undo of a later write to the same record, which must end first."""
    unshown: tuple[str, ...] = ()
    """The undo's arguments that come from hidden fields."""
    hidden: tuple[str, ...] = ()
    """Those fields, which are hidden in its result too."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Submission:
    """Who asked for what. Admission settles the tool's names and the arguments, and only an edit changes them later."""

    caller: Caller
    server: str
    tool: str
    own_name: str
    arguments: Content[Object]
    created_at: float
    """In a turn, this is when the turn was created. Lists of open turns are ordered by it."""
    headers: Content[dict[str, str]] | None = None
    fingerprint: str | None = None
    """A digest by which a resend or a twin is known, even without the sealing key. An inline call has none."""
    dropped_nulls: tuple[str, ...] | None = None
    """The fields that were left out of a write's arguments, of which the model must be told."""
    conversation: str | None = None
    turn_id: str | None = None
    tool_call_id: str | None = None
    parent: Parent | None = None
    undoing: Undoing | None = None
    mcp_request: str | None = None
    """A digest of the session and the request that made the call, by which `notifications/cancelled` finds it."""
    can_ask_user: bool = False
    wait_seconds: float | None = None
    max_result_chars: int | None = None
    wants_text: bool = False

    @property
    def hidden(self) -> frozenset[str]:
        """The names under which an undo's hidden values may come back, from its own tool or from a rule's read."""
        return frozenset((*self.undoing.hidden, *self.undoing.unshown) if self.undoing else ())


@dataclass(frozen=True, slots=True, kw_only=True)
class Terms:
    """What admission has decided. They are checked again before each send."""

    effect: Effect
    repeatable: bool
    max_attempts: int
    ask_seconds: float
    """How long each approver has, and the user for each question."""
    can_sign_in: bool = False
    """Whether its caller can put a sign-in link to the user, and its server has one."""
    holds: tuple[Hold, ...] = ()
    """Every approval that it needs, in the order in which they are asked for."""
    preview: Content[Object] | None = None
    after_untrusted: bool | None = None
    """This is None until a rule has asked."""
    unredacted: tuple[str, ...] = ()
    """The fields that an `Unless` shows to its user, and so not to an approver."""
    has_verify: bool = False


@dataclass(frozen=True, slots=True)
class Baseline:
    """What a write's `Verify` read showed just before the write was sent."""

    subject: str
    """A digest of what its check looks for. Writes that share one look the same to the check."""
    at: float
    was_found: bool
    seen: Content[Object] | None = None
    """The part of the read that `Found` refers to as `before`, if it does."""


@dataclass(frozen=True, slots=True)
class Safeguards:
    """What every send that may have run was made with, and by which a doubt about it can be settled."""

    key_place: str | None = None
    """Where the call's id went as an idempotency key."""
    sent_to: str | None = None
    """The `Keyring.destination`. No other server or account knows the key, or would show the write."""
    baseline: Baseline | None = None
    before: Content[Any] | None = None
    """What the write's `Preview` read just before it was sent, if its `Undo` needs that."""
    hidden_before: tuple[str, ...] = ()
    """The fields that the rules hid at the time. `before` has their values, so that an undo can put them back."""


@dataclass(frozen=True, slots=True)
class Finding:
    """What an admin or a check has found out about a call that had already ended."""

    ran: bool
    by: str
    note: Content[str]
    at: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Evidence:
    """All that bears on whether the tool ran. `Record.ran` weighs it."""

    may_have_run: bool = False
    """Once the call has ended, this stays as its caller was told."""
    safeguards: Safeguards = Safeguards()
    resent_since: float | None = None
    """When the gateway began to resend the call with its key, to settle a doubt."""
    has_left_a_task: bool = False
    """The server made a task that was never seen to end. It may still write, so finding nothing proves nothing."""
    settled_by: SettledBy | None = None
    finding: Finding | None = None
    late_result: Result | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Script:
    """How far a call of `gateway__run_script` has got."""

    rules: str | None = None
    """This is what `Disclosure.version` was when it began."""
    journal: tuple[Content[list[Any]], ...] = ()
    calls: dict[str, str] = field(default_factory=dict)
    """The tool of each of its durable calls, by id and in order. A call is here before it is stored."""
    refusals: tuple[str, ...] = ()
    """The code of each write that was refused, and so has no record."""
    saves: int = 0
    waits: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    """`transitions.apply` makes each record from the one before. The properties below are views of these fields."""

    FORMAT: ClassVar[int] = 3

    id: str
    request: Submission
    terms: Terms
    phase: Phase
    evidence: Evidence = Evidence()
    log: tuple[LogEntry, ...] = ()
    script: Script | None = None
    run: int = 0
    """The number of its latest orchestration. Any earlier one that is still alive retires."""
    alive_until: float
    """Until then, its orchestration is known to be alive. A lease later, whoever reads the call starts another."""
    revision: int = 0
    """This counts the changes that a caller can see."""
    is_erased: bool = False
    """Its user has been erased, so it takes no content any more."""

    # Whose it is.

    @property
    def caller(self) -> Caller:
        return self.request.caller

    def is_of(self, caller: Caller) -> bool:
        return caller.is_owner(self.caller.owner, self.caller.oid)

    def facts(self) -> dict[str, str | None]:
        """The call's fields in an audit record."""
        facts = self.caller.facts() | {"call": self.id, "server": self.request.server, "tool": self.request.tool}
        facts |= {"undoes": self.request.undoing.of} if self.request.undoing else {}
        return facts | {"script": self.request.parent.id} if self.request.parent else facts

    # What it is doing.

    @property
    def status(self) -> Status:
        match self.phase:
            case Ended(Result()):
                return COMPLETED
            case Ended(Failure(code)):
                return CANCELLED if code == "cancelled" else FAILED
            case Ready(Look(cancelled_at=float())):
                return CANCELLED
            case Waiting(ToApprove()):
                return AWAITING_APPROVAL
            case Waiting(ForCalls(status)):
                return status
        return AWAITING_INPUT if self.ask else RUNNING

    @property
    def is_open(self) -> bool:
        """Whether its caller has yet to be told how it ended."""
        return self.ended is None

    @property
    def is_running(self) -> bool:
        """Whether it is open, and will move on with no help from a person."""
        return self.status == RUNNING

    @property
    def needs_worker(self) -> bool:
        return isinstance(self.phase, (Ready, Sending))

    @property
    def step(self) -> Step | None:
        """The step that is under way, or else the next."""
        phase = self.phase
        return None if isinstance(phase, Ended) else phase.then if isinstance(phase, Waiting) else phase.step

    @property
    def ask(self) -> Ask | None:
        return self.phase.ask if isinstance(self.phase, (Waiting, Sending)) else None

    @property
    def progress(self) -> Report | None:
        return self.phase.progress if isinstance(self.phase, (Ready, Sending)) else None

    # How it ended.

    @property
    def ended(self) -> Ended | None:
        """How the call has ended for its caller. A cancelled call has, even while it is still being looked for."""
        match self.phase:
            case Ended() as ended:
                return ended
            case Ready(Look(doubt=doubt, cancelled_at=float(at))):
                return Ended(doubt, at)
        return None

    @property
    def result(self) -> Result | None:
        return ended.ending if (ended := self.ended) and isinstance(ended.ending, Result) else None

    @property
    def failure(self) -> Failure | None:
        return ended.ending if (ended := self.ended) and isinstance(ended.ending, Failure) else None

    @property
    def ran(self) -> bool | None:
        """Whether the tool has run; None if it may have. The server's own answer counts for more than any finding."""
        if self.result or self.evidence.late_result:
            return True
        if self.evidence.finding:
            return self.evidence.finding.ran
        return None if self.evidence.may_have_run or isinstance(self.phase, Sending) else False

    @property
    def is_in_doubt(self) -> bool:
        """Whether only a person can now say if it changed anything. The list, the alert and retention go by this."""
        needs_nobody = self.terms.effect == "idempotent" and self.status == CANCELLED  # Unwanted, and safe to repeat.
        return isinstance(self.phase, Ended) and self.is_unresolved and not needs_nobody

    @property
    def is_unresolved(self) -> bool:
        """Whether it is a write that may have run. A script never is, since each of its own writes says so itself."""
        return self.terms.effect != "read" and self.ran is None and self.script is None

    @property
    def outcome(self) -> CallOutcome:
        """What has become of it, in the one word that an operator is shown."""
        evidence = self.evidence
        if isinstance(self.step, Look):
            return CHECKING
        if self.script and self.is_open:  # Its calls are counted for what they wait for.
            return RUNNING
        if self.is_in_doubt:
            return IN_DOUBT
        if evidence.late_result and self.terms.effect != "read":
            return TOOL_ERROR if evidence.late_result.is_error else RAN
        if evidence.finding or evidence.settled_by == "verify":
            return RAN if self.ran else DID_NOT_RUN
        return TOOL_ERROR if self.result and self.result.is_error else self.status

    # What has happened so far.

    def logged[T](self, kind: type[T]) -> list[T]:
        return [entry for entry in self.log if isinstance(entry, kind)]

    @property
    def has_room_in_log(self) -> bool:
        return len(self.log) < MAX_LOG_LENGTH

    @property
    def attempt_began_at(self) -> float | None:
        """When the attempt that is under way began, if one is."""
        if isinstance(self.phase, Sending):
            return self.phase.began_at
        return step.began_at if isinstance(step := self.step, Round) else None

    @property
    def attempt(self) -> int:
        """The number of the attempt that is under way, or else of the next."""
        return len(self.logged(Attempt)) + 1

    @property
    def attempts(self) -> int:
        """How many attempts have begun."""
        return self.attempt - (self.attempt_began_at is None)

    @property
    def times_asked(self) -> int:
        """How often its user has been asked to answer, or to sign in."""
        return sum(entry.kind in ("asked", "sign_in_asked") for entry in self.log)

    @property
    def answered(self) -> dict[str, Content[str]]:
        return {label: digest for entry in self.logged(Answers) for label, digest in entry.digests.items()}

    @property
    def holds_so_far(self) -> list[Hold]:
        """The approvals that have been asked for. An approver whose turn has not come knows nothing of the call."""
        return [entry.hold for entry in self._since_edit if isinstance(entry, Held)]

    @property
    def decisions(self) -> list[Decision]:
        return [entry for entry in self._since_edit if isinstance(entry, Decision)]

    @property
    def is_under_way(self) -> bool:
        """Whether its next request only goes on with a write that its server has begun."""
        return self.evidence.may_have_run and isinstance(self.step, Round) and not self.step.responses

    @property
    def edits(self) -> int:
        return len(self.logged(Edit))

    @property
    def fingerprints(self) -> list[str | None]:
        """That of the request as it was made, and then as it was last edited."""
        return [self.request.fingerprint, *(each.fingerprint for each in self.logged(Edit)[-1:])]

    @property
    def _since_edit(self) -> tuple[LogEntry, ...]:
        return self.log[max((n for n, entry in enumerate(self.log) if entry.kind == "edit"), default=0) :]


async def fingerprint_of(request: Submission) -> str:
    """A digest that is the same for calls with the same owner, tool, arguments and headers."""
    if request.fingerprint:
        return request.fingerprint
    assert isinstance(request.arguments, Clear)  # A request has its fingerprint before it is sealed.
    headers = request.headers.value if isinstance(request.headers, Clear) else {}
    asked = (request.server, request.own_name, request.arguments.value, headers)
    return await jsontext.avalue_digest(request.caller.owner, *asked)


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
