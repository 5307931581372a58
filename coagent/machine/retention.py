"""Deleting and pruning. Neither takes away anything that an unfinished or retryable task still needs."""

from collections.abc import Iterator
from typing import Literal

from coagent.machine import artifacts, documents
from coagent.machine.command import Change, Command, Fold
from coagent.machine.state import FINISHED, Board, Outcome, Refusal, TaskRow

Deletable = Literal["task", "case", "artifact"]


def _needed_by(board: Board, task: TaskRow) -> Iterator[str]:
    """The tasks that may yet run and read this one."""
    for id in (*(task.dependants or ()), *(task.readers or ()), *([task.parent] if task.parent else ())):
        if (other := board.tasks.get(id)) and other.status != "done":
            yield id


def _remove_task(fold: Fold, task: TaskRow) -> None:
    state, board = fold.state, fold.state.board
    del board.tasks[task.id], board.by_status[task.status][task.id]
    for id in task.after:
        if (dependency := board.tasks.get(id)) and dependency.dependants:
            dependency.dependants.pop(task.id, None)
    if task.parent and (parent := board.tasks.get(task.parent)) and parent.children:
        parent.children.pop(task.id, None)
    for id in task.children or ():
        board.tasks[id].parent = None
    state.bulk.drop(task.payload)
    state.bulk.drop(task.result)
    if (card := documents.document_name("card", task.id)) in state.documents:
        documents.remove(fold, card)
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
        task = state.board.tasks.get(self.name)
        if task is None:
            return missing
        if task.status not in FINISHED:
            return Refusal("state", self.name, f"Task {self.name!r} is {task.status}. Cancel it first.")
        if other := next(_needed_by(state.board, task), None):
            detail = f"Task {other!r} still needs {self.name!r}. Finish or delete that one first."
            return Refusal("state", self.name, detail)
        return None

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        if self.kind == "case":
            documents.remove(fold, documents.document_name("case", self.name))
        elif self.kind == "artifact":
            artifacts.remove(fold, self.name)
        else:
            _remove_task(fold, fold.state.board.tasks[self.name])
        return None


class Prune(Command):
    """Deletes tasks that finished, and artifact versions that were superseded, long enough ago."""

    older_than: float

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        board, cutoff = fold.state.board, fold.state.now - self.older_than
        old = {id: t for id, t in board.tasks.items() if t.finished is not None and t.finished <= cutoff}
        needs: dict[str, list[str]] = {}
        for id, task in old.items():
            for other in _needed_by(board, task):
                needs.setdefault(other, []).append(id)
        kept = [id for id in needs if id not in old]
        for id in kept:
            kept += [needed for needed in needs.get(id, ()) if old.pop(needed, None)]
        for task in old.values():
            _remove_task(fold, task)
        return len(old) + artifacts.prune(fold.state, cutoff)
