"""Saying what has become of a call, and what the user can do next."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import typer

from .. import jsontext
from ..api.calls import AWAITING_APPROVAL, AWAITING_INPUT, COMPLETED, RUNNING, Status
from ..text import with_full_stop
from .connection import Target
from .held import approve_command, tell_held
from .output import pretty, print_json, say, say_how_to_connect
from .wording import can_connect, for_command

if TYPE_CHECKING:
    from ..client import Call, Client

UNDO_WAIT_SECONDS = 15


def go_on(client: "Client", call: "Call", target: Target, expected: Status = COMPLETED) -> None:
    """Show what becomes of a call that a person has acted on, and then of the script that made it."""
    (call,) = at_rest(client, [call])
    show_call(call, target, expected)
    if not target.json:
        tell_scripts(client, [call])
    exit_by(call, expected)


def at_rest(client: "Client", calls: "list[Call]") -> "list[Call]":
    """The calls once each has ended or waits for a person.

    An undo may be in line behind one that is still held, so undos are given only a while.
    """
    deadline = time.monotonic() + (0 if any(each.waiting for each in calls) else UNDO_WAIT_SECONDS)

    def rested(call: "Call") -> "Call":
        if not call.undoes:
            return client.wait_for_call(call.id, for_people=False)
        while (call := client.get_call(call.id)).is_running and time.monotonic() < deadline:
            time.sleep(0.2)
        return call

    return [rested(each) if each.is_running else each for each in calls]


def tell_scripts(client: "Client", calls: "Iterable[Call]") -> None:
    """Say what becomes of each script that one of these calls has let go on."""
    from ..client import Refused

    for script in dict.fromkeys(call.script for call in calls if call.script and not call.is_open):
        with suppress(Refused):  # An approver cannot read another user's script.
            tell(client.wait_for_call(script, for_people=False))


def show_call(call: "Call", target: Target, expected: Status = COMPLETED) -> None:
    if target.json:
        print_json(call)
    else:
        tell(call, expected)


def exit_by(call: "Call", expected: Status = COMPLETED) -> None:
    if call.status not in (expected, RUNNING, AWAITING_APPROVAL, AWAITING_INPUT) or (call.result or {}).get("isError"):
        raise typer.Exit(1)


def tell(call: "Call", expected: Status = COMPLETED) -> None:
    result = call.result or {}
    if call.calls and call.is_open:
        say(f"Script {call.id} goes on by itself after these calls.")
        for each in call.waiting:
            if each.questions:
                tell(each)
        tell_held(call.waiting)
    elif call.questions and call.questions[0].mode != "sign_in":
        for question in call.questions:
            say(f"{call.server} asks: {question.message}")
            say(question.url or pretty(question.schema))
        say(f"To go on: tool-gateway answer {call.id}")
    elif call.status == AWAITING_INPUT:
        say(f"Call {call.id} is waiting for the user who made it{' to sign in' if call.questions else ''}.")
        say_how_to_connect(call.server)
    elif call.approval:
        people = {"user": "you", "user.manager": call.approval.manager}
        who = people.get(call.approval.approver) or f"another person, with the role {call.approval.approver}"
        if call.approval.reason:
            say(call.approval.reason)
        say(f"It has not run. It is held for approval by {who}: {approve_command(call.id, call.approval.approver)}")
    elif call.is_running:
        say(f"Undo {call.id} goes on by itself, after the undos of any later writes to its record.")
    elif call.error:
        ran = "The tool may have run." if call.error.may_have_run else "The tool did not run."
        say(f"Call {call.id}: {call.error.code}: {with_full_stop(for_command(call.error.message))} {ran}")
        if call.error.code == "sign_in_required" and not call.error.claims and can_connect(call.error.message):
            say_how_to_connect(call.server)
    elif expected != COMPLETED:
        say(f"Call {call.id} had already completed.")
    elif "structuredContent" in result and call.calls is None:  # Only a script's text has the account of its writes.
        say(pretty(result["structuredContent"]))
    else:
        from ..model_tools.wording import answer_to_result

        as_read = jsontext.loads(pretty(result))  # The gateway does not know the client's `Exact`.
        say(asyncio.run(answer_to_result(as_read)).as_text())
