"""Running the gateway, and the demo servers, on this machine."""

import asyncio
import logging
import os
import signal
import sys
import tempfile
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from ..errors import SettingsError
from ..local.demo import GATEWAY_URL
from ..settings import Settings, load_settings
from ..telemetry import audit_log

commands = typer.Typer()


@commands.command()
def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1. 0 takes any free port.")] = 7071,
    demo: Annotated[bool, typer.Option("--demo", help="Start the demo servers too, and act as a sample user.")] = False,
    roles: Annotated[
        str, typer.Option(help="What this process runs, to spread the app as Azure does.")
    ] = "http,durable,timer,backend",
    durable_port: Annotated[int, typer.Option(min=0, max=65535, help="The port of the backend role.")] = 0,
) -> None:
    """Run the app on the embedded host, with no Azure tools."""
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    from ..local import demo as demo_servers
    from ..local.environment import local_environment
    from ..local.host import ROLES

    chosen = roles.split(",")
    if not set(chosen) <= set(ROLES) or ("backend" not in chosen and not durable_port):
        raise typer.BadParameter(f"give some of {','.join(ROLES)}; without backend, give --durable-port too")
    logging.basicConfig(level=logging.WARNING, format="%(levelname)s %(message)s")
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False  # No format here shows them.
    environment = local_environment(demo_servers.USER if demo else None)
    settings = load_settings(environment)
    gateway_url: Future[str] = Future()
    with ExitStack() as stack:
        if demo:
            settings = _with_own_state(settings, stack)
            url = stack.enter_context(demo_servers.in_background(gateway_url, settings.state_dir))
            print(f"Demo servers: {url}", file=sys.stderr)
            if _uses_the_file(settings) and (inline := demo_servers.registry_at(url, settings.servers_file)):
                if settings.servers_file.exists():
                    print(f"Their usual port is taken, so {settings.servers_file} is read only once.", file=sys.stderr)
                settings = settings.model_copy(update={"source": inline})
        asyncio.run(_serve(settings, port, chosen, durable_port, gateway_url))


@commands.command()
def demo(
    port: Annotated[int, typer.Option(min=0, max=65535, help="mcpservers.json expects 7101.")] = 7101,
    gateway: Annotated[str, typer.Option(help="Whose signed identities the HR server takes.")] = GATEWAY_URL,
) -> None:
    """Run the four demo servers alone, for `func start`."""
    from ..local.demo import servers
    from ..local.environment import local_environment

    if not gateway.startswith(("http://", "https://")):
        raise typer.BadParameter(f"give an address such as {GATEWAY_URL}", param_hint="--gateway")
    try:
        listener = servers.listen(port)
    except OSError as error:
        raise SettingsError(f"port {port} cannot be used: {error.strerror}") from None
    servers.trust(gateway, listener)
    with ExitStack() as stack:
        state_dir = _with_own_state(load_settings(local_environment()), stack).state_dir
        servers.serve(listener, lambda url: print(f"Demo servers: {url}", file=sys.stderr), state_dir)


def _with_own_state(settings: Settings, stack: ExitStack) -> Settings:
    """Two demos cannot share a folder: each would overwrite the other's data, and its servers' addresses."""
    from filelock import FileLock, Timeout

    try:
        stack.enter_context(FileLock(settings.state_dir / "demo.lock", timeout=0))
    except Timeout:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        print(f"Another demo is using {settings.state_dir}, so this one's state will not be kept.", file=sys.stderr)
        return settings.model_copy(update={"state_dir": Path(folder)})
    except OSError as error:
        raise SettingsError(f"GATEWAY_STATE_DIR: {error}") from None
    return settings


def _uses_the_file(settings: Settings) -> bool:
    from ..registry.sources import FileSource, choose_sources

    return settings.source.lower() == "auto" and isinstance(choose_sources(settings)[0], FileSource)


async def _serve(settings: Settings, port: int, roles: list[str], durable_port: int, gateway_url: Future[str]) -> None:
    from ..functions import GatewayApp, settle_memory
    from ..local.host import DRAIN_SECONDS, run_host
    from .console.pages import serve_page

    _write_audit_records(settings.state_dir)
    app = GatewayApp(settings)
    settle_memory()
    sys.setswitchinterval(0.0005)  # The durable library and the folder store have threads, which a busy loop starves.
    stop = _stop_on_signal(DRAIN_SECONDS)
    try:
        async with run_host(app, port=port, roles=roles, durable_port=durable_port, fallback=serve_page) as host:
            gateway_url.set_result(host.url or GATEWAY_URL)
            print(f"Tool gateway ready: {host.url or f'{roles}, durable port {host.durable_port}'}", file=sys.stderr)
            await stop.wait()
    except OSError as error:
        raise SettingsError(f"port {port} cannot be used: {error.strerror}. Choose another with --port") from None
    finally:
        await app.gateway.close()


def _stop_on_signal(drain_seconds: float) -> asyncio.Event:
    """Set by the first Ctrl+C or SIGTERM; a second ends the process. Windows' loop has no `add_signal_handler`."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    numbers = (signal.SIGINT, signal.SIGTERM)

    def drain() -> None:
        message = f"Finishing the calls under way, for up to {drain_seconds} s. Press Ctrl+C to stop at once."
        print(message, file=sys.stderr)
        stop.set()

    def on_signal(*_: object) -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        if not loop.is_closed():
            loop.call_soon_threadsafe(drain)

    for number in numbers:
        signal.signal(number, on_signal)
    return stop


def _write_audit_records(folder: Path) -> None:
    """Audit records go to standard output and to a log in `folder`; all else goes to standard error."""
    from ..local.audit_output import AuditOutput

    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    audit_log.addHandler(AuditOutput(asyncio.get_running_loop(), folder))
    audit_log.propagate = False
