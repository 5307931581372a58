"""`coagent task`: claims. They are detached, so one process can take a claim and another end it."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import click

from coagent import Claim, InvalidValue, Workspace
from coagent.cli import arguments
from coagent.cli.commands import Action, existing
from coagent.cli.tasks import group, standing, task_lines
from coagent.cli.terminal import Output, details, heading, literal, relative
from coagent.paths import lease_name


class NothingReady(click.ClickException):
    exit_code = 3


async def _why_none(ws: Workspace, id: str | None, skills: tuple[str, ...]) -> str:
    tasks = [await ws.board.get(id, fresh=False)] if id else await ws.board.list("ready", fresh=False)
    lacking = ", ".join(sorted({need for task in tasks for need in task.needs} - set(skills)))
    if id:
        return standing(tasks[0]) + (f" It needs --skill for: {lacking}." if lacking else "")
    if lacking:
        return f"The ready tasks need --skill for: {lacking}."
    counts = await ws.board.counts(fresh=False)
    return f"No task is ready ({counts['blocked']:,} blocked, {counts['claimed']:,} claimed)."


@group.command()
@click.argument("id", required=False)
@arguments.names("--skill", "--skills", "skills", metavar="SKILL", help="A skill that you have.")
@arguments.duration("--ttl", default="30m", help="The claim lapses after this, unless it is renewed.")
@arguments.duration("--wait", default="0", help="How long to wait for a task.")
@arguments.names("--reserve", "paths", metavar="PATH", help="A file or folder to hold with the claim.")
@existing
async def claim(
    ws: Workspace, id: str | None, skills: tuple[str, ...], ttl: float, wait: float, paths: tuple[str, ...]
) -> Output:
    """Claim the best ready task, or the one named. Exits with 3 if there is none."""
    names = [lease_name(path) for path in paths]
    claim = await ws.board.claim(id, skills=skills, ttl=ttl, wait=wait, detached=True)
    if claim is None:
        raise NothingReady(await _why_none(ws, id, skills))
    try:
        if names:
            await claim.reserve(*names, wait=0)
    except BaseException:
        await claim.release()  # nobody would learn its token
        raise

    def lines() -> Iterator[str]:
        yield from task_lines(claim.task)
        if claim.inputs:
            yield from heading("Inputs")
            yield from details({id: literal(result) or "null" for id, result in claim.inputs.items()})
        yield ""
        yield from details({"Reserved": names, "Token": claim.token})
        yield f"When it is done: coagent task complete --token {claim.token}"

    return Output(
        {"token": claim.token, "task": claim.task, "inputs": claim.inputs, "reserved": names}, lines
    )


def resuming(action: Action) -> Callable[..., None]:
    """Give it the claim that --token names. If it gives no output, the task's standing is printed."""

    @wraps(action)
    async def resumed(ws: Workspace, token: int, id: str | None = None, **options: Any) -> Output:
        claim = await ws.board.resume(token)
        if id not in (None, claim.task.id):
            raise InvalidValue(f"Token {token} is for task {claim.task.id!r}, not {id!r}.")
        output = await action(claim, **options)
        task = await ws.board.get(claim.task.id, fresh=False)
        expires = f" The claim expires {relative(task.expires)}." if task.expires else ""
        return output or Output(task, standing(task) + expires)

    return click.option("--token", type=int, required=True, help="From `task claim`.")(existing(resumed))


checked_id = click.argument("id", required=False)


@group.command()
@checked_id
@arguments.duration("--ttl", help="Default: as before.")
@resuming
async def renew(claim: Claim, ttl: float | None) -> None:
    """Keep a claim for another ttl."""
    await claim.renew(ttl)


@group.command()
@checked_id
@click.option("--result", metavar="VALUE", help="JSON or text, for the tasks that come after it.")
@arguments.as_text
@resuming
async def complete(claim: Claim, result: str | None, as_text: bool) -> None:
    """End a claim: the task is done."""
    await claim.complete(None if result is None else arguments.value(result, as_text))


@group.command()
@checked_id
@click.option("--error", default="failed", help="What went wrong, for the next worker.")
@click.option("--retry/--no-retry", default=True, help="Whether to use the attempts that it has left.")
@resuming
async def fail(claim: Claim, error: str, retry: bool) -> None:
    """End a claim: the attempt failed."""
    await claim.fail(error, retry=retry)


@group.command()
@checked_id
@resuming
async def release(claim: Claim) -> None:
    """Give a task back, at no cost of an attempt."""
    await claim.release()


@group.command()
@click.argument("paths", nargs=-1, required=True)
@arguments.duration("--wait", default="0", help="How long to wait for whoever holds them.")
@resuming
async def reserve(claim: Claim, paths: tuple[str, ...], wait: float) -> Output:
    """Hold files or folders until a claim ends: all or none."""
    names = [lease_name(path) for path in paths]
    await claim.reserve(*names, wait=wait)
    return Output({"reserved": names}, f"Reserved {', '.join(names)}.")
