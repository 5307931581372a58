"""A run, as its owner uses it."""

from __future__ import annotations

import asyncio
from hashlib import blake2b
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from coagent import callbacks, checks, fences, values
from coagent.board.claim import describe, is_suspension
from coagent.errors import (
    InvalidState,
    InvalidValue,
    LeaseLost,
    OutcomeUnknown,
    QuestionExpired,
    RunChanged,
    RunCompensated,
    TaskCancelled,
    UndoFailed,
    VersionConflict,
)
from coagent.machine.bulk import Held
from coagent.machine.state import RunEnd, State
from coagent.replica.replica import Replica
from coagent.runs import journal, results
from coagent.runs.effects import Effects, Function
from coagent.runs.ownership import Ownership, Wait
from coagent.runs.passes import Pass
from coagent.runs.waits import Waits
from coagent.transactions import Transaction

if TYPE_CHECKING:
    from coagent.board.claim import Claim

LONGEST_BACKOFF = 60.0
_NEEDS_A_PERSON = (OutcomeUnknown, RunChanged, UndoFailed)
_NOT_THE_STEPS_FAULT = (LeaseLost, TaskCancelled, RunCompensated, *_NEEDS_A_PERSON)


def _type_of(fn: Function, type: Any) -> Any:
    if not callable(fn):
        raise InvalidValue(
            "A step takes the function and its arguments, as in run.step('plan', ask, prompt)."
        )
    return results.promised_type(fn) if type is None else type


