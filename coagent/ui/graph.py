"""The part of the dependency graph that is worth drawing. The page lays it out."""

from collections.abc import Callable
from typing import Any

from coagent.ui.index import Index

NODES = 60  # a board of no more is drawn whole
REACH = 12  # of a larger one, this many tasks before the chosen one, and as many after it
_INTEREST = ("failed", "claimed", "ready", "blocked", "cancelled", "done")


def _before(index: Index, id: str) -> list[str]:
    return [other for other in index.tasks[id].refers_to() if other in index.tasks]


def _after(index: Index, id: str) -> list[str]:
    return list(index.referrers.get(id, ()))


def _neighbours(index: Index, id: str) -> set[str]:
    return {*_before(index, id), *_after(index, id)}


def _walk(index: Index, centre: str, step: Callable[[Index, str], list[str]]) -> list[str]:
    """Nearest first. Among many neighbours, those that are stuck or at work come first."""
    found = [centre]
    for id in found:
        new = set(step(index, id)).difference(found)
        ranked = sorted((_INTEREST.index(index.tasks[other].brief.status), other) for other in new)
        found += [other for _, other in ranked[: REACH + 1 - len(found)]]
    return found


def _around(index: Index, centre: str) -> list[str]:
    return _walk(index, centre, _before) + _walk(index, centre, _after)


def _most_telling(index: Index) -> str:
    def dullness(id: str) -> tuple[bool, int]:
        entry = index.tasks[id]
        return not (id in index.referrers or entry.refers_to()), _INTEREST.index(entry.brief.status)

    return min(index.tasks, key=dullness)


def graph(index: Index, around: str | None) -> dict[str, Any]:
    if around not in index.tasks:
        around = _most_telling(index) if len(index.tasks) > NODES else None
    ids = set(index.tasks if around is None else _around(index, around))
    entries = [index.tasks[id] for id in sorted(ids)]  # in an order that a change of status leaves alone
    nodes = [
        {
            "task": entry.brief,
            "after": [id for id in entry.after if id in ids],
            "parent": entry.parent if entry.parent in ids else None,
            "hidden": len(_neighbours(index, entry.brief.id) - ids),
        }
        for entry in entries
    ]
    return {"nodes": nodes, "around": around, "total": len(index.tasks), "fits": len(index.tasks) <= NODES}
