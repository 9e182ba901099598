"""Printing. Whatever came from a server or a user is shown as text: no terminal escape, and no markup."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

from .. import jsontext
from ..api.admin import Check
from .wording import can_connect, for_command

if TYPE_CHECKING:
    from ..client.models import Unavailable


def plain(value: object) -> str:
    """Make text safe for a terminal: control codes, and those that reorder text, become visible."""
    text = "" if value is None else str(value).replace("\r\n", "\n").replace("\t", "  ")
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def say(text: object) -> None:
    print(plain(text))


def pretty(value: Any, *, ensure_ascii: bool = False) -> str:
    from ..client import numbers

    return numbers.dumps(value, indent=2, ensure_ascii=ensure_ascii)


def compact(value: Any) -> str:
    from ..client import numbers

    return numbers.dumps(value, ensure_ascii=False)


def print_json(value: Any) -> None:
    print(pretty(value, ensure_ascii=True))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str = "None.") -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(name, overflow="fold") for name in header), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table if table.rows else empty)


def summary(item: dict[str, Any]) -> str:
    """The first line of the description of a tool, a resource or a prompt."""
    return str(item.get("description") or "").strip().partition("\n")[0]


def say_unavailable(servers: "Iterable[Unavailable]") -> None:
    for down in servers:
        state = "Needs a sign-in" if down.code == "sign_in_required" else "Unavailable"
        say(f"{state}: {down.server}: {for_command(down.reason)}")
        if down.code == "sign_in_required" and not down.claims and can_connect(down.reason):
            say_how_to_connect(down.server)


def error_of(server: dict[str, Any]) -> str:
    return for_command(server["error"] or "")


def print_servers(servers: list[dict[str, Any]]) -> None:
    """Print the rows of `admin/servers`."""
    rows = [(each["id"], each["status"], each["tool_count"], each["held_count"], error_of(each)) for each in servers]
    print_table(("Server", "Status", "Tools", "Held", "Error"), rows)
    for each in servers:
        if since := each.get("unavailable_since"):
            say(f"{each['id']} has been unavailable since {since}.")
        if each["fix"]:
            say(f"Fix for {each['id']}: {each['fix']}")
        for warning in each["warnings"]:
            say(f"Warning for {each['id']}: {warning}")


def say_source_error(error: str | None) -> None:
    if error:
        say(f"The registry cannot be read, so its last good reading is in use: {error}")


def say_how_to_connect(server: str | None) -> None:
    say(f"To sign in: tool-gateway connect {server or 'SERVER'}")


def report(checks: list[Check], *, as_json: bool) -> NoReturn:
    """Print the checks, and exit with 1 if any has failed."""
    checks = [replace(check, detail=for_command(check.detail)) for check in checks]
    passed = all(check.ok for check in checks)
    if as_json:
        print_json({"ok": passed, "checks": checks})
    else:
        for check in checks:
            say(f"{'ok  ' if check.ok else 'FAIL'}  {check.name}: {check.detail}")
            if check.fix and not check.ok:
                say(f"      Fix: {check.fix}")
    sys.exit(0 if passed else 1)


def fail(error: Exception | str, *, as_json: bool) -> NoReturn:
    """Print the error, and exit with 1."""
    if as_json:
        problem = getattr(error, "problem", None) or {}
        print_json({"error": problem | {"detail": for_command(str(problem.get("detail", error)))}})
    else:
        print(plain(for_command(str(error))), file=sys.stderr)
    sys.exit(1)


def parse_arguments(text: str, what: str = "the arguments") -> dict[str, Any]:
    import typer

    try:
        arguments = jsontext.loads(text)
    except ValueError as error:
        raise typer.BadParameter(f"{what} must be valid JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise typer.BadParameter(f"{what} must be a JSON object")
    return arguments
