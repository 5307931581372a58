"""A task's status.

    blocked <-> ready -> claimed -> done | failed | cancelled

An unclaimed, unfinished task is ready when its dependencies are done, its delay is over, it awaits no
other task, answer or sleep, and it is first in its `serial` line with none of that line running.
`done` is final.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from heapq import heappop, heappush
from itertools import combinations

from coagent.machine.bulk import TINY
from coagent.machine.command import Change, Fold
from coagent.machine.state import FINISHED, Board, Line, Names, Status, TaskRow


def is_free(board: Board, task: TaskRow) -> bool:
    unmet = task.unmet and task.cancelling is None
    if unmet or task.awaits or task.parked or task.not_before is not None:
        return False
    if task.serial is None:
        return True
    line = board.lines[task.serial]
    return line.running is None and line.ids[0] == task.id


def enqueue(board: Board, task: TaskRow) -> None:
    heappush(board.ready.setdefault(task.needs, []), (-task.priority, task.order, task.id))


def is_queued(board: Board, item: tuple[int, int, str]) -> bool:
    task = board.tasks.get(item[2])
    return task is not None and task.status == "ready" and task.order == item[1]


def set_status(fold: Fold, task: TaskRow, status: Status) -> None:
    board, old = fold.state.board, task.status
    del board.by_status[old][task.id]
    board.by_status[status][task.id] = None
    task.status = status
    fold.changes.append(Change("task", task.id, status))
    if status == "ready":
        enqueue(board, task)
    elif old == "ready":
        heap = board.ready[task.needs]
        if heap[0][1] == task.order:
            heappop(heap)
        while heap and not is_queued(board, heap[0]):
            heappop(heap)
        if not heap:
            del board.ready[task.needs]


def settle(fold: Fold, task: TaskRow) -> None:
    """Make a waiting task's status follow what it waits for."""
    if task.status in ("blocked", "ready"):
        status: Status = "ready" if is_free(fold.state.board, task) else "blocked"
        if status != task.status:
            set_status(fold, task, status)


def reopen(fold: Fold, task: TaskRow) -> None:
    set_status(fold, task, "ready" if is_free(fold.state.board, task) else "blocked")


def ready_for(board: Board, skills: tuple[str, ...]) -> Iterator[list[tuple[int, int, str]]]:
    """The heaps of the tasks that these skills suffice for. Skills and needs are sorted."""
    if len(board.ready) <= 2 ** min(len(skills), 32):
        return (heap for needs, heap in board.ready.items() if not needs or can_do(skills, needs))
    subsets = (needs for size in range(len(skills) + 1) for needs in combinations(skills, size))
    return filter(None, map(board.ready.get, subsets))


def best_ready(board: Board, skills: tuple[str, ...]) -> TaskRow | None:
    best = None
    if len(board.ready) == 1 and () in board.ready:  # the usual case, on every claim in every replica
        return board.tasks[board.ready[()][0][2]]
    for heap in ready_for(board, skills):
        if best is None or heap[0] < best:
            best = heap[0]
    return None if best is None else board.tasks[best[2]]


def can_do(skills: tuple[str, ...], needs: tuple[str, ...]) -> bool:
    return all(need in skills for need in needs)


def end_delay(fold: Fold, id: str) -> None:
    task = fold.state.board.tasks.get(id)
    if task and task.not_before is not None and task.not_before <= fold.state.now:
        task.not_before = None
        settle(fold, task)


def with_name(names: Names | None, name: str) -> Names:
    names = names or {}
    names[name] = None
    return names


def finish(fold: Fold, task: TaskRow, status: Status) -> None:
    state, tasks = fold.state, fold.state.board.tasks
    if task.cancelling is not None:
        status, task.error, task.cancelling = "cancelled", task.error or task.cancelling, None
        if (run := state.runs.get(task.id)) and run.owes_undo and run.end != "stuck":
            run.end, run.error = (
                "stuck",
                "Its task was cancelled, and its effects were not undone. Retry the task.",
            )
    set_status(fold, task, status)
    task.finished, task.not_before, task.parked = state.now, None, ()
    if status == "done" and isinstance(task.payload, bytes) and len(task.payload) > TINY:
        task.payload = state.bulk.keep(task.payload)
    if task.awaits:
        stop_awaiting(state.board, task)
    if task.serial is not None:
        _leave_line(fold, task, task.serial)
    if task.dependants and status == "done":
        for dependant in map(tasks.__getitem__, task.dependants):
            dependant.unmet -= 1
            settle(fold, dependant)
    if task.waiters:
        waiters, task.waiters = task.waiters, None
        for waiter in map(tasks.__getitem__, waiters):
            assert waiter.awaits
            del waiter.awaits[task.id]
            if not waiter.awaits or (status != "done" and not waiter.awaits_settled):
                stop_awaiting(state.board, waiter)
                settle(fold, waiter)


def stop_awaiting(board: Board, task: TaskRow) -> None:
    for id in task.awaits or ():
        if waiters := board.tasks[id].waiters:
            del waiters[task.id]
    task.awaits, task.awaits_settled = None, False


def join_line(fold: Fold, task: TaskRow, serial: str) -> None:
    board = fold.state.board
    line = board.lines.setdefault(serial, Line())
    insort(line.ids, task.id, key=lambda id: board.tasks[id].order)
    if len(line.ids) > 1 and line.ids[0] == task.id:
        settle(fold, board.tasks[line.ids[1]])


def _leave_line(fold: Fold, task: TaskRow, serial: str) -> None:
    board = fold.state.board
    line = board.lines[serial]
    del line.ids[place_in_line(board, task)]
    if line.ids:
        settle(fold, board.tasks[line.ids[0]])
    else:
        del board.lines[serial]


def place_in_line(board: Board, task: TaskRow) -> int:
    """Where it is, or where it would be if it were retried."""
    if task.serial not in board.lines:
        return 0
    return bisect_left(board.lines[task.serial].ids, task.order, key=lambda id: board.tasks[id].order)


def waits_for(board: Board, task: TaskRow) -> Iterator[str]:
    """The tasks that must end before this one can start."""
    if task.unmet and task.status != "done":
        yield from (id for id in task.after if board.tasks[id].status != "done")
    yield from task.awaits or ()
    if task.serial is not None and task.status not in FINISHED and (place := place_in_line(board, task)):
        yield board.lines[task.serial].ids[place - 1]


def path_between(board: Board, starts: Iterable[str], goal: str) -> tuple[str, ...] | None:
    """A chain of waits from one of `starts` to `goal`."""
    came_from: dict[str, str | None] = dict.fromkeys(starts)
    stack = list(came_from)
    while stack and goal not in came_from:
        id = stack.pop()
        for other in waits_for(board, board.tasks[id]):
            if other not in came_from:
                came_from[other] = id
                stack.append(other)
    if goal not in came_from:
        return None
    path = [goal]
    while (previous := came_from[path[-1]]) is not None:
        path.append(previous)
    return tuple(reversed(path))
