"""What a user can do: see tools and servers, call, answer and cancel."""

import secrets
import sys
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from .. import jsontext
from ..api.calls import CANCELLED
from ..text import with_full_stop
from .connection import Target, remote
from .outcomes import exit_by, go_on, show_call
from .output import (
    error_of,
    fail,
    parse_arguments,
    plain,
    print_json,
    print_servers,
    print_table,
    say,
    say_source_error,
    say_unavailable,
    summary,
)

if TYPE_CHECKING:
    from ..client import Progress

commands = typer.Typer()

CallId = Annotated[str, typer.Argument(metavar="ID", help="The call's id.")]
Key = Annotated[str | None, typer.Option(help="An idempotency key, to make running this again safe.")]
Ask = Annotated[bool, typer.Option(help="Let the tool ask you questions, for `answer`.")]


@commands.command()
@remote
def tools(
    target: Target,
    search: Annotated[str | None, typer.Argument(help="Rank the tools by these words.")] = None,
    server: Annotated[list[str] | None, typer.Option(help="Only this server's. Can be repeated.")] = None,
    format: Annotated[
        Literal["mcp", "openai", "openai-responses", "anthropic"],
        typer.Option(help="Give each definition's size as this provider is sent it."),
    ] = "mcp",
) -> None:
    """List the tools that you may use, and the characters that each one's definition takes."""
    with target.client() as client:
        listed = client.list_tools(format=format, search=search, servers=server or ())
    if target.json:
        print_json(listed)
        return
    empty = "No tools. `tool-gateway explain` says why."
    if format == "mcp":
        rows = [(each["name"], each["effect"], listed.chars.get(each["name"]), summary(each)) for each in listed.tools]
        print_table(("Tool", "Effect", "Characters", "Description"), rows, empty=empty)
    else:
        print_table(("Tool", "Characters"), listed.chars.items(), empty=empty)
    say_unavailable(listed.unavailable)
    for left_out in listed.omitted:
        say(f"Left out: {left_out.tool}: {left_out.reason}")


@commands.command()
@remote
def servers(
    target: Target, every: Annotated[bool, typer.Option("--all", help="For admins: every entry.")] = False
) -> None:
    """List your servers, and how each is doing."""
    with target.client(as_admin=every) as client:
        listed = (
            client.request("GET", "admin/servers", query={"lenient": True})
            if every
            else client.request("GET", "servers")
        )
    if target.json:
        print_json(listed)
    elif every:
        say_source_error(listed["source_error"])
        print_servers(listed["servers"])
    else:
        rows = [(each["id"], each["status"], each["tool_count"], error_of(each)) for each in listed["servers"]]
        print_table(("Server", "Status", "Tools", "Error"), rows)
    raise typer.Exit(bool(listed.get("source_error")))


@commands.command()
@remote
def call(
    target: Target,
    tool: str,
    arguments: Annotated[str, typer.Argument(help="A JSON object.")] = "{}",
    key: Key = None,
    ask: Ask = False,
) -> None:
    """Call a tool, show its progress, and print its result. To have progress, even a read is made durable."""
    _call(target, tool, parse_arguments(arguments), key, ask)


@commands.command()
@remote
def script(
    target: Target,
    file: Annotated[typer.FileText, typer.Argument(help="Python, or - for standard input.", encoding="utf-8-sig")],
    key: Key = None,
    ask: Ask = False,
) -> None:
    """Run a script that calls your tools, and print its result with an account of its writes."""
    try:
        code = file.read()
    except UnicodeDecodeError:
        raise typer.BadParameter("the script must be text in UTF-8") from None
    _call(target, "gateway__run_script", {"code": code}, key, ask)


def _call(target: Target, tool: str, arguments: jsontext.Object, key: str | None, ask: bool) -> None:
    def show(progress: "Progress") -> None:
        share = f"{progress.progress / progress.total:4.0%}" if progress.total else f"{progress.progress:g}"
        print(plain(f"{share} {progress.message or ''}"), file=sys.stderr)

    from ..client import Unanswered
    from ..client.steps import FreshKey

    key = key or FreshKey(secrets.token_hex(8))
    again = f"The call may be under way. To hear of it without repeating it, run this again with --key {key}"
    with target.client() as client:
        client.request("GET", "me")  # So that a gateway which is not there is not taken for one that died in mid-call.
        try:
            made = client.call_tool(tool, arguments, idempotency_key=key, on_progress=show, can_ask_user=ask)
        except (Unanswered, KeyboardInterrupt) as error:
            fail(f"{with_full_stop(str(error) or 'Interrupted')} {again}", as_json=target.json)
    show_call(made, target)
    exit_by(made)


@commands.command()
@remote
def answer(
    target: Target,
    call_id: CallId,
    contents: Annotated[list[str] | None, typer.Argument(help="A JSON object for each form, in order.")] = None,
    decline: Annotated[bool, typer.Option(help="Refuse to answer.")] = False,
) -> None:
    """Answer a call's questions, and print its result."""
    with target.client() as client:
        questions = [each for each in client.get_call(call_id).questions or () if each.mode != "sign_in"]
        forms = [each.id for each in questions if each.mode == "form"]
        if not questions:
            fail("That call has no question for you.", as_json=target.json)
        if not decline and len(contents or ()) != len(forms):
            fail(f"Give {len(forms)} JSON objects, one for each form; or --decline.", as_json=target.json)
        answers: dict[str, dict[str, object]] = {
            q.id: {"action": "decline" if decline else "accept"} for q in questions
        }
        for form, content in zip(forms, contents or (), strict=False):
            answers[form]["content"] = parse_arguments(content)
        go_on(client, client.answer(call_id, answers), target)


@commands.command()
@remote
def cancel(target: Target, call_id: CallId) -> None:
    """Cancel a call, and say whether it may have run."""
    with target.client(as_admin=True) as client:
        go_on(client, client.cancel(call_id), target, expected=CANCELLED)
