"""`coagent task`: planning and looking. Claims are in `claims.py`."""

from collections.abc import Iterable, Iterator
from typing import IO, Any, get_args

import click

from coagent import Status, Task, Workspace, connect, interventions
from coagent.cli import arguments, settings, terminal
from coagent.cli.cases import case_lines
from coagent.cli.commands import creating, existing, main, standalone
from coagent.cli.terminal import Output, count, details, heading, literal, table
from coagent.plain import plain


@main.group("task")
def group() -> None:
    """Plan, claim and finish tasks."""


def _why(task: Task) -> str | None:
    undoing = interventions.UNDOING if interventions.is_undoing(task) else None
    return "; it ".join(filter(None, [undoing, task.why])) or None


def _error_label(task: Task) -> str:
    return "Error" if task.status in ("failed", "cancelled") else "Last error"


def standing(task: Task) -> str:
    return f"Task {task.id} is {task.status}{f': it {why}' if (why := _why(task)) else ''}."


def task_table(tasks: Iterable[Task], empty: str = "") -> Iterator[str]:
    def detail(task: Task) -> str | None:
        if task.holder and task.expires:
            return f"{task.holder}, expires {terminal.relative(task.expires)}"
        if task.status == "done":
            return None
        return _why(task) or task.error or (f"needs {', '.join(task.needs)}" if task.needs else None)

    rows = ((task.id, task.status, task.priority or None, task.title, detail(task)) for task in tasks)
    return table(("id", "status", "priority", "title", "detail"), rows, empty)


def task_lines(task: Task) -> Iterator[str]:
    yield from details(
        {
            "Task": task.id,
            "Title": task.title,
            "Status": task.status,
            "Why": _why(task),
            _error_label(task): task.error,
            "Holder": task.holder,
            "Expires": task.expires,
            **{name.title(): getattr(task, name) or None for name in _SETTINGS},
            "Added": f"{terminal.relative(task.time)} by {task.author}",
            "Payload": literal(task.payload),
            "Result": literal(task.result),
        }
    )
    if task.attempts:
        yield from heading("Attempts")
        rows = ((a.agent, a.outcome, a.ended, a.error) for a in task.attempts)
        yield from table(("agent", "status", "ended", "detail"), rows)


_SETTINGS = ("after", "needs", "priority", "parent", "children", "serial", "timeout")


@group.command()
@click.argument("title")
@click.option("--id", help="With an id that is known, nothing is added.")
@click.option("--payload", metavar="VALUE", help="JSON or text for the worker.")
@arguments.as_text
@arguments.names("--after", metavar="ID", help="A task that must be done first.")
@arguments.names("--needs", metavar="SKILL", help="A skill that the worker must have.")
@click.option("--priority", type=int, help="Higher goes first.")
@click.option("--max-attempts", type=int, help="Default: 3.")
@arguments.duration("--backoff", help="The wait before a second attempt. It doubles for each later one.")
@arguments.duration("--timeout", help="The longest that one attempt may take.")
@arguments.duration("--delay", help="Not ready before this has passed.")
@click.option("--parent", metavar="ID", help="Cancelling the parent cancels this task.")
@click.option("--serial", metavar="NAME", help="Tasks with the same name here run one at a time.")
@creating
async def add(ws: Workspace, title: str, payload: str | None, as_text: bool, **options: Any) -> Output:
    """Add a task."""
    value = None if payload is None else arguments.value(payload, as_text)
    task = await ws.board.add(title, payload=value, **options)
    if (task.title, task.payload) != (title, value) or not {*options["after"]} <= {*task.after}:
        terminal.warn(f"Nothing was added or changed: that id belongs to {task.title!r}.")
    return Output(task, standing(task))


@group.command("list")
@click.option("--status", type=click.Choice(get_args(Status)))
@arguments.limit
@click.option("--offset", type=click.IntRange(0), default=0, help="How many to skip.")
@existing
async def list_tasks(ws: Workspace, status: Status | None, limit: int | None, offset: int) -> Output:
    """List tasks, oldest first."""
    tasks, counts = (
        await ws.board.list(status, limit=limit, offset=offset),
        await ws.board.counts(fresh=False),
    )
    total = counts[status] if status else sum(counts.values())

    def lines() -> Iterator[str]:
        yield from task_table(tasks, f"No {f'{status} ' if status else ''}tasks in workspace {ws.name!r}.")
        if len(tasks) < total:
            yield f"\n{len(tasks):,} of {total:,}. For others, use --status, --offset or --limit 0."

    return Output({"total": total, "tasks": tasks}, lines)


