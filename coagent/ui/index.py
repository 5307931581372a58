"""What the page asks across all tasks, cases and runs, kept up by reading again only what changed."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self, get_args

from coagent import CoagentError, Event, NotFound, RunInfo, Status, Task, Unavailable, Workspace
from coagent.plain import clip

STATUSES: tuple[Status, ...] = get_args(Status)
LINE = 200  # characters of a title or error, in a list
SLICE = 0.1  # seconds of reading before the page hears of it


@dataclass(frozen=True, slots=True)
class Brief:
    """A task without its payload and result."""

    id: str
    title: str
    status: Status
    holder: str | None
    priority: int
    needs: list[str]
    attempts: int
    error: str | None
    cancelling: bool

    @classmethod
    def of(cls, task: Task) -> Self:
        title, error = clip(task.title, LINE), task.error and clip(task.error, LINE)
        work = task.holder, task.priority, task.needs, len(task.attempts)
        return cls(task.id, title, task.status, *work, error, task.cancelling)


@dataclass(frozen=True, slots=True)
class Entry:
    brief: Brief
    after: list[str]
    parent: str | None
    words: str  # what a search looks in

    def refers_to(self) -> list[str]:
        return [*self.after, self.parent] if self.parent else self.after


class Index:
    def __init__(self, ws: Workspace) -> None:
        self._ws = ws
        self.tasks: dict[str, Entry] = {}  # what changed last comes last
        self.referrers: dict[str, dict[str, None]] = {}  # the dependents and children of each task
        self.cases: dict[str, None] = {}
        self.conflicts: dict[str, list[str]] = {}  # the fields, by case
        self._expiring: set[str] = set()  # cases with a conflict that time alone may end
        self.runs: dict[str, RunInfo] = {}
        self.unknown: dict[str, list[str]] = {}  # the effects whose outcome is unknown, by run
        self.stale: dict[tuple[str, str], None] = {}  # by kind and name; the newest is read first

    async def load(self) -> None:
        """Cases and runs' steps take longer to read, and are left to `read_stale`."""
        ws = self._ws
        tasks = [task for status in STATUSES for task in await ws.board.list(status, limit=None, fresh=False)]
        cases, runs = await ws.cases(fresh=False), await ws.runs.list(limit=None, fresh=False)
        self.tasks, self.referrers, self.conflicts, self.unknown = {}, {}, {}, {}
        for task in tasks:
            self._put(task)
        self.cases, self.runs = dict.fromkeys(cases), {run.id: run for run in runs}
        self.stale.update({("case", name): None for name in cases})
        self.stale.update({("run", run.id): None for run in runs if run.status != "done"})

    def notice(self, event: Event) -> None:
        kind, name = event.kind, event.name
        if kind == "case" and event.action == "deleted":
            self.cases.pop(name, None)
        elif kind == "case":
            self.cases[name] = None
        elif kind == "task" and name in self.tasks:
            self.tasks[name] = self.tasks.pop(name)
        if kind in ("task", "card"):
            self.stale["task", name] = None
        if kind == "case":
            self.stale["case", name] = None
        if kind == "run" or (kind == "task" and name in self.runs):  # a run's status follows its task's
            self.stale["run", name] = None

    def doubt_conflicts(self) -> None:
        """A value with a ttl runs out, and so ends a conflict, with no event."""
        self.stale.update({("case", name): None for name in self._expiring})

    async def read_stale(self) -> None:
        """Tasks are cheap, and all are read. Of the rest, as many as fit in a slice of time."""
        clock = asyncio.get_running_loop().time
        tasks = [key for key in self.stale if key[0] == "task"]
        others = [key for key in reversed(self.stale) if key[0] != "task"]
        for key in tasks:
            await self._read(*key)
        end = clock() + SLICE
        for key in others:
            await self._read(*key)
            if clock() > end:
                break

    async def _read(self, kind: str, name: str) -> None:
        del self.stale[kind, name]
        try:
            await {"task": self._read_task, "case": self._read_case, "run": self._read_run}[kind](name)
        except Unavailable:
            self.stale[kind, name] = None
            raise
        except CoagentError:
            pass  # one damaged object must not stop the rest; its own page gives the error

    async def _read_task(self, id: str) -> None:
        try:
            self._put(await self._ws.board.get(id, fresh=False))
        except NotFound:
            self._unlink(id)
            self.tasks.pop(id, None)

    def _put(self, task: Task) -> None:
        self._unlink(task.id)
        words = "\n".join([task.id, task.title, task.holder or "", *task.needs]).casefold()
        entry = self.tasks[task.id] = Entry(Brief.of(task), task.after, task.parent, words)
        for other in entry.refers_to():
            self.referrers.setdefault(other, {})[task.id] = None

    def _unlink(self, id: str) -> None:
        for other in set(self.tasks[id].refers_to()) if id in self.tasks else ():
            del self.referrers[other][id]
            if not self.referrers[other]:
                del self.referrers[other]

    async def _read_case(self, name: str) -> None:
        found = (await self._ws.case(name, fresh=False)).conflicts() if name in self.cases else {}
        _keep_if_any(self.conflicts, name, list(found))
        self._expiring.discard(name)
        if any(fact.expires for facts in found.values() for fact in facts):
            self._expiring.add(name)

    async def _read_run(self, id: str) -> None:
        run = None
        with suppress(NotFound):
            run = await self._ws.runs.get(id, fresh=False)
        if run:
            self.runs[id] = replace(run, steps=None)
        else:
            self.runs.pop(id, None)
        steps = (run and run.steps) or []
        _keep_if_any(self.unknown, id, [step.name for step in steps if step.status == "unknown"])


def _keep_if_any(table: dict[str, list[str]], key: str, found: list[str]) -> None:
    if found:
        table[key] = found
    else:
        table.pop(key, None)
