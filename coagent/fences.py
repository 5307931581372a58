"""The tokens that fence a write: those of the enclosing blocks, and any that the caller names."""

import asyncio
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Protocol

from coagent import callbacks, checks
from coagent.replica.renewals import Holding
from coagent.replica.replica import Fence, Replica


class HasToken(Protocol):
    @property
    def token(self) -> int: ...


FenceArgument = HasToken | int | Iterable[HasToken | int] | None

ambient: ContextVar[tuple[tuple[Replica, int], ...]] = ContextVar("coagent.ambient", default=())


def current(replica: Replica, named: FenceArgument = None) -> Fence:
    blocks = ambient.get()
    tokens = tuple([token for owner, token in blocks if owner is replica]) if blocks else ()
    if named is None:
        return tokens
    holders = named if isinstance(named, Iterable) else [named]
    return tokens + tuple(checks.integer(getattr(one, "token", one), "fence") for one in holders)


class Block:
    """Code under a lease. Its decided writes carry the token, and it is cancelled if the lease ends."""

    __slots__ = ("_cancelling", "_holding", "_interrupted", "_outer", "_outer_on_end", "_task")

    def __init__(self, replica: Replica, holding: Holding, token: int) -> None:
        self._holding, self._outer, self._outer_on_end = holding, ambient.get(), holding.on_end
        self._task = (
            None if callbacks.caller.get() else asyncio.current_task(replica.loop)
        )  # a thread cannot be interrupted
        self._interrupted = False
        ambient.set((*self._outer, (replica, token)))
        if self._task:
            self._cancelling = self._task.cancelling()
            holding.on_end = self._interrupt

    def _interrupt(self) -> None:
        if self._task and not self._holding.ending:
            self._interrupted = True
            self._task.cancel()

    def leave(self, error: BaseException | None) -> bool:
        """Whether `error` is only our own interruption, and should become `LeaseLost`."""
        ambient.set(self._outer)
        self._holding.on_end = self._outer_on_end
        if not (self._interrupted and self._task):
            return False
        return self._task.uncancel() <= self._cancelling and isinstance(error, asyncio.CancelledError)
