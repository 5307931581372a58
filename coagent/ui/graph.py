"""The part of the dependency graph that is worth drawing. The page lays it out."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from coagent.ui.index import Index

NODES = 60
FAN = 10  # of one task's neighbours on each side, so that a hub leaves room for the rest
_INTEREST = ("failed", "claimed", "ready", "blocked", "cancelled", "done")


def _sides(index: Index, id: str) -> Iterator[list[str]]:
    for side in (index.tasks[id].refers_to(), index.referrers.get(id, ())):
        yield [other for other in side if other in index.tasks]


def _neighbours(index: Index, id: str) -> set[str]:
    return {other for side in _sides(index, id) for other in side}


def _around(index: Index, centre: str) -> list[str]:
    """Nearest first. Among many neighbours, those that are stuck or at work come first."""
    found = [centre]
    for id in found:
        for side in _sides(index, id):
            side.sort(key=lambda other: _INTEREST.index(index.tasks[other].brief.status))
            new = (other for other in side if other not in found)
            found += dict.fromkeys(islice(new, min(FAN, NODES - len(found))))
        if len(found) == NODES:
            break
    return found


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
