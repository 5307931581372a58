"""`coagent status` and `coagent watch`."""

from collections.abc import Iterator
from contextlib import aclosing
from typing import get_args

import click

from coagent import Kind, Workspace
from coagent.cli.commands import existing, main
from coagent.cli.leases import lease_table
from coagent.cli.runs import question_lines, run_table
from coagent.cli.signals import stop_on_terminate
from coagent.cli.tasks import task_table
from coagent.cli.terminal import Output, count, details, heading, warn
from coagent.plain import plain

SHOWN = 10


@main.command()
@existing
async def status(ws: Workspace) -> Output:
    """Show who holds what, and what needs a person."""
    overview = await ws.overview()
    held, questions = await ws.leases(fresh=False), await ws.runs.questions(fresh=False)
    failed = await ws.board.list("failed", limit=SHOWN, fresh=False)
    stuck = await ws.runs.list("stuck", limit=None, fresh=False)

    def lines() -> Iterator[str]:
        tasks = [f"{number:,} {status}" for status, number in overview.tasks.items() if number]
        kinds = ("record", "case", "thread", "run", "artifact")
        others = [count(number, kind) for kind in kinds if (number := getattr(overview, f"{kind}s"))]
        agents = [agent for agent in overview.agents if agent != ws.agent]
        yield from details(
            {"Workspace": ws.name, "Tasks": tasks or "none", "Also": others, "Other agents": agents}
        )
        if not (tasks or others or held):
            yield "\nIt is empty. If that is a surprise, check --url and --workspace."
        sections = (
            ("Held", len(held), lease_table(held[:SHOWN]), "lease list"),
            ("Failed tasks", overview.tasks["failed"], task_table(failed), "task list --status failed"),
            ("Stuck runs", len(stuck), run_table(stuck[:SHOWN]), "run list --status stuck"),
            ("Questions", len(questions), question_lines(questions[:SHOWN]), "run questions"),
        )
        for title, total, rows, command in sections:
            if total:
                yield from heading(title)
                yield from rows
            if total > SHOWN:
                yield f"And {total - SHOWN:,} more: `coagent {command}`."

    more = {"held": held, "questions": questions, "stuck_runs": stuck}
    return Output({"workspace": ws.name} | plain(overview) | more | {"cursor": ws.cursor}, lines)


@main.command()
@click.option("--after", type=click.IntRange(0), metavar="CURSOR", help="Default: now. 0 is the beginning.")
@click.option("--kind", "kinds", type=click.Choice(get_args(Kind)), multiple=True, help="May be repeated.")
@click.option("--name", help="Only changes to the task, case or other object of this name.")
@click.option("--count", "left", type=click.IntRange(1), help="Stop after this many.")
@existing
async def watch(
    ws: Workspace, after: int | None, kinds: tuple[str, ...], name: str | None, left: int | None
) -> None:
    """Print changes as they happen. With --json, one object a line."""
    stop_on_terminate()
    after = ws.cursor if after is None else after
    warn(f"Watching workspace {ws.name!r} after cursor {after}. Ctrl-C stops.")
    async with aclosing(ws.watch(after)) as events:
        async for event in events:
            if (kinds and event.kind not in kinds) or name not in (None, event.name):
                continue
            what = f"{event.kind:<8}  {event.action:<9}  {event.name}"
            author = f"  by {event.author}" if event.author else ""
            Output(event, f"{event.time.astimezone():%H:%M:%S}  {event.cursor:>6}  {what}{author}").print()
            if left and not (left := left - 1):
                return
