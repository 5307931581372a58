"""A run, as its owner uses it."""

from __future__ import annotations

from hashlib import blake2b
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from coagent import checks, fences
from coagent.blocks import AsyncBlock
from coagent.errors import InvalidState, InvalidValue, LeaseLost, TaskCancelled, UndoFailed
from coagent.failures import describe, is_suspension
from coagent.machine.state import RunEnd
from coagent.replica.replica import Replica
from coagent.runs import effects, journal, steps
from coagent.runs.ownership import Ownership, Wait
from coagent.runs.passes import Function, Pass
from coagent.runs.waits import Waits

if TYPE_CHECKING:
    from coagent.board.claim import Claim


def _function(fn: Function) -> Function:
    if not callable(fn):
        raise InvalidValue(
            "A step or effect takes the function, then its arguments: step('plan', ask, prompt)."
        )
    return fn


class Run(AsyncBlock):
    """Enter it again after a crash, and what was recorded is returned without being done again."""

    def __init__(self, replica: Replica, id: str, ttl: float, wait: Wait, claim: Claim | None = None) -> None:
        self._replica, self._claim = replica, claim
        self.id = checks.name(id, "A run's id")
        self._ownership = Ownership(replica, self.id, ttl, wait, claim.token if claim else None)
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
        return await steps.step(
            self._pass, name, _function(fn), args, steps.Retries.checked(retries, backoff), type
        )

    async def transaction(self, name: str, fn: Function, /, *args: Any, type: Any = None) -> Any:
        """`fn(tx, *args)`, whose writes commit with the step, exactly once. A conflict runs it again."""
        return await steps.transaction(self._pass, name, _function(fn), args, type)

    async def effect(
        self,
        name: str,
        fn: Function,
        /,
        *args: Any,
        safe_to_repeat: bool = False,
        retries: int = 0,
        backoff: float = 0.5,
        undo: Function | None = None,
        type: Any = None,
    ) -> Any:
        """`fn(*args)` at most once. After a crash inside it, raises `OutcomeUnknown`.

        With `safe_to_repeat` it is called again instead, and `retries` more times if it raises. Pass it
        `run.key(name)` to make that safe.
        """
        if retries and not safe_to_repeat:
            raise InvalidValue("retries= would repeat the effect, so it needs safe_to_repeat=True.")
        if undo is not None and not callable(undo):
            raise InvalidValue("undo must be a function that takes the effect's arguments.")
        policy = steps.Retries.checked(retries, backoff) if safe_to_repeat else None
        return await effects.effect(self._pass, name, _function(fn), args, policy, undo, type)

    async def compensate(self) -> None:
        """Undo the effects so far, newest first. If an undo fails the rest go on, then `UndoFailed`."""
        self._pass.check_open()
        self._pass.check_outside("compensate()", "step", "transaction", "effect")
        await effects.compensate(self._pass)

    async def ask(self, name: str, prompt: Any, *, timeout: float | None = None, type: Any = None) -> Any:
        """Wait for `ws.runs.answer`, and return the answer. Raises `QuestionExpired` after `timeout`.

        An answer that does not fit `type` is put aside, and the question is open again.
        """
        seconds = None if timeout is None else checks.duration(timeout, "timeout", zero=True)
        return await self._waits().ask(name, prompt, seconds, type)

    async def sleep(self, name: str, seconds: float) -> None:
        """The time counts from the first pass that got here."""
        await self._waits().wait(name, None, checks.duration(seconds, "seconds", zero=True), asking=False)

    def _waits(self) -> Waits:
        return Waits(self._pass, self._claim)

    async def __aenter__(self) -> Self:
        replica, claim = self._replica, self._claim
        holding = await self._ownership.take()
        try:
            if not (claim and self._current):  # a claim's later blocks go on with the same pass
                cancelled = claim.task._row.cancelling if claim else None
                self._current = Pass(replica, self.id, *await journal.load(replica, self.id), cancelled)
            if claim and claim.lost:
                raise LeaseLost(claim.token)
        except BaseException:
            self._ownership.abandon()
            raise
        current, self._block = self._pass, fences.Block(replica, holding, self.token)
        current.fence, current.is_open = tuple(dict.fromkeys(fences.current(replica, claim))), True
        replica.owned_runs[self.id] = (self.token, current)
        if claim:
            claim._holding.cleanup = lambda: self._ownership.abandon(current)
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        current, ending, stuck = self._pass, error, None
        current.is_open = False
        try:
            if (error is None or isinstance(error, Exception)) and not self._is_lost(error):
                await current.until_effects_end()  # `gather` leaves them running when a sibling raises
                stuck = await self._turn_back_if_due(error)
        except BaseException as raised:
            ending = raised
        if self._replica.owned_runs.get(self.id) == (self.token, current):
            del self._replica.owned_runs[self.id]
        if self._claim:
            self._claim._holding.cleanup = None
        if self._block.leave(ending):
            self._ownership.abandon(current)
            self._replica.check()
            raise LeaseLost(self.token, f"ownership of run {self.id!r}") from None
        if ending is None or isinstance(ending, Exception):
            await self._ownership.give_up(*_how_it_ended(stuck or ending), current)
        else:
            self._ownership.abandon(current)
        if ending is not error and ending is not None:
            raise ending

    def _is_lost(self, error: BaseException | None) -> bool:
        rows = self._replica.state.leases.rows
        return is_suspension(error) or any(token not in rows for token in self._pass.fence)

    async def _turn_back_if_due(self, error: BaseException | None) -> UndoFailed | None:
        """A compensation that was cut short, or that a cancellation calls for, is never left to chance.

        Gives what is still owed, if a later block of the claim may yet reach it.
        """
        current = self._pass
        if _needs_a_person(error):
            return None
        was_due = current.must_turn_back
        if was_due and error is None and self._claim and (names := current.unreached()):
            return UndoFailed(self.id, dict.fromkeys(names, effects.UNREACHED))
        if was_due:
            await effects.compensate(current, everything=True)
        is_cancelled = current.cancelled is not None and not current.owed()
        if (was_due and error is None) or (is_cancelled and error and not isinstance(error, TaskCancelled)):
            raise current.turning_back() from error
        return None


def _needs_a_person(error: BaseException | None) -> BaseException | None:
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_needs_a_person, error.exceptions)), None)
    return error if isinstance(error, steps.NEEDS_A_PERSON) else None


def _how_it_ended(error: BaseException | None) -> tuple[RunEnd, str | None]:
    if error is None:
        return "done", None
    if isinstance(error, TaskCancelled):
        return "cancelled", error.why
    cause = _needs_a_person(error)
    return "stuck" if cause else "failed", describe(cause or error)
