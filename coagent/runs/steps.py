"""Steps and transactions: work that is repeated until it is recorded, and never after."""

import asyncio
from typing import Any, NamedTuple

from coagent import callbacks, checks
from coagent.errors import (
    LeaseLost,
    OutcomeUnknown,
    RunChanged,
    RunCompensated,
    TaskCancelled,
    UndoFailed,
    VersionConflict,
)
from coagent.failures import describe
from coagent.runs.passes import Function, Pass
from coagent.runs.results import Result
from coagent.transactions import Transaction

LONGEST_BACKOFF = 60.0
LONGEST_PAUSE = 0.1  # after a transaction has lost a race
NEEDS_A_PERSON = (OutcomeUnknown, RunChanged, UndoFailed)
_NOT_THE_STEPS_FAULT = (LeaseLost, TaskCancelled, RunCompensated, *NEEDS_A_PERSON)


class Retries(NamedTuple):
    left: int
    pause: float

    @classmethod
    def checked(cls, retries: int, backoff: float) -> "Retries":
        if not retries:
            return _NONE
        return cls(
            checks.integer(retries, "retries", minimum=0), checks.duration(backoff, "backoff", zero=True)
        )

    async def wait(self) -> "Retries":
        await asyncio.sleep(self.pause)
        return Retries(self.left - 1, min(2 * self.pause, max(self.pause, LONGEST_BACKOFF)))


_NONE = Retries(0, 0)


async def step(
    current: Pass, name: str, fn: Function, args: tuple[Any, ...], retries: Retries, type: Any
) -> Any:
    earlier, result = current.begin(name, "step"), Result(current.id, name, fn, type)
    if earlier and earlier.outcome:
        return result.decode(earlier.result, earlier.shape)
    try:
        if current.must_turn_back:
            await current.refuse_to_advance()
        with current.working_on(name, "step"):
            value = await _try(current, name, fn, args, retries)
            data, shape = result.encode(value)
            value = result.read_back(value, data, shape)
            await current.record(current.entry("done", "step", name, data, shape=shape))
            return value
    except BaseException:
        current.free(name)
        raise


async def _try(current: Pass, name: str, fn: Function, args: tuple[Any, ...], retries: Retries) -> Any:
    call = callbacks.as_async(fn, current.replica.tuning.threads)
    while True:
        try:
            return await call(*args)
        except _NOT_THE_STEPS_FAULT:
            raise
        except Exception as error:
            await current.record(current.entry("raised", "step", name, error=describe(error)))
            if not retries.left:
                raise
        await current.until_nested_end(name)
        retries = await retries.wait()


async def transaction(current: Pass, name: str, fn: Function, args: tuple[Any, ...], type: Any) -> Any:
    earlier, result = current.begin(name, "transaction"), Result(current.id, name, fn, type)
    if earlier and earlier.outcome:
        return result.decode(earlier.result, earlier.shape)
    call, pause = callbacks.as_async(fn, current.replica.tuning.threads), 0.001
    while True:
        tx = Transaction(current.replica, current.fence)
        try:
            if current.must_turn_back:
                await current.refuse_to_advance()
            with current.working_on(name, "transaction"):
                async with tx:
                    data, shape = result.encode(value := await call(tx, *args))
                    value = result.read_back(value, data, shape)
                    entry = current.entry("done", "transaction", name, data, shape=shape)
                    tx._record(current.command(entry))
        except Exception as error:
            if not (isinstance(error, VersionConflict) and tx._lost_race(error)):
                current.free(name)
                if not isinstance(error, _NOT_THE_STEPS_FAULT):
                    await current.record(current.entry("raised", "transaction", name, error=describe(error)))
                raise
        except BaseException:
            if tx._has_step:
                current.in_doubt.add(name)
            else:
                current.free(name)
            raise
        else:
            current.journal.add(entry)
            return value
        await current.until_nested_end(name)
        await asyncio.sleep(pause * current.replica.random.random())
        pause = min(2 * pause, LONGEST_PAUSE)