class Run:
    """Enter it again after a crash, and what was recorded is returned without being done again."""

    def __init__(self, replica: Replica, id: str, ttl: float, wait: Wait, claim: Claim | None = None) -> None:
        self._replica, self._claim = replica, claim
        self.id = checks.name(id, "A run's id")
        self._ownership = Ownership(replica, self.id, ttl, wait, claim.token if claim else 0)
        self._current: Pass | None = None

    def __repr__(self) -> str:
        return f"Run(id={self.id!r})"

    @property
    def token(self) -> int:
        return self._ownership.token

    @property
    def _pass(self) -> Pass:
        if self._current is None:
            raise InvalidState(f"Run {self.id!r} is used inside its `with` block only.")
        return self._current

    def key(self, name: str) -> str:
        """An idempotency key: the same on every pass through this run, and in no other run."""
        return blake2b(checks.name(name, "name").encode(), key=self._pass.seed, digest_size=16).hexdigest()

    def errors(self, name: str) -> list[str]:
        """What the earlier tries of a step raised, on any pass, oldest first."""
        step = self._pass.journal.steps.get(name)
        return list(step.errors) if step else []

    async def step(
        self, name: str, fn: Function, /, *args: Any, retries: int = 0, backoff: float = 0.5, type: Any = None
    ) -> Any:
        """`fn(*args)`, or its recorded result. It may run again after a crash, so give it no side effects."""
        current, type = self._pass, _type_of(fn, type)
        if retries:
            checks.integer(retries, "retries", minimum=0)
            backoff = checks.duration(backoff, "backoff", zero=True)
        step = current.begin(name, "step")
        if step and step.outcome:
            return results.decode(self.id, name, step.result, type)
        current.check_may_advance(name)
        with current.working_on(name):
            try:
                result = await self._try(name, fn, args, retries, backoff)
                data = results.encode(self.id, name, result)
                if type is None:
                    results.check_same(self.id, name, result, read_back := values.decode(data))
            except BaseException:
                current.free(name)
                raise
            await current.record(current.entry("done", "step", name, data))
        return read_back if type is None else results.decode(self.id, name, data, type)

    async def _try(self, name: str, fn: Function, args: tuple[Any, ...], retries: int, backoff: float) -> Any:
        current, call = self._pass, callbacks.as_async(fn, self._replica.tuning.threads)
        while True:
            try:
                return await call(*args)
            except _NOT_THE_STEPS_FAULT:
                raise
            except Exception as error:
                await current.record(current.entry("raised", "step", name, error=describe(error)))
                if not retries:
                    raise
            await asyncio.sleep(backoff)
            retries, backoff = retries - 1, min(2 * backoff, max(backoff, LONGEST_BACKOFF))

    async def transaction(self, name: str, fn: Function, /, *args: Any, type: Any = None) -> Any:
        """`fn(tx, *args)`, whose writes commit with the step, exactly once. A conflict runs it again."""
        current, type = self._pass, _type_of(fn, type)
        step = current.begin(name, "transaction")
        if step and step.outcome:
            return results.decode(self.id, name, step.result, type)
        current.check_may_advance(name)
        with current.working_on(name):
            try:
                data = await self._commit(name, fn, args, type)
            except Exception as error:
                current.free(name)
                if not isinstance(error, _NOT_THE_STEPS_FAULT):
                    await current.record(current.entry("raised", "transaction", name, error=describe(error)))
                raise
        return results.decode(self.id, name, data, type)

    async def _commit(self, name: str, fn: Function, args: tuple[Any, ...], type: Any) -> bytes:
        current, call = self._pass, callbacks.as_async(fn, self._replica.tuning.threads)
        pause = 0.001
        while True:
            tx = Transaction(self._replica, current.fence)
            try:
                async with tx:
                    result = await call(tx, *args)
                    data = results.encode(self.id, name, result)
                    if type is None:
                        results.check_same(self.id, name, result, values.decode(data))
                    tx._record(current.command(entry := current.entry("done", "transaction", name, data)))
            except VersionConflict as conflict:
                if not tx._lost_race(conflict):
                    raise
                await asyncio.sleep(pause * self._replica.random.random())
                pause = min(2 * pause, 0.1)
            else:
                current.remember(entry)
                return data

    async def effect(
        self,
        name: str,
        fn: Function,
        /,
        *args: Any,
        safe_to_repeat: bool = False,
        undo: Function | None = None,
        type: Any = None,
    ) -> Any:
        """`fn(*args)` at most once. After a crash inside it, raises `OutcomeUnknown`.

        With `safe_to_repeat` it is called again instead; pass it `run.key(name)` to make that so.
        """
        type = _type_of(fn, type)
        if undo is not None and not callable(undo):
            raise InvalidValue("undo must be a function that takes the effect's arguments.")
        self._pass  # noqa: B018  # raises outside the block
        return await self._effects.perform(name, fn, args, bool(safe_to_repeat), undo, type)

    async def compensate(self) -> None:
        """Undo the effects so far, newest first. If an undo fails the rest go on, then `UndoFailed`."""
        self._pass  # noqa: B018
        await self._effects.compensate()

    async def ask(self, name: str, prompt: Any, *, timeout: float | None = None, type: Any = None) -> Any:
        """Wait for `ws.runs.answer`, and return the answer. Raises `QuestionExpired` after `timeout`."""
        seconds, _ = None if timeout is None else checks.duration(timeout, "timeout", zero=True), self._pass
        row = await self._waits.wait(name, prompt, seconds, asking=True)

        def select(state: State) -> tuple[None, list[Held]]:
            return None, [] if row.answer is None else [row.answer]

        if found := (await self._replica.read(select))[1]:
            return results.decode(self.id, name, found[0], type)
        raise QuestionExpired(self.id, name)

    async def sleep(self, name: str, seconds: float) -> None:
        """The time counts from the first pass that got here."""
        seconds, _ = checks.duration(seconds, "seconds", zero=True), self._pass
        await self._waits.wait(name, None, seconds, asking=False)

    async def __aenter__(self) -> Self:
        replica, claim = self._replica, self._claim
        holding = await self._ownership.take()
        try:
            # A claim's later blocks go on with the same pass.
            if not (claim and self._current):
                row, recorded = await journal.load(replica, self.id)
                self._current = Pass(
                    replica, self.id, row, recorded, claim.task._row.cancelling if claim else None
                )
                self._effects, self._waits = Effects(self._current), Waits(self._current, claim)
        except BaseException:
            self._ownership.abandon()
            raise
        self._block = fences.Block(replica, holding, self.token)
        self._pass.fence = fences.current(replica)
        replica.owned_runs[self.id] = self._pass
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        ending = error
        try:
            if error is None or (isinstance(error, Exception) and not isinstance(error, _NEEDS_A_PERSON)):
                await self._turn_back_if_due(error)
        except BaseException as raised:
            ending = raised
        self._pass.fence = ()
        if self._replica.owned_runs.get(self.id) is self._pass:
            del self._replica.owned_runs[self.id]
        if self._block.leave(ending):
            self._ownership.abandon()
            self._replica.check()
            raise LeaseLost(self.token) from None
        if ending is None or isinstance(ending, Exception):
            await self._ownership.give_up(*_how_it_ended(ending))
        else:
            self._ownership.abandon()
        if ending is not error and ending is not None:
            raise ending

    async def _turn_back_if_due(self, error: BaseException | None) -> None:
        """A compensation that was cut short, or that a cancellation calls for, is never left to chance."""
        current, claim = self._pass, self._claim
        if isinstance(error, LeaseLost) or (claim and claim.lost) or is_suspension(error):
            return
        if error is None and not self._effects.all_reached and claim:
            return  # a later block of this claim has more effects
        was_due = current.must_turn_back
        if was_due:
            await self._effects.compensate(everything=True)
        if was_due and error is None:
            raise current.turning_back()


def _how_it_ended(error: Exception | None) -> tuple[RunEnd, str | None]:
    if error is None:
        return "done", None
    if isinstance(error, TaskCancelled):
        return "cancelled", error.why
    return "stuck" if isinstance(error, _NEEDS_A_PERSON) else "failed", describe(error)
