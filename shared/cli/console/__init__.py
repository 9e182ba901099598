"""The console: served by `serve`, or here on loopback in front of a deployed gateway."""

import asyncio
from contextlib import suppress
from typing import Annotated

import typer

from ...errors import SettingsError
from ..connection import Target, remote
from ..output import print_json, say

commands = typer.Typer()


@commands.command()
@remote
def console(target: Target, port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1.")] = 7072) -> None:
    """Serve the console for a deployed gateway, signed in as you."""
    from .relay import run_relay

    async def serve() -> None:
        async with run_relay(target.url, credential, scope, port) as address:
            print_json({"url": address}) if target.json else say(f"Console: {address}")
            print(end="", flush=True)
            await asyncio.Event().wait()

    credential, scope = target.sign_in()
    try:
        with suppress(KeyboardInterrupt):
            asyncio.run(serve())
    except OSError as error:
        raise SettingsError(f"port {port} cannot be used: {error.strerror}. Choose another with --port") from None
