"""`coagent run`: durable runs, and the questions that they ask people."""

import shlex
from collections.abc import Iterable, Iterator
from typing import get_args

import click

from coagent import Question, RunInfo, Workspace, interventions
from coagent.cli import arguments
from coagent.cli.commands import existing, main
from coagent.cli.terminal import Output, details, heading, literal, table
from coagent.plain import dumps
from coagent.runs.views import RunStatus


@main.group("run")
def group() -> None:
    """Inspect durable runs, and answer their questions."""


def run_table(runs: Iterable[RunInfo]) -> Iterator[str]:
    rows = ((run.id, run.status, run.owner, run.time, run.error) for run in runs)
    return table(("id", "status", "owner", "started", "detail"), rows, "No runs.")


def question_lines(questions: Iterable[Question]) -> Iterator[str]:
    """In full, since a person decides on them."""
    for index, question in enumerate(questions):
        if index:
            yield ""
        prompt = question.prompt if isinstance(question.prompt, str) else dumps(question.prompt)
        entries = {"Run": question.run, "Name": question.name, "Question": prompt}
        entries["Takes"] = "true or false" if question.yes_or_no else ""
        entries["Put aside"] = question.rejected or ""
        times = {"Asked": question.time, "Expires": question.expires}
        yield from details(entries | times | {"To answer": _answering(question)})


def _answering(question: Question) -> str:
    """A line to paste into a shell, with names that an agent chose."""
    names = [question.run, question.name]
    end_of_options = ["--"] if any(name.startswith("-") for name in names) else []
    return shlex.join(["coagent", "run", "answer", *end_of_options, *names, "ANSWER"])


def _shown(run: RunInfo) -> Output:
    def lines() -> Iterator[str]:
        entries = {"Run": run.id, "Status": run.status, "Error": run.error, "Owner": run.owner}
        yield from details(entries | {"Started": run.time, "Forked from": run.forked_from})
        steps = run.steps or []
        yield from heading("Steps")
        rows = ((s.name, s.kind, s.status, s.time, literal(s.result), s.errors[-1:]) for s in steps)
        yield from table(("name", "kind", "status", "time", "result", "detail"), rows, "None yet.")
        if any(step.status == "unknown" for step in steps):
            yield "\nFind out whether the unknown effect happened, and tell `coagent run resolve`."
        if run.status == "failed" and any((s.kind, s.status) == ("effect", "failed") for s in steps):
            yield "\nA failed effect fails on every pass, until `coagent run resolve` settles it."

    return Output(run, lines)


@group.command("list")
@click.option("--status", type=click.Choice(get_args(RunStatus)))
@arguments.limit
@click.option("--offset", type=click.IntRange(0), default=0, help="How many to skip.")
@existing
async def list_runs(ws: Workspace, status: RunStatus | None, limit: int | None, offset: int) -> Output:
    """List runs, oldest first."""
    found = await ws.runs.list(status, limit=limit and limit + 1, offset=offset)
    runs = found[:limit]
    more = ["\nThere are more. Use --status, --offset or --limit 0."] if len(found) > len(runs) else []
    return Output({"runs": runs, "more": bool(more)}, lambda: [*run_table(runs), *more])


@group.command()
@click.argument("id")
@existing
async def show(ws: Workspace, id: str) -> Output:
    """Show a run and its steps."""
    return _shown(await ws.runs.get(id))


@group.command()
@existing
async def questions(ws: Workspace) -> Output:
    """List the questions that wait for an answer."""
    found = await ws.runs.questions()
    return Output(found, (lambda: question_lines(found)) if found else "No question waits for an answer.")


@group.command()
@click.argument("id")
@click.argument("name")
@click.argument("answer")
@arguments.as_text
@existing
async def answer(ws: Workspace, id: str, name: str, answer: str, as_text: bool) -> Output:
    """Answer a question, with true, false, other JSON or text. The first answer wins."""
    value = arguments.value(answer, as_text)
    if not as_text and value == answer and interventions.is_worded_no(value):
        raise click.UsageError(f"A program may take the text {answer!r} for a yes. Give false, or --text.")
    question = await interventions.answer(ws, id, name, value)
    return Output(question, f"Answered {name} of run {id} with {dumps(value)}.")


@group.command()
@click.argument("id")
@click.argument("name")
@click.option("--result", metavar="VALUE", help="It happened, and gave this (null for nothing).")
@arguments.as_text
@click.option("--retry", is_flag=True, help="It did not happen, and may be tried again.")
@existing
async def resolve(
    ws: Workspace, id: str, name: str, result: str | None, as_text: bool, retry: bool
) -> Output:
    """Settle an effect that failed, or whose outcome is unknown."""
    if retry == (result is not None):
        raise click.UsageError("Give either --result, if the effect happened, or --retry, if it did not.")
    value = None if result is None else arguments.value(result, as_text)
    await ws.runs.resolve(id, name, result=value, retry=retry)
    return _shown(await ws.runs.get(id, fresh=False))


@group.command()
@click.argument("id")
@click.argument("new_id")
@click.option("--before", metavar="STEP", required=True, help="The first step to do again.")
@existing
async def fork(ws: Workspace, id: str, new_id: str, before: str) -> Output:
    """Make a new run that goes again from a checkpoint."""
    return _shown(await ws.runs.fork(id, new_id, before=before))
