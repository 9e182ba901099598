"""Servers' resources and prompts."""

from typing import Annotated, Any

import typer

from .connection import Target, remote
from .output import parse_arguments, pretty, print_json, print_table, say, say_unavailable, summary

commands = typer.Typer()


@commands.command()
@remote
def resources(target: Target) -> None:
    """List the resources and templates that you may read."""
    with target.client() as client:
        listed = client.list_resources()
    if target.json:
        print_json(listed)
        return
    rows = [(each["uri"], each["name"], summary(each)) for each in listed.resources]
    rows += [(each["uriTemplate"], each["name"], summary(each)) for each in listed.templates]
    print_table(("URI", "Name", "Description"), rows, empty="No resources. A server's entry needs McpRelay.")
    say_unavailable(listed.unavailable)


@commands.command()
@remote
def read(target: Target, uri: str) -> None:
    """Print a resource."""
    with target.client() as client:
        contents = client.read_resource(uri)
    if target.json:
        print_json({"contents": contents})
        return
    for part in contents:
        say(_as_text(part))


@commands.command()
@remote
def prompts(target: Target) -> None:
    """List the prompts that you may get."""
    with target.client() as client:
        listed = client.list_prompts()
    if target.json:
        print_json(listed)
        return
    rows = [(each["name"], _argument_names(each.get("arguments")), summary(each)) for each in listed.prompts]
    print_table(("Prompt", "Arguments", "Description"), rows, empty="No prompts. A server's entry needs McpRelay.")
    say_unavailable(listed.unavailable)


@commands.command()
@remote
def prompt(
    target: Target, name: str, arguments: Annotated[str, typer.Argument(help="A JSON object of strings.")] = "{}"
) -> None:
    """Print a prompt's messages."""
    with target.client() as client:
        given = client.get_prompt(name, parse_arguments(arguments))
    if target.json:
        print_json(given)
        return
    for message in given.messages:
        say(f"{message.get('role', 'user')}: {_as_text(message.get('content'))}")


@commands.command()
@remote
def complete(
    target: Target,
    name: Annotated[str, typer.Argument(help="A prompt's name, or a template's URI.")],
    argument: str,
    text: Annotated[str, typer.Argument(help="How its value starts.")] = "",
    template: Annotated[bool, typer.Option(help="The name is a template's URI.")] = False,
    arguments: Annotated[str, typer.Option(help="The other arguments so far, as a JSON object.")] = "{}",
) -> None:
    """Print a server's suggestions for an argument of a prompt or a template."""
    with target.client() as client:
        ask = client.complete_template if template else client.complete_prompt
        completion = ask(name, argument, text, arguments=parse_arguments(arguments))
    if target.json:
        print_json(completion)
        return
    for value in completion.values:
        say(value)


def _argument_names(arguments: Any) -> str:
    """As the server gave them, and so of any shape."""
    listed = arguments if isinstance(arguments, list) else []
    return ", ".join(str(each["name"]) for each in listed if isinstance(each, dict) and "name" in each)


def _as_text(content: Any) -> str:
    """A part of a resource, or the content of a message."""
    match content:
        case {"text": str(text)} | {"resource": {"text": str(text)}}:
            return text
        case {"blob": str()} | {"resource": {"blob": str()}} | {"data": str()}:
            return "[Binary content. --json gives it in base64.]"
    return pretty(content)
