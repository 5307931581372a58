"""`coagent lease`."""

import asyncio
import os
import signal
from collections.abc import Iterable, Iterator

import click

from coagent import LeaseInfo, Workspace
from coagent.cli import arguments
from coagent.cli.commands import creating, existing, main
from coagent.cli.process_groups import run_in_group
from coagent.cli.signals import stop_on_terminate
from coagent.cli.terminal import Output, table


@main.group("lease")
def group() -> None:
    """See who holds what, or hold something."""


def lease_table(leases: Iterable[LeaseInfo]) -> Iterator[str]:
    rows = (
        (one.names, one.kind, one.holder, one.token or "waiting", one.expires, one.task) for one in leases
    )
    return table(("names", "kind", "holder", "token", "expires", "task"), rows, "Nothing is held.")


@group.command("list")
@existing
async def list_leases(ws: Workspace) -> Output:
    """List leases, claims and reserved files, and who waits for them."""
    leases = await ws.leases()
    return Output(leases, lambda: lease_table(leases))


@group.command()
@click.argument("name")
@click.argument("command", nargs=-1, required=True)
@arguments.duration("--ttl", default="30s", help="How soon the lease lapses if this process dies.")
@arguments.duration("--wait", help="How long to wait for it. Default: for ever.")
@creating
async def run(ws: Workspace, name: str, command: tuple[str, ...], ttl: float, wait: float | None) -> None:
    """Hold a lease while a command runs: `coagent lease run deploy -- make deploy`.

    The command finds the token in $COAGENT_LEASE_TOKEN. Its process group is stopped if the lease is lost.
    """
    stop_on_terminate()
    # A hang-up reaches our group only, and must not leave the command running without the lease.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, signal.raise_signal, signal.SIGTERM)
    async with ws.lease(name, ttl=ttl, wait=wait) as lease:
        environment = os.environ | {"COAGENT_LEASE_TOKEN": str(lease.token)}
        code = await run_in_group(command, environment)
    raise click.exceptions.Exit(code if code >= 0 else 128 - code)
