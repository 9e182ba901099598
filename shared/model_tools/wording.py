"""What a model is told of a call: its result as text and images, or what went wrong and what to do about it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from .. import jsontext
from ..api.calls import AWAITING_APPROVAL, AWAITING_INPUT, Call, CallError, Stall, Undone
from ..catalog.names import BUILTIN_PREFIX, UNDO
from ..errors import Problem
from ..jsontext import Object
from ..registry.fields import describe_approver
from ..store import StoreError
from ..text import one_line, with_full_stop
from .result_text import text_and_images

READ_RESULT = f"{BUILTIN_PREFIX}read_result"

_ADVICE = {
    "unknown_tool": "Use one of the tools that you were given, or search for one.",
    "ambiguous_tool": "Call it again by its full name.",
    "invalid_request": "Call it again, with the arguments as one complete JSON object.",
    "invalid_arguments": "Correct the arguments and call it again.",
    "too_large": "Call it again with less.",
    "result_too_large": "Ask for less, with a filter or a limit.",
    "denied": "Do not try it again unless the user asks you to.",
    "cancelled": "Do not try it again unless the user asks you to.",
    "denied_by_rule": "That is a rule of the company's. Tell the user, and do not try to get round it.",
    "stale_approval": "Read the record again, and ask the user whether the change is still wanted.",
    "changed_since": "Tell the user that someone has changed it since, and ask what they want.",
    "expired": "Ask the user whether it is still wanted.",
    "not_allowed": "Tell the user that they do not have access to it.",
    "quota_exceeded": "Tell the user. Until the quota is renewed, other tools of that system will be refused too.",
    "input_required": "Tell the user that the tool needs an answer from them, which cannot be given here.",
    "sign_in_required": "Tell the user that they must sign in to that system first. You cannot do it for them.",
    "upstream_unauthorized": "Tell the user that access to that system was refused; trying again will not help.",
}
_IF_DENIED_WITH_A_REASON = "Go by their reason. If it asks for something else, make that call instead."
_IF_A_RULE_COULD_NOT_READ = "If that shows an argument to be wrong, correct it and call again. Otherwise tell the user."
_MOST_EDITED_CHARS = 2000
_IF_IT_MAY_HAVE_RUN = (
    "The tool may have run. If it changes anything, do not call it again: "
    "check with a tool that only reads, or tell the user that the outcome is unknown."
)
_IF_IT_WAS_NOT_COMPARED = (
    "This request started nothing, but if it repeats an earlier one, that one may still have run. "
    "You may try once more with the same arguments, or tell the user."
)
_IF_IT_MAY_REPEAT = (
    "This call was not sent. Check first, with a tool that only reads, whether the earlier one took effect, "
    "and tell the user what you find. Do not call it again, or with other arguments to the same end."
)


@dataclass(frozen=True, slots=True)
class Wording:
    """What a model is told of one call."""

    text: str
    images: tuple[tuple[str, str], ...] = ()
    """Each image is its media type and its data in base64."""
    is_error: bool = False

    def as_text(self) -> str:
        return self.with_images(0).text

    def with_images(self, count: int) -> "Wording":
        """Keep only the first images, and name the others in the text."""
        named = (f"[An image ({kind}) that cannot be shown here.]" for kind, _ in self.images[count:])
        return replace(self, text="\n".join([self.text, *named]), images=self.images[:count])

    def as_result(self) -> Object:
        """Return the wording in the form of an MCP tool's result."""
        images = [{"type": "image", "mimeType": kind, "data": data} for kind, data in self.images]
        return {"content": [{"type": "text", "text": self.text}, *images], "isError": self.is_error}


async def answer_to(call: Call) -> Wording:
    if call.error and (call.resolution or call.late_result is not None):
        ran = call.resolution.ran if call.resolution and call.late_result is None else True
        known = "the tool did run. Do not call it again" if ran else "the tool did not run"
        return Wording(f"The call ended as {call.error.code}. It has since been found that {known}.", is_error=True)
    if call.error:
        return Wording(explain_failure(call.error), is_error=True)
    if call.result is None:
        return Wording(explain_wait(call))
    return await answer_to_result(call.result, is_page=call.tool == READ_RESULT)


async def answer_to_result(result: Object, *, is_page: bool = False) -> Wording:
    text, images = await text_and_images(result, is_page=is_page)
    if result.get("isError"):
        # Anthropic takes no image in an error.
        return Wording(f"The tool reported an error: {text}", images, is_error=True).with_images(0)
    return Wording(text, images)


def notes_on(call: Call) -> list[str]:
    """What a model must know of a call beyond its outcome."""
    notes = []
    if call.edited:
        notes.append(f"[The user edited this call before approving it. They set: {edits_in(call.edited)}]")
    if call.can_undo:
        notes.append(f'[If the user asks to undo this, call {UNDO} with handle "{call.id}".]')
    return notes


