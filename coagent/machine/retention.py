"""Deleting and pruning. Neither takes away anything that an unfinished or retryable task still needs."""

from collections.abc import Iterator
from typing import Literal

from coagent.machine import artifacts, documents, runs, threads
from coagent.machine.command import Change, Command, Fold
from coagent.machine.state import FINISHED, Board, Outcome, Refusal, RunRow, State, TaskRow

Deletable = Literal["task", "case", "artifact", "thread", "run"]


def _needed_by(board: Board, task: TaskRow) -> Iterator[str]:
    """The tasks that may yet run and read this one."""
    for id in (*(task.dependants or ()), *(task.readers or ()), *([task.parent] if task.parent else ())):
        if (other := board.tasks.get(id)) and other.status != "done":
            yield id
    # A failed child that kept its failed parent, as that keeps the child, would make both undeletable.
    settled = ("done",) if task.status == "done" else FINISHED
    yield from (id for id in task.children or () if board.tasks[id].status not in settled)


def _awaits_a_person(run: RunRow | None, task: TaskRow) -> bool:
    """Whether an effect of the task is yet to be settled or undone."""
    return bool(run and run.of_task and (run.end == "stuck" or (run.owes_undo and task.status == "failed")))


def _remove_tasks(fold: Fold, gone: dict[str, TaskRow]) -> None:
    tasks = fold.state.board.tasks
    for id in {id: None for task in gone.values() for id in task.dependants or () if id not in gone}:
        tasks[id].after = tuple(other for other in tasks[id].after if other not in gone)
    for task in gone.values():
        _remove_task(fold, task)


def _remove_task(fold: Fold, task: TaskRow) -> None:
    state, board = fold.state, fold.state.board
    del board.tasks[task.id], board.by_status[task.status][task.id]
    for id in task.after:
        if (dependency := board.tasks.get(id)) and dependency.dependants:
            dependency.dependants.pop(task.id, None)
    for id in task.read or ():
        if (other := board.tasks.get(id)) and other.readers:
            other.readers.pop(task.id, None)
    for id in task.readers or ():
        if (other := board.tasks.get(id)) and other.read:
            other.read.pop(task.id, None)
    if task.parent and (parent := board.tasks.get(task.parent)) and parent.children:
        parent.children.pop(task.id, None)
    for id in task.children or ():
        board.tasks[id].parent = None
    state.bulk.drop(task.payload)
    state.bulk.drop(task.result)
    if (card := documents.document_name("card", task.id)) in state.documents:
        documents.remove(fold, card)
    else:
        fold.updates.append((card, None))  # it may be open all the same
    if (run := state.runs.get(task.id)) and run.of_task:
        run.of_task = False
        if not runs.is_leased(state, task.id):
            runs.remove(fold, task.id)
    fold.changes.append(Change("task", task.id, "deleted"))


class Delete(Command):
    kind: Deletable
    name: str

    def check(self, fold: Fold, fence: tuple[int, ...]) -> Refusal | None:
        state, missing = fold.state, Refusal("missing", self.name, self.kind)
        if self.kind == "case":
            return None if documents.document_name("case", self.name) in state.documents else missing
        if self.kind == "artifact":
            return None if self.name in state.artifacts else missing
        if self.kind == "thread":
            return None if self.name in state.threads else missing
        task = state.board.tasks.get(self.name)
        if self.kind == "run":
            if self.name not in state.runs:
                return missing
            is_needed = state.runs[self.name].of_task and task and task.status not in FINISHED
            in_use = Refusal(
                "state", self.name, f"Run {self.name!r} is in use. Let it end, or cancel its task."
            )
            return in_use if is_needed or runs.is_leased(state, self.name) else None
        if task is None:
            return missing
        if task.status not in FINISHED:
            return Refusal("state", self.name, f"Task {self.name!r} is {task.status}. Cancel it first.")
        if _awaits_a_person(state.runs.get(self.name), task):
            detail = f"Task {self.name!r} has an effect to settle or undo. Do that, or delete its run first."
            return Refusal("state", self.name, detail)
        if other := next(_needed_by(state.board, task), None):
            detail = f"Task {other!r} still needs {self.name!r}. Finish or delete that one first."
            return Refusal("state", self.name, detail)
        return None

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        if self.kind == "case":
            documents.remove(fold, documents.document_name("case", self.name))
        elif self.kind == "artifact":
            artifacts.remove(fold, self.name)
        elif self.kind == "thread":
            threads.remove(fold, self.name)
        elif self.kind == "run":
            runs.remove(fold, self.name)
        else:
            _remove_tasks(fold, {self.name: fold.state.board.tasks[self.name]})
        return None


class Prune(Command):
    """Deletes the tasks, runs and artifact versions whose use ended long enough ago."""

    older_than: float

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        board, cutoff = fold.state.board, fold.state.now - self.older_than
        old = {id: t for id, t in board.tasks.items() if t.finished is not None and t.finished <= cutoff}
        old = {id: task for id, task in old.items() if not _awaits_a_person(fold.state.runs.get(id), task)}
        needs: dict[str, list[str]] = {}
        for id, task in old.items():
            for other in _needed_by(board, task):
                needs.setdefault(other, []).append(id)
        kept = [id for id in needs if id not in old]
        for id in kept:
            kept += [needed for needed in needs.get(id, ()) if old.pop(needed, None)]
        _remove_tasks(fold, old)
        return len(old) + _prune_runs(fold, cutoff) + artifacts.prune(fold.state, cutoff)


def _prune_runs(fold: Fold, cutoff: float) -> int:
    """A task's run goes with the task. One that did not get to its end may yet be resumed, and stays."""
    state = fold.state
    old = [
        id
        for id, run in state.runs.items()
        if run.end == "done" and run.finished is not None and run.finished <= cutoff
        if not run.of_task and not runs.is_leased(state, id) and not _may_be_entered_again(state, run)
    ]
    for id in old:
        runs.remove(fold, id)
    return len(old)


def _may_be_entered_again(state: State, run: RunRow) -> bool:
    tasks, others = state.board.tasks, state.runs
    return any(
        (id in tasks and tasks[id].status != "done") or (id in others and others[id].end != "done")
        for id in run.within or ()
    )
