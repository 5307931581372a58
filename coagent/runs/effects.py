"""Effects on the outside world, and undoing them.

The intent is recorded before an effect starts, and the outcome after. An undo is repeated until it is
recorded, so it happens at least once. A fork neither repeats nor undoes the effects that it inherited.
"""

import asyncio
from typing import Any

from coagent import callbacks, values
from coagent.errors import CoagentError, EffectFailed, OutcomeUnknown, RunChanged, UndoFailed
from coagent.failures import describe
from coagent.runs.passes import Function, Pass
from coagent.runs.results import Result
from coagent.runs.steps import Retries

UNREACHED = "the code did not reach this effect again, so its undo is not known"


async def effect(
    current: Pass,
    name: str,
    fn: Function,
    args: tuple[Any, ...],
    repeats: Retries | None,
    undo: Function | None,
    type: Any,
) -> Any:
    if undo:
        current.check_outside(f"Effect {name!r} has an undo, so it", "step", "transaction", "effect")
    earlier, result = current.begin(name, "effect"), Result(current.id, name, fn, type)
    try:
        fingerprint = _fingerprint(current.id, name, args)
        if earlier and earlier.outcome:
            is_inherited = earlier.began_at < current.inherited
            if earlier.fingerprint != fingerprint and not is_inherited:
                raise RunChanged(current.id, name, "began with other arguments than it has now")
            if undo and not is_inherited:
                current.reached(name, undo, args)
            if earlier.outcome == "done":
                return result.decode(earlier.result, earlier.shape)
            if earlier.outcome == "failed":
                raise EffectFailed(current.id, name, earlier.errors[-1])
            if (is_inherited or repeats is None) and not current.must_turn_back:
                raise OutcomeUnknown(current.id, name)
        if current.must_turn_back:
            await current.refuse_to_advance()
        with current.working_on(name, "effect"):
            if undo:
                current.reached(name, undo, args)
            # Also before a repeat: it proves that we still own the run.
            await current.record(
                current.entry("began", "effect", name, fingerprint, undoable=undo is not None)
            )
            return await _perform(current, name, fn, args, repeats, result)
    except BaseException:
        current.free(name)  # the journal keeps a second call from doing it again
        raise


def _fingerprint(run: str, name: str, args: tuple[Any, ...]) -> bytes:
    try:
        return values.fingerprint(args)
    except CoagentError as error:
        advice = "Bind clients and the like to the function instead."
        raise type(error)(f"An argument of effect {name!r} in run {run!r}: {error} {advice}") from None


async def _perform(
    current: Pass, name: str, fn: Function, args: tuple[Any, ...], repeats: Retries | None, result: Result
) -> Any:
    while True:
        try:
            value = await _call(current, fn, args)
            break
        except Exception as error:
            if not (repeats and repeats.left):
                await current.record(current.entry("failed", "effect", name, error=describe(error)))
                raise EffectFailed(current.id, name, describe(error)) from error
            await current.record(current.entry("raised", "effect", name, error=describe(error)))
            repeats = await repeats.wait()
    data, shape = result.encode(value)
    try:
        value = result.read_back(value, data, shape)
    except CoagentError:
        await current.record(current.entry("done", "effect", name, data, shape="refused"))
        raise
    await current.record(current.entry("done", "effect", name, data, shape=shape))
    return value


async def _call(current: Pass, fn: Function, args: tuple[Any, ...]) -> Any:
    """The pass knows of the call until it has really ended, which for a thread is after a cancellation."""
    loop = current.replica.loop
    ended: asyncio.Future[None] = loop.create_future()
    current.calls[ended] = None

    def end() -> None:
        del current.calls[ended]
        ended.set_result(None)

    return await callbacks.as_async(fn, current.replica.tuning.threads, end)(*args)


async def compensate(current: Pass, everything: bool = False) -> None:
    await current.until_quiet()
    async with current.undoing:
        journal, owed = current.journal, current.owed(everything)
        left = len(current.owed(everything=True))
        if current.compensations == len(journal.compensations):
            await current.record(current.entry("compensating", "effect", ""), settles=not left)
        current.compensations = len(journal.compensations) if everything else current.compensations + 1
        failures = {}
        for name in owed:
            if (error := await _undo(current, name)) is None:
                left -= 1
                await current.record(current.entry("undone", "effect", name), settles=not left)
            else:
                failures[name] = error
                await current.record(current.entry("undo_failed", "effect", name, error=error))
    if failures:
        raise UndoFailed(current.id, failures)


async def _undo(current: Pass, name: str) -> str | None:
    """Gives what went wrong."""
    if name not in current.undos:
        return UNREACHED
    try:
        with current.working_on(name, "effect"):
            await _call(current, *current.undos[name])
    except Exception as error:
        return describe(error)
    return None