def edits_in(edited: Object) -> str:
    return one_line(jsontext.dumps(edited).decode(), _MOST_EDITED_CHARS)


def with_notes(answer: Wording, call: Call) -> Wording:
    return replace(answer, text="\n".join([answer.text, *notes])) if (notes := notes_on(call)) else answer


def explain_undo(undone: Undone) -> Wording:
    """Count the writes that have been undone, and give the handle of each of the others with the reason."""
    troubles: defaultdict[str, list[str]] = defaultdict(list)
    for call in undone.calls:
        arguments = call.approval.arguments if call.approval else call.arguments or {}
        name = f"{call.tool} {one_line(jsontext.dumps(arguments).decode(), 200)}"
        if call.error:
            state = "May have been undone" if call.error.may_have_run else "Not undone"
            troubles[f"{state} ({call.error.code}): {call.error.message}"].append(name)
        elif call.is_open:
            troubles[f"Not yet undone: it is {call.status.replace('_', ' ')}, and will go on by itself"].append(name)
        elif call.result and call.result.get("isError"):
            troubles["Not undone: the tool reported an error"].append(f'{name}, handle "{call.id}"')
    for each in undone.not_undone:
        troubles[f"Not undone ({each.code}): {each.detail}"].append(f'handle "{each.call}"')
    count = len(undone.calls) + len(undone.not_undone)
    lines = [f"{count - sum(map(len, troubles.values()))} of {count} {'write' if count == 1 else 'writes'} undone."]
    for reason, names in troubles.items():
        lines += [reason, *(f"- {name}" for name in names)]
    return Wording("\n".join(lines))


def with_dropped_nulls(answer: Wording, fields: tuple[str, ...] | None) -> Wording:
    if not fields:
        return answer
    note = f"[The tool takes no null for {', '.join(fields)}, so that was left out of the call, and not cleared.]"
    return replace(answer, text=f"{answer.text}\n{note}")


def explain_failure(error: CallError) -> str:
    wait = f" Wait {error.retry_after:.0f} seconds first." if error.retry_after else ""
    if error.may_have_run:
        advice = f"{_IF_IT_MAY_HAVE_RUN} {_ADVICE.get(error.code, '')}".strip()
    elif error.code == "denied" and " denied it: " in error.message:
        advice = f"The tool did not run. {_IF_DENIED_WITH_A_REASON}"
    elif error.code == "denied_by_rule" and " could not be read: " in error.message:
        advice = f"The tool did not run. {_IF_A_RULE_COULD_NOT_READ}"
    elif error.code == "possible_repeat":
        advice = _IF_IT_MAY_REPEAT
    elif error.code in ("unavailable", "rate_limited"):  # These come before the gateway has looked for a twin.
        advice = f"{_IF_IT_WAS_NOT_COMPARED}{wait}"
    else:
        advice = f"The tool did not run. {_ADVICE.get(error.code, 'You may try once more, or tell the user.')}{wait}"
    return f"The call failed ({error.code}): {with_full_stop(error.message)} {advice}"


def problem_as_error(problem: Problem | StoreError) -> CallError:
    if isinstance(problem, StoreError):
        return CallError("unavailable", str(problem), may_have_run=False)
    may_have_run = problem.code in ("acceptance_unknown", "internal_error")
    return CallError(problem.code, problem.detail, may_have_run, problem.members.get("retry_after"))


def explain_wait(call: Call) -> str:
    state = "is still running"
    if isinstance(call.progress, Stall):
        state = f"is held up. {call.progress.message} Tell the user"
    elif call.calls:
        state = _state_of_script(call.calls)
    elif call.approval:
        who = describe_approver(call.approval.approver)
        why = f" ({call.approval.reason.rstrip('.')})" if call.approval.reason else ""
        state = f"has not run: it is waiting for {who} to approve it{why}, which you cannot do. Tell the user"
    elif call.status == AWAITING_INPUT and not (call.questions and call.questions[0].mode == "sign_in"):
        state = "is waiting for the user to answer the tool's own question, which you cannot do for them. Tell the user"
    elif call.questions:
        state = "has not run: it is waiting for the user to sign in, and will then go on by itself. Tell the user"
    return f'The call {state}. Do not make it again. For its result, call {READ_RESULT} with handle "{call.id}".'


def _state_of_script(calls: list[Call]) -> str:
    counts = Counter("in_doubt" if each.error and each.error.may_have_run else each.status for each in calls)
    told = ", ".join(f"{count} {state.replace('_', ' ')}" for state, count in counts.items())
    needs_a_person = counts[AWAITING_APPROVAL] or counts[AWAITING_INPUT]
    then = (
        "It goes on by itself once a person has acted, which you cannot do. Tell the user" if needs_a_person else "Wait"
    )
    return f"is a script that has not ended. Its stored calls so far: {told}. {then}"
