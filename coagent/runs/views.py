"""Runs, steps and questions as those who inspect them see them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from msgspec.structs import replace

from coagent import values
from coagent.machine.bulk import Held
from coagent.machine.runs import open_waits, owner_of
from coagent.machine.state import FINISHED, RunRow, State, WaitRow, WaitStatus
from coagent.replica.clock import as_datetime
from coagent.replica.replica import Replica
from coagent.runs.journal import Journal, Step, StepKind

RunStatus = Literal["running", "waiting", "interrupted", "stuck", "failed", "cancelled", "done"]
StepStatus = Literal[
    "done", "running", "waiting", "unknown", "failed", "expired", "abandoned", "undone", "undo_failed"
]


@dataclass(frozen=True, slots=True)
class StepInfo:
    name: str
    kind: StepKind
    status: StepStatus
    result: Any
    errors: list[str]  # of earlier tries, and last that of a failed undo
    author: str | None
    time: datetime


@dataclass(frozen=True, slots=True)
class RunInfo:
    id: str
    status: RunStatus
    error: str | None  # why it is stuck, failed or cancelled
    owner: str | None
    author: str
    time: datetime
    forked_from: str | None
    steps: list[StepInfo] | None  # None in a list of runs


@dataclass(frozen=True, slots=True)
class Question:
    run: str
    name: str
    prompt: Any
    status: WaitStatus
    time: datetime
    expires: datetime | None
    answer: Any
    answered_by: str | None
    answered_at: datetime | None
    rejected: str | None  # why an earlier answer was put aside
    yes_or_no: bool  # only `True` or `False` answers it


def is_over(state: State, id: str) -> bool:
    """Whether nothing will read an answer now."""
    run, task = state.runs[id], state.board.tasks.get(id)
    if run.of_task and task:
        return task.status in FINISHED or task.cancelling is not None
    return run.end == "done"


def status_of(state: State, id: str) -> RunStatus:
    run, task = state.runs[id], state.board.tasks.get(id)
    if run.of_task and task and task.status in FINISHED and run.end != "stuck":
        return "done" if task.status == "done" else "cancelled" if task.status == "cancelled" else "failed"
    is_owned = owner_of(state, id) is not None
    if run.end and not is_owned:
        return run.end
    if open_waits(run) or (run.of_task and task and task.status != "claimed" and not is_owned):
        return "waiting"
    return "running" if is_owned else "interrupted"


def run_info(state: State, id: str, steps: list[StepInfo] | None = None) -> RunInfo:
    run, owner = state.runs[id], owner_of(state, id)
    status, holder = status_of(state, id), owner.agent if owner else None
    return RunInfo(id, status, run.error, holder, run.author, as_datetime(run.time), run.forked_from, steps)


def in_order(run: RunRow, journal: Journal) -> list[str]:
    """The names of steps and waits, as each first appeared."""
    waits = [(wait.at, 0, name) for name, wait in (run.waits or {}).items() if wait.at <= journal.length]
    steps = [(step.entries[0], 1, name) for name, step in journal.steps.items()]
    return list(dict.fromkeys(name for *_, name in sorted([*waits, *steps], key=lambda item: item[:2])))


def step_info(name: str, step: Step, is_owned: bool) -> StepInfo:
    status: StepStatus = "failed"
    if step.undone or step.undo_error:
        status = "undone" if step.undone else "undo_failed"
    elif step.outcome == "began":
        status = "running" if is_owned else "unknown"
    elif step.outcome == "done":
        status = "done"
    result = values.decode(step.result) if step.outcome == "done" else None
    errors = [*step.errors, *([step.undo_error] if step.undo_error else [])]
    return StepInfo(name, step.kind, status, result, errors, step.author, as_datetime(step.time))


def wait_info(name: str, wait: WaitRow, question: Question | None, is_over: bool) -> StepInfo:
    status: StepStatus = (
        "waiting" if wait.status == "open" else "expired" if wait.status == "expired" else "done"
    )
    status = "abandoned" if is_over and status == "waiting" else status
    kind: StepKind = "question" if question else "sleep"
    answer = question.answer if question else None
    return StepInfo(name, kind, status, answer, [], wait.answered_by, as_datetime(wait.ended or wait.time))


async def read_questions(replica: Replica, wanted: list[tuple[str, str]]) -> list[Question]:
    """By run and name. Those that have been deleted meanwhile are left out."""

    def select(state: State) -> tuple[list[tuple[str, str, WaitRow]], list[Held]]:
        rows = [(id, name, (state.runs[id].waits or {}).get(name)) for id, name in wanted if id in state.runs]
        waits = [(id, name, replace(wait)) for id, name, wait in rows if wait and wait.prompt is not None]
        nothing = values.encode(None)
        return waits, [held or nothing for *_, wait in waits for held in (wait.prompt, wait.answer)]

    waits, found = await replica.reads.read(select)
    return [
        Question(
            id,
            name,
            values.decode(prompt),
            wait.status,
            as_datetime(wait.time),
            None if wait.due is None else replica.clock.moment(wait.due),
            values.decode(answer),
            wait.answered_by,
            as_datetime(wait.ended) if wait.answered_by and wait.ended else None,
            wait.rejected,
            wait.yes_or_no,
        )
        for (id, name, wait), prompt, answer in zip(waits, found[::2], found[1::2], strict=True)
    ]