async def _root_causes(ws: Workspace, task: Task) -> list[Task]:
    """The tasks at the far end of its waits: once these move, it can."""
    seen, waiting, causes = {task.id}, [task], list[Task]()
    for current in waiting:
        for id in current.blocked_by:
            if id not in seen:
                seen.add(id)
                other = await ws.board.get(id, fresh=False)
                (waiting if other.blocked_by else causes).append(other)
    return causes


@group.command()
@click.argument("id")
@existing
async def show(ws: Workspace, id: str) -> Output:
    """Show a task, and why it is not ready."""
    task = await ws.board.get(id)
    causes, card = await _root_causes(ws, task), await ws.board.card(id, fresh=False)
    leases = [lease for lease in await ws.leases(fresh=False) if lease.task == id and lease.token]
    reserved = [name for lease in leases if lease.kind == "lease" for name in lease.names]
    card_lines = list(case_lines(card, without=() if "title" in card.conflicts() else ("title",)))

    def lines() -> Iterator[str]:
        yield from task_lines(task)
        if reserved:
            yield from heading("Reserved")
            yield from map(terminal.safe, reserved)
        if causes:
            yield from heading("Held up by")
            yield from task_table(causes)
        if any(cause.status in ("failed", "cancelled") for cause in causes):
            yield "It stays blocked until those that failed or were cancelled get a `coagent task retry`."
        yield from card_lines

    more = {"reserved": reserved, "held_up_by": [cause.id for cause in causes], "card": plain(card)}
    return Output(plain(task) | more, lines)


async def _as_it_stands(ws: Workspace, id: str) -> Output:
    task = await ws.board.get(id, fresh=False)
    return Output(task, standing(task))


@group.command()
@click.argument("id")
@arguments.names("--after", metavar="ID", help="A task that must be done first.")
@existing
async def link(ws: Workspace, id: str, after: tuple[str, ...]) -> Output:
    """Make a task wait for others."""
    if not after:
        raise click.UsageError("Missing option '--after'.")
    await ws.board.link(id, after=after)
    return await _as_it_stands(ws, id)


@group.command()
@click.argument("id")
@existing
async def retry(ws: Workspace, id: str) -> Output:
    """Give a failed or cancelled task a fresh set of attempts."""
    await ws.board.retry(id)
    return await _as_it_stands(ws, id)


@group.command()
@click.argument("id")
@existing
async def cancel(ws: Workspace, id: str) -> Output:
    """Cancel a task and its unfinished children."""
    task, outcome = await interventions.cancel(ws, id)
    return Output(task, f"Task {id} {outcome}.")


@group.command("import")
@click.argument("file", type=click.File("rb"))
@click.option("--encoding", metavar="NAME", help="For a file that is not Unicode, such as cp1252.")
@click.option("--dry-run", is_flag=True, help="Check the file, and add nothing.")
@standalone
async def import_tasks(file: IO[bytes], encoding: str | None, dry_run: bool) -> Output:
    """Add the tasks in a CSV, JSON Lines or beads file: all or none.

    The columns are title, id, after, and the other options of `task add`. FILE may be - for standard input.
    """
    from coagent.cli.importing import Plan, read_rows

    with terminal.progress("Reading"):
        plan = Plan(read_rows(file, encoding))
    with terminal.progress("Importing"):
        is_new = dry_run and settings.is_missing_file()
        async with connect("memory://dry-run") if is_new else settings.connect() as ws:
            report = await plan.carry_out(ws.board, dry_run)
    for warning in report.warnings():
        terminal.warn(warning)
    known = f"; {report.existing:,} already there" if report.existing else ""
    return Output(report, f"{'Would add' if dry_run else 'Added'} {count(report.added, 'task')}{known}.")
