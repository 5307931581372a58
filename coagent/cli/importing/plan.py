"""Checking all rows against each other and the board, and adding them in one write."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random
from typing import Any

from coagent import Board, CoagentError, DependencyCycle, NotFound
from coagent.board.specs import in_order, make_spec
from coagent.cli.importing import beads
from coagent.cli.importing.fields import read_task
from coagent.cli.importing.rows import Row, refusal
from coagent.cli.terminal import count
from coagent.plain import clip, dumps


@dataclass
class Report:
    added: int = 0
    existing: int = 0
    missing_links: list[dict[str, str]] = field(default_factory=list)
    other_links: int = 0  # of kinds that neither order tasks nor give one its parent
    ignored_columns: list[str] = field(default_factory=list)
    taken_ids: list[str] = field(default_factory=list)  # beads issues whose titles have changed

    def warnings(self) -> Iterator[str]:
        for link in self.missing_links:
            yield f"Left out the link from {link['id']} to {link['missing']}: there is no such task."
        if self.other_links:
            yield f"Left out {count(self.other_links, 'link')} that neither block a task nor give its parent."
        if self.ignored_columns:
            yield f"Ignored the columns: {', '.join(self.ignored_columns)}."
        if self.taken_ids:
            ids = clip(", ".join(self.taken_ids), 400)
            yield f"Not added, since tasks with other titles have these ids already: {ids}."


class Plan:
    def __init__(self, rows: list[Row]) -> None:
        self._tasks: dict[str, dict[str, Any]] = {}
        self._places: dict[str, str] = {}
        self._links: dict[str, list[tuple[str, str]]] = {}
        self._ignored: dict[str, None] = {}
        self._lookalikes = Counter[str]()
        self._random = Random()
        self._is_beads = is_beads = any(row.typed and beads.is_issue(row.cells) for row in rows)
        for row in rows:
            try:
                self._take(row, is_beads)
            except (ValueError, CoagentError) as error:
                raise refusal(row.place, error) from None

    def _take(self, row: Row, is_beads: bool) -> None:
        if is_beads and row.cells.get("_type", "issue") != "issue":
            return
        task, links = beads.read_issue(row.cells) if is_beads else (self._read(row), [])
        make_spec(self._random, **task)
        id = task["id"] = task.get("id") or self._id_for(task)
        if self._tasks.setdefault(id, task) != task:
            raise ValueError(f"the id {id!r} is used on {self._places[id].lower()} too")
        self._places.setdefault(id, row.place)
        self._links[id] = links

    def _read(self, row: Row) -> dict[str, Any]:
        task = read_task(row.cells, row.typed, self._ignored)
        if description := task.pop("description", None):
            if "payload" in task:
                raise ValueError("a description becomes the payload, so give only one of the two")
            task["payload"] = description
        return task

    def _id_for(self, task: dict[str, Any]) -> str:
        """The same on every import, even of a file that has been sorted or added to."""
        content = dumps([task.get(name) for name in ("title", "payload", "after", "parent", "serial")])
        self._lookalikes[content] += 1
        return hashlib.sha256(f"{self._lookalikes[content]} {content}".encode()).hexdigest()[:16]

    async def carry_out(self, board: Board, dry_run: bool) -> Report:
        await board.counts()  # catches up once for all the reads below
        report, new = Report(ignored_columns=list(self._ignored)), []
        for id, task in self._tasks.items():
            await self._link(board, task, report)
            if (title := await _title(board, id)) is None:
                new.append(task)
            elif title != task["title"] and not await _was_called(board, id, task["title"]):
                if not self._is_beads:  # rows that come after it would wait for an unrelated task
                    problem = f"the id {id!r} belongs to another task, {clip(title, 100)!r}. Use other ids"
                    raise refusal(self._places[id], problem)
                report.taken_ids.append(id)
        report.added, report.existing = len(new), len(self._tasks) - len(new)
        try:
            if dry_run:
                in_order([make_spec(self._random, **task) for task in new])
            elif new:
                await board.add_many(new)
        except DependencyCycle as error:
            raise refusal(self._places[error.cycle[0]], error) from None
        return report

    async def _exists(self, board: Board, id: str) -> bool:
        return id in self._tasks or await _title(board, id) is not None

    async def _meant(self, board: Board, name: str, referrer: str) -> str:
        """A column of whole numbers with gaps in it is often saved as 1.0, 2.0."""
        respelled = [name.removesuffix(".0"), f"{name}.0"] if name.removesuffix(".0").isdigit() else []
        for id in (name, *respelled):
            if await self._exists(board, id):
                return id
        raise refusal(self._places[referrer], f"there is no task {name!r} in the file or on the board")

    async def _link(self, board: Board, task: dict[str, Any], report: Report) -> None:
        id, after = task["id"], list[str]()
        for name in task.get("after", ()):
            words = name.split()
            is_list = not await self._exists(board, name) and await self._exists(
                board, words[0] if words else name
            )
            names = words if is_list else [name]
            after += [await self._meant(board, other, id) for other in names]
        if "parent" in task:
            task["parent"] = await self._meant(board, task["parent"], id)
        for kind, other in self._links[id]:
            if not (other and await self._exists(board, other)):
                report.missing_links.append({"id": id, "missing": other, "type": kind})
            elif kind == "blocks":
                after.append(other)
            elif kind == "parent-child" and "parent" not in task:
                task["parent"] = other
            else:
                report.other_links += 1
        task["after"] = after


async def _was_called(board: Board, id: str, title: str) -> bool:
    return any(fact.value == title for fact in (await board.card(id, fresh=False)).history("title"))


async def _title(board: Board, id: str) -> str | None:
    try:
        return (await board.get(id, fresh=False)).title
    except NotFound:
        return None
