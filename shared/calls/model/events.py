"""All that can happen to a call. `transitions.apply` says what each event does in each phase."""

from dataclasses import dataclass
from typing import Self

from ...auth import Caller
from ...jsontext import Object
from ...store.contents import Clear, Content
from ...upstream import Outcome
from .phases import Claim, Failure, ForCalls, Report, Result
from .record import Safeguards, Script, Submission, Terms

# From admission.


@dataclass(frozen=True, slots=True)
class Admitted:
    """The call has passed every check, as this request and on these terms."""

    request: Submission
    terms: Terms


@dataclass(frozen=True, slots=True)
class Stopped:
    """The call may not go on. This comes between sends, and never during one."""

    failure: Failure

    @classmethod
    def because(cls, code: str, message: str, rule: str | None = None) -> Self:
        return cls(Failure(code, Clear(message), rule))


# From a worker.


@dataclass(frozen=True, slots=True)
class Ticket:
    """One worker's try at the send that its copy of the record was ready for."""

    position: tuple[int, int]
    """The numbers of the attempt and of the round."""
    issued_at: float
    token: str = ""


@dataclass(frozen=True, slots=True)
class Claimed:
    """The worker is about to send, on the terms that it has just checked."""

    ticket: Ticket
    terms: Terms
    safeguards: Safeguards


@dataclass(frozen=True, slots=True)
class Renewed:
    ticket: Ticket
    progress: Report | None


@dataclass(frozen=True, slots=True)
class Released:
    """The worker has sent nothing, and gives its claim back."""

    ticket: Ticket


@dataclass(frozen=True, slots=True)
class AskedInFlight:
    ticket: Ticket
    questions: Content[Object]
    times_asked_before: int


@dataclass(frozen=True, slots=True)
class Withdrawn:
    """The server no longer waits for the answer to the question that it asked in flight."""

    ticket: Ticket


@dataclass(frozen=True, slots=True)
class Returned:
    """A send is over. It may never have got as far as a claim, or have lost the one that it had."""

    ticket: Ticket
    outcome: Outcome
    payload: Content[Object] | None = None
    """The outcome's result or state, as the record is to keep it."""


@dataclass(frozen=True, slots=True)
class Looked:
    """A `Verify` read is over."""

    number: int
    started_at: float
    doubt: str
    """The message of what put the call in doubt."""
    after_seconds: float = 0
    found: bool | None = None
    """This is None if the read could not tell, for the reason in `failure`."""
    failure: str = ""
    is_outage: bool = False
    is_final: bool = False


@dataclass(frozen=True, slots=True)
class Postponed:
    """The call's orchestration is alive, and will try again at that time."""

    until: float
    lease: float


# From a script's run. Each applies only if nobody else has saved the script meanwhile.


@dataclass(frozen=True, slots=True)
class Saved:
    """With an `ask`, the script now waits for its calls."""

    script: Script
    progress: Report | None
    ask: ForCalls | None


@dataclass(frozen=True, slots=True)
class Progressed:
    saves: int
    progress: Report


@dataclass(frozen=True, slots=True)
class Finished:
    saves: int
    result: Result


# From whoever changes a script's calls.


@dataclass(frozen=True, slots=True)
class Woken:
    """One of the calls for which it waits has changed."""


@dataclass(frozen=True, slots=True)
class CallsStopped:
    message: str
    may_have_run: bool


# From a person.


@dataclass(frozen=True, slots=True)
class Decided:
    approver: str
    is_approval: bool
    by: Caller
    reason: str | None
    edits: int = 0
    """How often the call had been edited when its approver decided."""


@dataclass(frozen=True, slots=True)
class Edited:
    """The user has approved the call with other arguments, which have passed every check on these terms."""

    edits: int
    request: Submission
    terms: Terms
    digest: str
    changes: Content[Object]
    by: Caller


@dataclass(frozen=True, slots=True)
class Shown:
    """An approver has been shown the call as it was after this many edits."""

    edits: int
    to: str


@dataclass(frozen=True, slots=True)
class UndoBegun:
    call: str


@dataclass(frozen=True, slots=True)
class Answered:
    times_asked: int
    """This says which round of questions is answered."""
    responses: Object
    digests: dict[str, str]


@dataclass(frozen=True, slots=True)
class SignInOver:
    """The user has signed in, or their link has failed. Either way, the call is to be tried again."""

    times_asked: int
    has_refused: bool = False


@dataclass(frozen=True, slots=True)
class Cancelled:
    by: str | None = None


@dataclass(frozen=True, slots=True)
class Resolved:
    ran: bool
    by: str
    note: str


@dataclass(frozen=True, slots=True)
class Detached:
    """The MCP request that made the call has been answered, so cancelling that request no longer cancels the call."""

    mcp_request: str


@dataclass(frozen=True, slots=True)
class Erased:
    """The call's user is being erased."""


# From whoever reads the record.


@dataclass(frozen=True, slots=True)
class Aged:
    """Time has passed, so the call may have expired."""


@dataclass(frozen=True, slots=True)
class Restarted:
    """The reader will start a new orchestration if the call is overdue. Noting that keeps others from doing so too."""

    lease: float


@dataclass(frozen=True, slots=True)
class Touched:
    """The reader rewrites a record whose claim stands still, to see that the store takes writes."""

    claim: Claim


@dataclass(frozen=True, slots=True)
class Lapsed:
    """The claim has stood still for a whole lease, so its worker is lost. `ledger/claim_watch.py` has the rule."""

    claim: Claim


type Event = (
    (Admitted | Stopped)
    | (Claimed | Renewed | Released | AskedInFlight | Withdrawn | Returned | Looked | Postponed)
    | (Saved | Progressed | Finished | Woken | CallsStopped)
    | (Decided | Edited | Shown | UndoBegun | Answered | SignInOver | Cancelled | Resolved | Detached | Erased)
    | (Aged | Restarted | Touched | Lapsed)
)
