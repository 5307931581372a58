"""Adding, linking, retrying and cancelling tasks. No command may make tasks wait for each other in a ring."""

from typing import Literal

from msgspec import Struct

from coagent.machine import claims, tasks
from coagent.machine.bulk import Value
from coagent.machine.command import Change, Command, Fold, check_room
from coagent.machine.state import FINISHED, Outcome, Refusal, TaskRow


class TaskSpec(Struct, array_like=True, omit_defaults=True, gc=False):
    id: str
    title: str
    payload: Value
    after: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()  # sorted
    priority: int = 0
    max_attempts: int = 3
    backoff: float = 0.5
    timeout: float | None = None
    delay: float | None = None
    parent: str | None = None
    serial: str | None = None
    trace: str | None = None
    status: Literal["done", "cancelled"] | None = None  # for a task that is imported as finished

    def refers_to(self) -> tuple[str, ...]:
        return self.after if self.parent is None else (*self.after, self.parent)

    def row(self, payload: bytes | int, order: int, author: str, time: float) -> TaskRow:
        return TaskRow(
            self.id, self.title, payload, order, author, time, after=self.after, needs=self.needs,
            priority=self.priority, max_attempts=self.max_attempts, backoff=self.backoff,
            timeout=self.timeout, parent=self.parent, serial=self.serial, trace=self.trace,
        )  # fmt: skip


def _add(fold: Fold, spec: TaskSpec, author: str) -> TaskRow:
    board = fold.state.board
    task = spec.row(fold.state.bulk.keep_near(spec.payload), fold.next_number(), author, fold.time)
    board.tasks[task.id] = task
    for id in spec.after:
        _depend(task, board.tasks[id])
    if spec.delay:
        task.not_before = fold.set_timer(spec.delay, "delay", task.id)
    if spec.serial is not None:
        tasks.join_line(fold, task, spec.serial)
    if tasks.is_free(board, task):
        task.status = "ready"
        tasks.enqueue(board, task)
    board.by_status[task.status][task.id] = None
    fold.changes.append(Change("task", task.id, "added"))
    if spec.status:
        tasks.finish(fold, task, spec.status)
    return task


def _attach(fold: Fold, added: list[TaskRow]) -> None:
    """After all of them are added, since a parent may depend on its children."""
    known = fold.state.board.tasks
    family = [(known[task.parent], task) for task in added if task.parent is not None]
    for parent, child in family:
        parent.children = tasks.with_name(parent.children, child.id)
    for parent, child in family:
        if child.status not in FINISHED and (parent.status == "cancelled" or parent.cancelling is not None):
            cancel(fold, child, f"its parent {parent.id!r} was cancelled")


def _check_ancestry(parents: dict[str, str]) -> Refusal | None:
    rooted: set[str] = set()
    for id in parents:
        line: dict[str, None] = {}
        while id in parents and id not in rooted:
            if id in line:
                return Refusal("state", id, f"Task {id!r} would be its own ancestor. Change its parent.")
            line[id], id = None, parents[id]
        rooted.update(line)
    return None


def _depend(task: TaskRow, dependency: TaskRow) -> None:
    dependency.dependants = tasks.with_name(dependency.dependants, task.id)
    task.unmet += dependency.status != "done"


class AddTasks(Command):
    """Each spec depends only on tasks that exist or come before it. A known id is left as it is."""

    specs: list[TaskSpec]

    def check(self, fold: Fold, fence: tuple[int, ...]) -> Refusal | None:
        known, new, parents = fold.state.board.tasks, set(), {}
        for spec in self.specs:
            if spec.id not in known and spec.id not in new:
                for id in spec.after:
                    if id not in known and id not in new:
                        return Refusal("missing", id, "task")
                if spec.parent is not None:
                    parents[spec.id] = spec.parent
                new.add(spec.id)
        for id in parents.values():
            if id not in known and id not in new:
                return Refusal("missing", id, "task")
        return _check_ancestry(parents) or (check_room("task", len(known) + len(new)) if new else None)

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        known = fold.state.board.tasks
        _attach(fold, [_add(fold, spec, fold.agent) for spec in self.specs if spec.id not in known])
        return None


