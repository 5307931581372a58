"""Everything in the interpreter that would let two runs of one seed differ."""

import gc
import random
from collections.abc import Callable, Iterable, Iterator, MutableSet
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from anyio._backends._asyncio import AsyncIOBackend, CancelScope


class _OrderedSet(MutableSet[Any]):
    def __init__(self, members: Iterable[Any] = ()) -> None:
        self._members = dict.fromkeys(members)

    def __contains__(self, member: object) -> bool:
        return member in self._members

    def __iter__(self) -> Iterator[Any]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def add(self, member: Any) -> None:
        self._members[member] = None

    def discard(self, member: Any) -> None:
        self._members.pop(member, None)


@contextmanager
def repeatable(seed: int) -> Iterator[None]:
    set_up_scope = CancelScope.__init__

    def ordered_scope(scope: Any, *arguments: Any, **options: Any) -> None:
        # anyio cancels the members of these sets in the order of their addresses.
        set_up_scope(scope, *arguments, **options)
        scope._tasks, scope._child_scopes = _OrderedSet(), _OrderedSet()

    async def without_thread(func: Callable[..., Any], args: tuple[Any, ...], *_: Any, **__: Any) -> Any:
        await AsyncIOBackend.checkpoint()
        return func(*args)

    random_state, was_collecting = random.getstate(), gc.isenabled()
    random.seed(seed)
    # The library holds leases and documents by weak references, so the world collects at times of its own.
    gc.disable()
    gc.freeze()
    try:
        with (
            patch.object(CancelScope, "__init__", ordered_scope),
            patch.object(AsyncIOBackend, "run_sync_in_worker_thread", without_thread),
        ):
            yield
    finally:
        gc.collect()  # now, while it is quick: the next seed would freeze this one's garbage
        gc.unfreeze()
        random.setstate(random_state)
        if was_collecting:
            gc.enable()
