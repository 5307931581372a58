"""`coagent thread`."""

from collections.abc import Iterator

import click

from coagent import NotFound, Workspace
from coagent.cli import arguments
from coagent.cli.commands import existing, main
from coagent.cli.terminal import Output, count, details, heading, relative, safe, table
from coagent.plain import dumps, plain


@main.group("thread")
def group() -> None:
    """Read conversations."""


def _message_lines(message: object) -> Iterator[str]:
    parts = message if isinstance(message, dict) else {"": message}
    return details({str(key): part if isinstance(part, str) else dumps(part) for key, part in parts.items()})


@group.command("list")
@click.argument("prefix", default="")
@existing
async def list_threads(ws: Workspace, prefix: str) -> Output:
    """List the names of threads."""
    names = await ws.threads(prefix)
    return Output(names, lambda: table(["name"], ([name] for name in names), "No threads."))


@group.command()
@click.argument("name")
@arguments.limit
@existing
async def show(ws: Workspace, name: str, limit: int | None) -> Output:
    """Show a thread's summary and its last messages."""
    thread = await ws.thread(name)
    info = await thread.info()
    if not info.generation:
        raise NotFound("thread", name)
    messages = await thread.history(-(limit or 0), fresh=False)

    def lines() -> Iterator[str]:
        yield safe(f"Thread {name}: {count(info.length, 'message')}")
        if info.summary:
            yield from heading(f"Summary of the first {info.summary.covers:,}")
            yield from _message_lines(info.summary.value)
        for message in messages:
            yield from heading(f"#{message.index} by {message.author}, {relative(message.time)}")
            yield from _message_lines(message.value)

    return Output(plain(info) | {"messages": messages}, lines)
