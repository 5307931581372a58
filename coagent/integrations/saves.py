"""A framework's whole state, saved again and again: a thread in which each message says what changed.

A save names the one that it follows, and is refused unless that is still the last. The whole state is written
anew once the changes outweigh it, so a load reads little however many saves there were.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from coagent import CoagentError, InvalidValue, Thread, ThreadChanged, values

Path = tuple[Any, ...]
Change = tuple[str, Path, Any]

ENTRY_BYTES = 100  # what a save costs besides its changes


class StaleState(CoagentError):
    """Someone else has stored state that this caller has not loaded."""


@dataclass(frozen=True)
class Save:
    id: str
    index: int  # in the thread
    base: int  # the index of the last save that has the whole state
    weight: int  # the bytes of the changes since then
    state: Any  # never changed: the next save is compared with it

    def copy_of_state(self) -> Any:
        return values.decode(values.encode(self.state))


async def load(thread: Thread) -> Save | None:
    while last := await thread.history(-1):
        index, entry = last[0].index, last[0].value
        if not (isinstance(entry, dict) and "changes" in entry):
            raise InvalidValue(f"Thread {thread.name!r} holds other messages. Give saved state its own name.")
        chain = await thread.history(entry["base"], index + 1)
        if chain and _id(chain[-1].value) == entry["id"]:  # or it was deleted between the two reads
            root: dict[str, Any] = {}
            for message in chain:
                for change in message.value["changes"]:
                    _apply(root, change)
            return Save(entry["id"], index, entry["base"], entry["weight"], root["state"])
    return None


async def save(thread: Thread, state: Any, after: Save | None, label: str = "") -> Save:
    data = values.encode(state)
    state, index, weight = values.decode(data), after.index + 1 if after else 0, 0
    if after:
        base, changes = after.base, list(_changes(after.state, state, ("state",)))
        weight = after.weight + len(values.encode(changes)) + ENTRY_BYTES
    if not after or weight > 2 * len(data):
        base, changes, weight = index, [("set", ("state",), state)], 0
    entry = {"id": (id := uuid4().hex), "label": label, "base": base, "weight": weight, "changes": changes}
    # The length alone would pass a thread that was deleted and has grown again.
    if after and [_id(last.value) for last in await thread.history(-1)] != [after.id]:
        raise stale(thread.name)
    try:
        await thread.append(entry, expect=index)
    except ThreadChanged:
        raise stale(thread.name) from None
    return Save(id, index, base, weight, state)


def _id(entry: object) -> object:
    return entry.get("id") if isinstance(entry, dict) else None


def stale(name: str) -> StaleState:
    return StaleState(
        f"Someone else has saved or deleted {name!r}, and this caller has not loaded it since. "
        "Nothing was saved. Load it, and go on from there."
    )


def _changes(old: Any, new: Any, path: Path) -> Iterator[Change]:
    kind = type(new)
    if type(old) is not kind:
        yield "set", path, new
    elif kind is dict and (kept := [key for key in old if key in new]) == list(new)[: len(kept)]:
        yield from (("drop", (*path, key), None) for key in old if key not in new)
        for key, value in new.items():
            if key in old:
                yield from _changes(old[key], value, (*path, key))
            else:
                yield "set", (*path, key), value
    elif kind is list:
        yield from _list_changes(old, new, path)
    elif kind is str:
        if new != old:
            start, end = _alike_at_the_ends(old, new)
            yield "splice", path, (start, len(old) - end, new[start : len(new) - end])
    elif values.encode(old) != values.encode(new):  # `==` takes (1,) for (True,), and no NaN for itself
        yield "set", path, new


def _list_changes(old: list[Any], new: list[Any], path: Path) -> Iterator[Change]:
    was, now = [*map(values.encode, old)], [*map(values.encode, new)]
    start, end = _alike_at_the_ends(was, now)
    was, now = was[start : len(was) - end], now[start : len(now) - end]
    slid = was.index(now[0]) if now and now[0] in was else 0
    if slid and 2 * slid < len(was) and was[slid:] == now[: len(was) - slid]:  # a window that has moved on
        yield "splice", path, (start, start + slid, [])
        old, was = old[:start] + old[start + slid :], was[slid:]
    both = start + min(len(was), len(now))
    for index, before, after in zip(range(start, both), was, now, strict=False):
        if before != after:
            yield from _changes(old[index], new[index], (*path, index))
    if len(was) != len(now):
        yield "splice", path, (both, start + len(was), new[both : start + len(now)])


def _alike_at_the_ends(old: Sequence[Any], new: Sequence[Any]) -> tuple[int, int]:
    start = _alike(old, new)
    return start, _alike(old[start:][::-1], new[start:][::-1])


def _alike(old: Sequence[Any], new: Sequence[Any]) -> int:
    """How long their common start is. Slices compare far faster than a loop over a long text does."""
    return bisect_left(range(min(len(old), len(new))), True, key=lambda n: old[: n + 1] != new[: n + 1])


def _apply(root: Any, change: Change) -> None:
    action, (*way, key), value = change
    for step in way:
        root = root[step]
    match action:
        case "set":
            root[key] = value
        case "drop":
            del root[key]
        case "splice" if isinstance(root[key], str):
            start, stop, text = value
            root[key] = root[key][:start] + text + root[key][stop:]
        case "splice":
            start, stop, items = value
            root[key][start:stop] = items