class MergeTask(Command):
    """Adds a task and is never refused. It names its author, since another process may send it."""

    spec: TaskSpec
    author: str
    nonce: int = 0  # its writer's. With the serial, it tells a repeat even after the task has been pruned
    serial: int = 0

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        known, spec = fold.state.board.tasks, self.spec
        if origin := fold.state.writers.get(fold.state.nonces.get(self.nonce, 0)):
            if self.serial <= origin.merged_tasks:
                return None
            origin.merged_tasks = self.serial
        if spec.id not in known:
            deleted = [id for id in spec.after if id not in known]
            spec.after = tuple(id for id in spec.after if id in known)
            spec.parent = spec.parent if spec.parent in known else None
            task = _add(fold, spec, self.author)
            _attach(fold, [task])
            if deleted:
                cancel(fold, task, f"its dependency {deleted[0]!r} was deleted")
        return None


def _check_status(fold: Fold, id: str, allowed: tuple[str, ...], verb: str) -> Refusal | None:
    task = fold.state.board.tasks.get(id)
    if task is None:
        return Refusal("missing", id, "task")
    if task.status not in allowed:
        detail = f"Task {id!r} is {task.status}. Only a task that is {' or '.join(allowed)} can be {verb}."
        return Refusal("state", id, detail)
    return None


class Link(Command):
    id: str
    after: tuple[str, ...]

    def _new(self, fold: Fold) -> list[str]:
        known = fold.state.board.tasks
        return [id for id in self.after if self.id not in (known[id].dependants or ())]

    def check(self, fold: Fold, fence: tuple[int, ...]) -> Refusal | None:
        board = fold.state.board
        for id in (self.id, *self.after):
            if id not in board.tasks:
                return Refusal("missing", id, "task")
        if not self._new(fold):
            return None
        if path := tasks.path_between(board, self.after, self.id):
            return Refusal("cycle", path=(self.id, *path))
        return _check_status(fold, self.id, ("blocked", "ready"), "given a dependency")

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        known = fold.state.board.tasks
        task = known[self.id]
        if new := self._new(fold):
            task.after += tuple(new)
            for id in new:
                _depend(task, known[id])
            fold.changes.append(Change("task", task.id, "linked"))
            tasks.settle(fold, task)
        return None


class Retry(Command):
    id: str

    def check(self, fold: Fold, fence: tuple[int, ...]) -> Refusal | None:
        if refusal := _check_status(fold, self.id, ("failed", "cancelled"), "retried"):
            return refusal
        board = fold.state.board
        task = board.tasks[self.id]
        if task.serial not in board.lines:
            return None
        # It goes back to its old place in the line: behind one task, and ahead of another.
        ids, place = board.lines[task.serial].ids, tasks.place_in_line(board, task)
        ahead, behind = ids[:place][-1:], ids[place : place + 1]
        for goal in (self.id, *behind):
            if path := tasks.path_between(board, [*tasks.waits_for(board, task), *ahead], goal):
                return Refusal("cycle", path=(self.id, *path))
        return None

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        task = fold.state.board.tasks[self.id]
        task.failures, task.error, task.finished = 0, None, None
        if task.serial is not None:
            tasks.join_line(fold, task, task.serial)
        tasks.reopen(fold, task)
        return None


class Cancel(Command):
    id: str

    def check(self, fold: Fold, fence: tuple[int, ...]) -> Refusal | None:
        return None if self.id in fold.state.board.tasks else Refusal("missing", self.id, "task")

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        cancel(fold, fold.state.board.tasks[self.id], f"{fold.agent} cancelled {self.id!r}")
        return None


def cancel(fold: Fold, root: TaskRow, why: str) -> None:
    """Reaches all descendants. A finished one stays as it is, unless it failed and owes an undo."""
    family = [root]
    for task in family:
        family += [fold.state.board.tasks[id] for id in task.children or ()]
        run = fold.state.runs.get(task.id)
        owes_undo = task.status == "failed" and run is not None and run.of_task and run.owes_undo
        if (task.status in FINISHED and not owes_undo) or task.cancelling is not None:
            continue
        if task.status == "claimed":
            claims.end_attempt(fold, fold.state.leases.rows[task.token], "cancelled", why)
        if run and run.of_task and run.has_effects:
            _turn_back(fold, task, why)
        else:
            task.error = why
            tasks.finish(fold, task, "cancelled")


def _turn_back(fold: Fold, task: TaskRow, why: str) -> None:
    """Only its handler can undo its effects, so it runs once more and then ends as cancelled."""
    task.cancelling, task.error, task.failures, task.parked, task.not_before = why, None, 0, (), None
    tasks.stop_awaiting(fold.state.board, task)
    fold.changes.append(Change("task", task.id, "cancelling"))
    if task.status == "failed":
        task.finished = None
        if task.serial is not None:
            tasks.join_line(fold, task, task.serial)
    if task.status in ("claimed", "failed"):
        tasks.reopen(fold, task)
    else:
        tasks.settle(fold, task)
