"""The commands that keep running: a NATS server, the MCP server and the dashboard."""

import asyncio
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from coagent import Workspace
from coagent.cli import arguments, settings
from coagent.cli.commands import existing, main, standalone
from coagent.cli.signals import stop_on_terminate
from coagent.cli.terminal import Output, details

LOOK_AGAIN = 0.2


@contextmanager
def _extra(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise click.ClickException(
            f"`coagent {name}` needs the {name} extra ({error}). In coagent's source: pip install '.[{name}]'"
        ) from None


@main.command()
@click.option("--dir", "folder", default=".coagent/nats", show_default=True, help="Where it keeps its data.")
@click.option("--port", type=click.IntRange(0, 65535), default=4222, show_default=True, help="0 picks one.")
@standalone
async def server(folder: str, port: int) -> None:
    """Run a nats-server on loopback, with every write synced."""
    from coagent_transports.local.server import LocalServer, ServerError

    stop_on_terminate()
    try:
        with _only_user_of(folder), LocalServer(folder, port=port) as nats, suppress(asyncio.CancelledError):
            _announce({"url": nats.url, "monitor": nats.monitor_url, "data": str(nats.directory)})
            while nats.running:
                await asyncio.sleep(LOOK_AGAIN)
            raise click.ClickException(f"nats-server has stopped. See {nats.directory / 'server.log'}.")
    except ServerError as error:
        raise click.ClickException(str(error).strip().splitlines()[-1]) from None


def _announce(addresses: dict[str, str]) -> None:
    usage = f"\nCtrl-C stops it. In another terminal: export COAGENT_URL={addresses['url']}"
    Output(addresses, lambda: [*details(addresses), usage]).print()


@contextmanager
def _only_user_of(folder: str) -> Iterator[None]:
    """nats-server does not lock its data, and two of them would write over each other."""
    import fcntl

    os.makedirs(folder, mode=0o700, exist_ok=True)
    with open(os.path.join(folder, "lock"), "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise click.ClickException(f"Another server uses {folder}. Stop it, or pass --dir.") from None
        yield


@main.command()
@arguments.names("--skill", "--skills", "skills", metavar="SKILL", help="A skill that this agent has.")
@arguments.duration("--ttl", default="30s", help="How soon its claims lapse if it dies.")
@standalone
async def mcp(skills: tuple[str, ...], ttl: float) -> None:
    """Serve the workspace to an MCP client, over stdio."""
    from coagent.tools import Tools

    with _extra("mcp"):
        from coagent.mcp import serve

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the SDK's read of standard input cannot be cancelled
    async with settings.connect(f"mcp-{os.getpid()}") as ws:
        await serve(Tools(ws, skills=skills, ttl=ttl))


@main.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="Default: any free one.")
@existing
async def ui(ws: Workspace, port: int) -> None:
    """Serve the live dashboard on loopback."""
    with _extra("ui"):
        from coagent.ui import serve

    stop_on_terminate()
    with suppress(asyncio.CancelledError):
        await serve(ws, port=port, announce=lambda url: Output({"url": url}, f"Dashboard: {url}").print())
