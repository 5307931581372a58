"""Copies, retention and repair."""

from collections.abc import Iterator
from typing import Any, get_args

import click

import coagent
from coagent import Deletable, Workspace
from coagent.cli import arguments, settings
from coagent.cli.commands import creating, existing, main, standalone
from coagent.cli.terminal import Output, count, details, heading, progress, table

_FILE = click.Path(exists=True, dir_okay=False)


@main.command()
@click.argument("file")
@existing
async def export(ws: Workspace, file: str) -> Output:
    """Write a consistent copy to a new file, which `--url FILE --workspace default` opens."""
    with progress("Exporting"):
        await ws.export(file)
    return Output({"exported": file}, f"Exported workspace {ws.name!r} to {file}, as workspace 'default'.")


@main.command()
@click.argument("file", type=_FILE)
@click.option("--from-workspace", default="default", metavar="NAME", help="If FILE is not an export.")
@creating
async def restore(ws: Workspace, file: str, from_workspace: str) -> Output:
    """Fill an empty workspace from an export."""
    with progress("Restoring"):
        await ws.restore(file, workspace=from_workspace)
    return Output({"restored": file}, f"Restored workspace {ws.name!r} from {file}.")


@main.command()
@arguments.duration("--older-than", required=True, help="Such as 30d.")
@existing
async def prune(ws: Workspace, older_than: float) -> Output:
    """Delete what has long been finished or superseded."""
    pruned = await ws.prune(older_than=older_than)
    return Output({"pruned": pruned}, f"Pruned {count(pruned, 'object')}.")


@main.command()
@click.argument("kind", type=click.Choice(("record", *get_args(Deletable))))
@click.argument("name")
@existing
async def delete(ws: Workspace, kind: Any, name: str) -> Output:
    """Erase one object."""
    await ws.delete(kind, name)
    return Output(
        {"deleted": name}, f"Deleted {kind} {name}. `coagent compact` clears it from the store now."
    )


@main.command()
@existing
async def compact(ws: Workspace) -> Output:
    """Shorten the log, and clear what was deleted from the store."""
    with progress("Compacting"):
        await ws.compact()
    return Output({"snapshot": (await ws.overview(fresh=False)).snapshot}, "Compacted.")


@main.command()
@click.option("--copy", type=_FILE, help="An earlier export, from which to replace damaged blobs.")
@standalone
async def repair(copy: str | None) -> Output:
    """Make a damaged workspace usable. The writes in a damaged entry are lost."""
    settings.require_store()
    with progress("Checking"):
        done = await coagent.repair(copy=copy, **settings.connection())

    def lines() -> Iterator[str]:
        if not (done.voided or done.replaced or done.unreadable):
            yield "Nothing is damaged."
        lost = {"Voided entries": done.voided, "Later writes dropped": done.dropped or None}
        yield from details(lost | {"Replaced blobs": done.replaced})
        if done.doubtful:
            yield from heading("Check these, which may differ from what their writers were told")
            yield from table(("kind", "name"), done.doubtful)
        if done.unreadable:
            yield from heading("Still unreadable")
            yield from table(("kind", "name"), done.unreadable)

    advice = "Some values are still unreadable. Pass an export with --copy, or `coagent delete` them."
    return Output(done, lines, failure=advice if done.unreadable else None)
