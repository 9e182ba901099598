"""Deciding held calls, one or many, and undoing writes."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..api.calls import COMPLETED, FAILED, TOOL_ERROR, Status
from .connection import Target, remote
from .held import tell_held, to_decide
from .outcomes import at_rest, exit_by, go_on, tell, tell_scripts
from .output import compact, fail, parse_arguments, plain, print_json, say

if TYPE_CHECKING:
    from ..client import Call, Client

commands = typer.Typer()

CallIds = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="The held calls' ids.")]
Script = Annotated[str | None, typer.Option(metavar="ID", help="Decide all that this script has waiting for you.")]
UndoOf = Annotated[
    str | None, typer.Option("--undo", metavar="ID", help="Decide the held undos of your own call, script or turn.")
]
Reason = Annotated[str | None, typer.Option(help="Why. It is kept with the call.")]
Approver = Annotated[
    str | None,
    typer.Option(help="As which of the call's approvers you decide. A second approval of one call needs it."),
]


@commands.command()
@remote
def approvals(target: Target) -> None:
    """List the calls that are waiting for your decision, and what each would change."""
    with target.client() as client:
        held = client.list_approvals()
    if target.json:
        print_json({"calls": held})
    elif held:
        tell_held(held)
    else:
        say("Nothing is waiting for you.")


@commands.command()
@remote
def approve(
    target: Target,
    call_ids: CallIds = None,
    script: Script = None,
    undo_of: UndoOf = None,
    arguments: Annotated[
        str | None, typer.Option(metavar="JSON", help="Run your own call with these in place of all its arguments.")
    ] = None,
    reason: Reason = None,
    approver: Approver = None,
) -> None:
    """Let held calls run, and print what becomes of them."""
    decision: dict[str, Any] = {"reason": reason, "approver": approver}
    if arguments is not None:
        if len(call_ids or ()) != 1:
            raise typer.BadParameter("--arguments goes with one call's id")
        decision["arguments"] = parse_arguments(arguments)
    _decide(target, call_ids or [], script, undo_of, True, decision)


@commands.command()
@remote
def deny(
    target: Target,
    call_ids: CallIds = None,
    script: Script = None,
    undo_of: UndoOf = None,
    reason: Reason = None,
    approver: Approver = None,
) -> None:
    """Refuse held calls."""
    _decide(target, call_ids or [], script, undo_of, False, {"reason": reason, "approver": approver})


def _decide(
    target: Target,
    call_ids: list[str],
    script: str | None,
    undo_of: str | None,
    is_approval: bool,
    decision: dict[str, Any],
) -> None:
    if sum(map(bool, (call_ids, script, undo_of))) != 1:
        raise typer.BadParameter("give either the calls' ids, --script or --undo")
    expected: Status = COMPLETED if is_approval else FAILED
    with target.client() as client:
        if len(call_ids) == 1:
            go_on(client, (client.approve if is_approval else client.deny)(call_ids[0], **decision), target, expected)
            return
        rows: list[dict[str, Any]] = [{"call": each} for each in call_ids]
        if script and not (rows := _waiting(client, lambda call: call.script == script, is_approval)):
            advice = "Its held undos are decided with --undo."
            fail(f"That script has nothing that you can decide in this way. {advice}", as_json=target.json)
        if undo_of:
            writes = _ids_in(
                _of_call_or_turn(undo_of, lambda id: [client.get_call(id)], lambda id: client.get_turn(id).calls)
            )
            if not (rows := _waiting(client, lambda call: call.undoes in writes, is_approval)):
                fail("No undo of that is waiting for you.", as_json=target.json)
        decided = client.decide({"approved": is_approval, **decision, **row} for row in rows)
        calls = at_rest(client, decided.calls)
        if target.json:
            print_json(replace(decided, calls=calls))
        else:
            say(f"{len(calls)} of {len(rows)} {'approved' if is_approval else 'denied'}.")
            _tell_each(calls, undo_of, are_denied=not is_approval)
            for refusal in decided.refused:
                say(f"Call {refusal.call} was not decided: {refusal.code}: {refusal.detail}")
            tell_scripts(client, calls)
    for call in calls:
        exit_by(call, expected)
    raise typer.Exit(bool(decided.refused))


def _ids_in(calls: "list[Call]") -> set[str]:
    return {each.id for call in calls for each in call.calls or [call]}


def _waiting(client: "Client", is_meant: "Callable[[Call], bool]", is_approval: bool) -> list[dict[str, Any]]:
    """Begin a decision for each call of a batch that waits for this user.

    The gateway takes a listing as proof that an approver has seen every edit in it. So each call that another user has
    edited is shown here, and is not approved.
    """
    rows: list[dict[str, Any]] = []
    for call in client.list_approvals():
        asked = call.approval
        assert asked
        if is_edited := call.edited and asked.approver != "user":
            note = f"{asked.requested_by} has edited {call.id}, so approve that by its own id: {to_decide(asked)}"
            print(plain(note), file=sys.stderr)
        if is_meant(call) and not (is_approval and is_edited):
            # Arguments bind an undo's approval. For a user's other calls, they could revert an edit made just now.
            rows.append({"call": call.id} | ({"arguments": asked.arguments} if is_approval and call.undoes else {}))
    return rows


@commands.command()
@remote
def undo(
    target: Target, made: Annotated[str, typer.Argument(metavar="ID", help="The id of a call, a script or a turn.")]
) -> None:
    """Undo your own writes, and say which were left as they are."""
    with target.client() as client:
        undone = _of_call_or_turn(made, client.undo, client.undo_turn)
    if target.json:
        print_json(undone)
    else:
        say(f"{sum(each.succeeded for each in undone.calls)} of {len(undone.calls) + len(undone.not_undone)} undone.")
        for each in undone.not_undone:
            say(f"Call {each.call} was not undone: {each.code}: {each.detail}")
        _tell_each(undone.calls, made)
    has_failed = any(not (each.succeeded or each.is_open) for each in undone.calls)
    raise typer.Exit(has_failed or any(each.code != "did_not_run" for each in undone.not_undone))


def _of_call_or_turn[T](made: str, of_call: Callable[[str], T], of_turn: Callable[[str], T]) -> T:
    """An id does not say which of the two it names."""
    from ..client import Refused

    try:
        return of_call(made)
    except Refused as refusal:
        if refusal.code == "unknown_call":
            with suppress(Refused):
                return of_turn(made)
        raise


def _tell_each(calls: "list[Call]", undo_of: str | None, *, are_denied: bool = False) -> None:
    """A call that has gone as its user meant takes one line, so that the others stand out."""
    for call in calls:
        if not call.approval:
            state = TOOL_ERROR if call.status == COMPLETED and not call.succeeded else call.status
            given = compact(call.arguments) if call.arguments else call.id
            say(f"{'denied' if are_denied else state}: {call.tool} {given}")
            if not (call.succeeded or call.is_running or are_denied):
                tell(call)
    tell_held(calls, undo_of)
