"""What the page reads. All of it comes from this replica, so it works while the store is out of reach."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import islice
from typing import Annotated

from msgspec import Meta, Struct

from coagent import NotFound, Question
from coagent.plain import TASK_FIELDS, clip, fields
from coagent.ui import graph, shown
from coagent.ui.index import LINE, STATUSES, Brief
from coagent.ui.live import Live
from coagent.ui.shown import Data, page

MOST_ROWS = 1000  # in one list
_RUN_ORDER = ("stuck", "waiting", "interrupted", "running")  # and then those that have ended


class Query(Struct, forbid_unknown_fields=True):
    name: str = ""
    search: str = ""
    limit: Annotated[int, Meta(ge=1, le=MOST_ROWS)] = 50

    def matcher(self) -> Callable[[str], bool]:
        """Takes text that is case-folded."""
        words = self.search.casefold().split()
        return (lambda text: all(word in text for word in words)) if words else lambda _: True


def _question(live: Live, asked: Question) -> Data:
    entry = live.index.tasks.get(asked.run)
    return shown.question(asked) | {"title": entry and entry.brief.title}


async def _questions_of(live: Live, run: str) -> list[Data]:
    return [_question(live, asked) for asked in await live.ws.runs.questions(fresh=False) if asked.run == run]


async def summary(live: Live, query: Query) -> Data:
    ws, index = live.ws, live.index
    return {
        "workspace": ws.name,
        "in_reach": live.in_reach,
        "agent": ws.agent,
        "overview": await ws.overview(fresh=False),
        "questions": len(await ws.runs.questions(fresh=False)),
        "unknown": sum(map(len, index.unknown.values())),
        "conflicts": sum(map(len, index.conflicts.values())),
    }


async def attention(live: Live, query: Query) -> Data:
    ws, index, limit = live.ws, live.index, query.limit
    unknown = [{"run": id, "name": name} for id, names in index.unknown.items() for name in names]
    conflicts = page([(name, field) for name, found in index.conflicts.items() for field in found], limit)
    conflicts["items"] = [
        {"case": name, **shown.field(await ws.case(name, fresh=False), field, limit)}
        for name, field in conflicts["items"]
    ]
    failed = [entry.brief for entry in reversed(index.tasks.values()) if entry.brief.status == "failed"]
    return {
        "questions": page(await ws.runs.questions(fresh=False), limit, lambda asked: _question(live, asked)),
        "unknown": page(unknown, limit),
        "conflicts": conflicts,
        "failed": page(failed, limit),
    }


async def board(live: Live, query: Query) -> Data:
    matches = query.matcher()
    columns: dict[str, list[Brief]] = {status: [] for status in STATUSES}
    for entry in live.index.tasks.values():
        if matches(entry.words):
            columns[entry.brief.status].append(entry.brief)
    columns["ready"].sort(key=lambda brief: -brief.priority)
    for status in ("done", "failed", "cancelled"):
        columns[status].reverse()
    pages = {status: page(briefs, query.limit) for status, briefs in columns.items()}
    reasons = []
    for brief in pages["blocked"]["items"]:  # these change with other tasks, so the index has none
        with suppress(NotFound):
            task = await live.ws.board.get(brief.id, fresh=False)
            reasons.append((task.id, clip(task.why or "", LINE)))
    return {"columns": pages, "reasons": reasons}


async def dependencies(live: Live, query: Query) -> Data:
    return graph.graph(live.index, query.name)


async def task(live: Live, query: Query) -> Data:
    ws, index, id = live.ws, live.index, query.name
    found = await ws.board.get(id, fresh=False)

    def related(ids: list[str]) -> Data:
        return page([index.tasks[other].brief for other in ids if other in index.tasks], query.limit)

    bulky = ("payload", "result", "after", "children", "blocked_by", "attempts", "why", "error")
    leases = await ws.leases(fresh=False)
    return {
        **fields(found, *(name for name in TASK_FIELDS if name not in bulky)),
        "why": found.why and clip(found.why, 5 * LINE),
        "error": found.error and clip(found.error, shown.CHARACTERS),
        "payload": None if found.payload is None else shown.value(found.payload),
        "result": None if found.result is None else shown.value(found.result),
        "attempts": page(found.attempts[::-1], query.limit),
        "after": related(list(dict.fromkeys([*found.blocked_by, *found.after]))),
        "dependents": related([o for o in index.referrers.get(id, ()) if id in index.tasks[o].after]),
        "children": related(found.children),
        "reserved": page(
            [n for lease in leases if lease.task == id and lease.kind == "lease" for n in lease.names],
            query.limit,
        ),
        "run": index.runs.get(id),
        "questions": await _questions_of(live, id),
        "unknown": index.unknown.get(id, []),
        "card": shown.case(await ws.board.card(id, fresh=False), query.limit),
    }


async def cases(live: Live, query: Query) -> Data:
    conflicts, matches = live.index.conflicts, query.matcher()
    names = [name for name in live.index.cases if matches(name.casefold())]
    names.sort(key=lambda name: (name not in conflicts, name))
    return page(names, query.limit, lambda name: {"name": name, "conflicts": len(conflicts.get(name, ()))})


async def case(live: Live, query: Query) -> Data:
    if query.name not in live.index.cases:
        raise NotFound("case", query.name)
    return shown.case(await live.ws.case(query.name, fresh=False), query.limit)


async def runs(live: Live, query: Query) -> Data:
    matches, rank = query.matcher(), {status: place for place, status in enumerate(_RUN_ORDER)}
    found = [
        run for run in reversed(live.index.runs.values()) if matches(f"{run.id} {run.status}".casefold())
    ]
    found.sort(key=lambda run: rank.get(run.status, len(rank)))
    return page(found, query.limit, lambda run: fields(run, "id", "status"))


async def run(live: Live, query: Query) -> Data:
    found = await live.ws.runs.get(query.name, fresh=False)
    steps = found.steps or []
    last = steps[-query.limit :]
    open_earlier = (step for step in steps[: -query.limit] if step.status in ("unknown", "failed", "waiting"))
    listed = [*islice(open_earlier, query.limit), *last]
    return {
        **fields(found, "id", "status", "error", "owner", "author", "time", "forked_from"),
        "is_task": found.id in live.index.tasks,
        "steps": {"items": [shown.step(step) for step in listed], "total": len(steps)},
        "questions": await _questions_of(live, found.id),
    }


async def leases(live: Live, query: Query) -> Data:
    matches = query.matcher()
    found = [
        lease
        for lease in await live.ws.leases(fresh=False)
        if matches("\n".join([*lease.names, lease.holder, lease.task or ""]).casefold())
    ]
    found.sort(key=lambda lease: (lease.kind != "lease", lease.names, lease.token is None))
    details = ("kind", "holder", "token", "expires", "task")
    return page(found, query.limit, lambda lease: {**fields(lease, *details), "names": page(lease.names, 10)})


async def activity(live: Live, query: Query) -> Data:
    matches, tasks = query.matcher(), live.index.tasks
    rows = []
    for event, times in reversed(live.events):
        entry = tasks.get(event.name) if event.kind in ("task", "card") else None
        title = entry.brief.title if entry else ""
        if matches(f"{event.kind} {event.name} {event.action} {event.author or ''} {title}".casefold()):
            rows.append({"event": event, "times": times, "title": title})
    return page(rows, query.limit)


VIEWS: dict[str, Callable[[Live, Query], Awaitable[Data]]] = {
    view.__name__: view
    for view in (summary, attention, board, dependencies, task, cases, case, runs, run, leases, activity)
}
