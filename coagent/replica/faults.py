"""A transport's errors, as users see them."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from coagent.errors import CoagentError, HistoryChanged, InvalidValue, Refused, StoreFull, Unavailable
from coagent_transports.protocol import (
    BadAddress,
    Denied,
    Full,
    Interrupted,
    Replaced,
    TransportError,
    Unreachable,
)

T = TypeVar("T")
RETRY = 0.1
NEVER = float("inf")


def explain(error: TransportError) -> CoagentError:
    if isinstance(error, BadAddress):
        return InvalidValue(str(error))
    if isinstance(error, Replaced):
        return HistoryChanged(f"{_sentence(error)} Connect again to work with what the store holds now.")
    if isinstance(error, Full):
        return StoreFull(f"{_sentence(error)} Nothing was written. Make room, and try again.")
    return Refused(str(error)) if isinstance(error, Denied) else Unavailable(str(error))


def _sentence(error: Exception) -> str:
    return f"{str(error).rstrip('.')}."


def out_of_reach(seconds: float, cause: Exception | None) -> str:
    return f"The log did not answer within {seconds:g} s{f' ({cause})' if cause else ''}."


async def persist(call: Callable[[], Awaitable[T]], seconds: float) -> T:
    """Repeat a harmless call through an outage of up to `seconds`."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + seconds
    while True:
        try:
            return await call()
        except (Unreachable, Interrupted) as error:
            if loop.time() >= deadline:
                raise Unavailable(out_of_reach(seconds, error)) from None
        await asyncio.sleep(RETRY)
