"""Whether some order of the calls fits both their times and a model of the object.

The search is Wing and Gong's, with Lowe's memory of the configurations already tried.
"""

from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from math import inf
from typing import Any, Literal, NamedTuple

ILLEGAL = object()
STEPS_PER_TURN = 1000


class Call(NamedTuple):
    start: float
    end: float  # inf when the outcome is unknown: it takes effect at any later time, or never
    step: Callable[[Any], Hashable]  # from a state to the next, or to ILLEGAL
    reads_only: bool = False  # it changes no state in which it is legal
    source: Any = None


class Verdict(NamedTuple):
    answer: Literal["linearizable", "violated", "unknown"]
    culprit: Call | None = None  # the longest order found could not go on with this call


def check(objects: Iterable[Sequence[Call]], initial: Hashable, steps: int = 5_000_000) -> Verdict:
    """Objects are independent. They take turns, so that a hard one hides no violation in another."""
    searches = deque(_search(calls, initial) for calls in objects)
    while searches:
        search = searches.popleft()
        try:
            next(search)
        except StopIteration as ended:
            if ended.value is not None:
                return Verdict("violated", ended.value)
            continue
        searches.append(search)
        if (steps := steps - STEPS_PER_TURN) <= 0:
            return Verdict("unknown")
    return Verdict("linearizable")


def _search(history: Sequence[Call], initial: Hashable) -> Generator[None, None, Call | None]:
    calls = sorted((c for c in history if c.end < inf or not c.reads_only), key=lambda call: call.start)
    # A configuration: how many calls have begun, those of them yet to be placed, and the state.
    # `due` must be placed, soonest end first; `optional` need not be.
    stack: list[tuple[int, tuple[int, ...], frozenset[int], Hashable]] = [(0, (), frozenset(), initial)]
    tried: dict[Hashable, list[frozenset[int]]] = {}
    furthest, culprit, steps = (-1, 0), None, 0
    while stack:
        if (steps := steps + 1) % STEPS_PER_TURN == 0:
            yield
        begun, due, optional, state = stack.pop()
        while begun < len(calls) and (not due or calls[begun].start <= calls[due[0]].end):
            if calls[begun].end == inf:
                optional |= {begun}
            else:
                due = tuple(sorted((*due, begun), key=lambda index: calls[index].end))
            begun += 1
        if not due:
            return None
        earlier = tried.setdefault((begun, due, state), [])
        if any(optional <= other for other in earlier):  # having fewer options cannot help
            continue
        earlier.append(optional)
        if (begun, -len(due)) > furthest:
            furthest, culprit = (begun, -len(due)), calls[due[0]]
        moves = []
        for place, index in enumerate(due):
            if (after := calls[index].step(state)) is not ILLEGAL:
                moves.append((begun, due[:place] + due[place + 1 :], optional, after))
                if calls[index].reads_only:  # placing it now rules nothing out
                    moves = moves[-1:]
                    break
        else:
            for index in optional:
                if (after := calls[index].step(state)) is not ILLEGAL and after != state:
                    moves.append((begun, due, optional - {index}, after))
        stack += reversed(moves)
    return culprit
