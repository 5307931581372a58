"""Effects on the outside world, and undoing them.

The intent is recorded before an effect starts, and the outcome after. An undo is repeated until it is
recorded, so it happens at least once. A fork neither repeats nor undoes the effects that it inherited.
"""

from collections.abc import Callable
from typing import Any

from coagent import callbacks, values
from coagent.board.claim import describe
from coagent.errors import CoagentError, EffectFailed, OutcomeUnknown, RunChanged, UndoFailed
from coagent.runs import results
from coagent.runs.passes import Pass

Function = Callable[..., Any]
UNREACHED = "the code did not reach this effect again, so its undo is not known"


class Effects:
    def __init__(self, current: Pass) -> None:
        self._pass = current
        self._undos: dict[str, tuple[Function, tuple[Any, ...]]] = {}

    async def perform(
        self,
        name: str,
        fn: Function,
        args: tuple[Any, ...],
        repeatable: bool,
        undo: Function | None,
        type: Any,
    ) -> Any:
        current, run = self._pass, self._pass.id
        step = current.begin(name, "effect")
        try:
            fingerprint = values.fingerprint(args)
        except CoagentError as error:
            current.free(name)
            advice = "Bind clients and the like to the function instead."
            raise error.__class__(
                f"An argument of effect {name!r} in run {run!r}: {error} {advice}"
            ) from None
        if step and step.outcome:
            inherited = step.began_at < current.inherited
            if undo and not inherited and step.fingerprint == fingerprint:
                self._undos[name] = (undo, args)
            if step.fingerprint != fingerprint and not inherited:
                raise RunChanged(run, name, "began with other arguments than it has now")
            if step.outcome == "done":
                return results.decode(run, name, step.result, type)
            if step.outcome == "failed":
                current.free(name)
                raise EffectFailed(run, name, step.errors[-1])
            if inherited or not repeatable:
                current.check_may_advance(name)
                current.free(name)
                raise OutcomeUnknown(run, name)
        current.check_may_advance(name)
        with current.working_on(name):
            # Also before a repeat: it proves that we still own the run.
            await current.record(
                current.entry("began", "effect", name, fingerprint, undoable=undo is not None)
            )
            if undo:
                self._undos[name] = (undo, args)
            return await self._call(name, fn, args, type)

    async def _call(self, name: str, fn: Function, args: tuple[Any, ...], type: Any) -> Any:
        current = self._pass
        try:
            result = await callbacks.as_async(fn, current.replica.tuning.threads)(*args)
        except Exception as error:
            await current.record(current.entry("failed", "effect", name, error=describe(error)))
            current.free(name)
            raise EffectFailed(current.id, name, describe(error)) from error
        data = results.encode(current.id, name, result)
        await current.record(current.entry("done", "effect", name, data))
        read_back = results.decode(current.id, name, data, type)
        if type is None:
            results.check_same(current.id, name, result, read_back)
        return read_back

    def _owed(self, before: int) -> list[str]:
        """Newest first."""
        current, steps = self._pass, self._pass.journal.steps
        owed = [
            name
            for name, step in steps.items()
            if (step.undoable or name in self._undos) and not step.undone and step.outcome
            if current.inherited <= step.began_at < before
        ]
        return sorted(owed, key=lambda name: -steps[name].began_at)

    @property
    def all_reached(self) -> bool:
        return all(name in self._undos for name in self._owed(self._horizon()))

    def _horizon(self) -> int:
        """Effects that began after a compensation are no part of it."""
        current, journal = self._pass, self._pass.journal
        is_replay = current.compensations < len(journal.compensations)
        return journal.compensations[current.compensations] if is_replay else journal.length

    async def compensate(self, everything: bool = False) -> None:
        current, journal = self._pass, self._pass.journal
        await current.until_quiet()
        horizon = journal.length if everything else self._horizon()
        if current.compensations == len(journal.compensations):
            await current.record(current.entry("compensating", "effect", ""))
        current.compensations = len(journal.compensations) if everything else current.compensations + 1
        failures = {}
        for name in self._owed(horizon):
            if (error := await self._undo(name)) is None:
                await current.record(current.entry("undone", "effect", name))
            else:
                failures[name] = error
                await current.record(current.entry("undo_failed", "effect", name, error=error))
        if failures:
            raise UndoFailed(current.id, failures)

    async def _undo(self, name: str) -> str | None:
        """Gives what went wrong."""
        if name not in self._undos:
            return UNREACHED
        undo, args = self._undos[name]
        try:
            with self._pass.working_on(name):
                await callbacks.as_async(undo, self._pass.replica.tuning.threads)(*args)
        except Exception as error:
            return describe(error)
        return None
