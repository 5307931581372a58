"""The one place that looks inside replicas: for digests of their state, their failures, and rare branches."""

import logging
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import blake2b
from typing import Any
from unittest.mock import patch

from coagent import Claim, CoagentError, Damaged, Indeterminate, LeaseLost, Unavailable
from coagent.board.work import Worker
from coagent.errors import OutcomeUnknown, RunCompensated, TaskCancelled
from coagent.failures import is_suspension
from coagent.machine import wire
from coagent.machine.command import Fold
from coagent.machine.state import Refusal
from coagent.replica import lifetime
from coagent.replica.replica import Replica
from coagent_simulations.history import History, Journal, Violation

DIGEST_EVERY = 16  # positions
# An agent that lets one of these escape is started again, as its supervisor would do.
WORTH_A_RESTART = (Unavailable, Indeterminate, LeaseLost)
# What faults, cancelling and undoing raise in a handler that has no bug.
HANDLERS_MAY_RAISE = (*WORTH_A_RESTART, TaskCancelled, RunCompensated, OutcomeUnknown)
_CALLERS = ("coagent_simulations.virtual.world", "coagent_simulations.own_agents", __name__)


def describe(error: BaseException) -> str:
    """The error first, then its traceback from where the agent was called."""
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals.get("__name__") in _CALLERS:
        frames = frames.tb_next
    where = "".join(traceback.format_exception(type(error), error, frames))
    while isinstance(error, BaseExceptionGroup):  # a task group's own message says nothing
        error = error.exceptions[0]
    return f"{type(error).__name__}: {error}\n\n{where}".strip()


def record_stray(journal: Journal, context: dict[str, Any]) -> None:
    """For an event loop's exception handler."""
    error = context.get("exception")
    journal.violation("no unexpected error", f"{context['message']}\n{describe(error) if error else ''}")


def record_exit(journal: Journal, error: BaseException | None) -> bool:
    """Gives whether to start the agent again."""
    if error is None:
        journal.record("note", "exited")
        return False
    if BaseExceptionGroup("", [error]).split(WORTH_A_RESTART)[1] is None:
        journal.record("note", "exited", error=type(error).__name__)
        return True
    journal.violation("no unexpected error", describe(error))
    return False


class ProbedReplica(Replica):
    journal: Journal
    on_fold: Callable[[Fold], None] | None = None
    _last_id = 0

    def applied(self, message: wire.Message, fold: Fold) -> None:
        if fold.state.position % DIGEST_EVERY == 0:
            self._digest()
        if isinstance(message, wire.Batch) and message.writer == self.writer.id:
            if not fold.writer:
                self._reached("batch in parts" if message.more else "repeated batch ignored")
            for outcome in fold.outcomes:
                if isinstance(outcome, Refusal):
                    self._reached(f"refusal: {outcome.reason}")
        if any(ticket in self.renewals.held for ticket in fold.challenged):
            self._reached("live holder challenged")
        if self.on_fold:
            self.on_fold(fold)
        super().applied(message, fold)

    def caught_up(self) -> None:
        super().caught_up()
        if self.writer.id and self.writer.id != self._last_id:
            if self._last_id:
                self._reached("forgotten writer returns")
            self._last_id = self.writer.id

    def jumped(self) -> None:
        self._reached("replica overtaken by a trim")
        self._digest()
        super().jumped()

    def merge_encoded(self, data: bytes, subject: object) -> None:
        if subject is None and not self.outbox.unsent:
            self._reached("outbox adopted")
        super().merge_encoded(data, subject)

    def stop(self, failure: CoagentError) -> None:
        if self.failure is None and str(failure) != lifetime.CLOSED:
            self.journal.violation("no unexpected error", describe(failure))
        super().stop(failure)

    def _reached(self, branch: str) -> None:
        self.journal.record("reached", branch)

    def _digest(self) -> None:
        digest = blake2b(wire.encode(self.state), digest_size=8).hexdigest()
        self.journal.record("state", "position", at=self.state.position, digest=digest)


class _Logged(logging.Handler):
    def __init__(self, journal: Callable[[], Journal]) -> None:
        super().__init__(logging.WARNING)
        self._journal = journal

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        cause = {"error": f"{type(error).__name__}: {error}"} if error else {}
        self._journal().record("note", "logged", message=record.getMessage(), **cause)
        if any(isinstance(each, Damaged) for each in (error, *(record.args or ()))):
            self._journal().violation("no unexpected error", f"{record.getMessage()} {error or ''}")


@contextmanager
def probing(
    journal: Callable[[], Journal], made: Callable[[ProbedReplica], None] | None = None
) -> Iterator[None]:
    """Connections made in the block report to `journal()`, and so does the library's logger."""

    def make(*arguments: Any) -> Replica:
        replica = ProbedReplica(*arguments)
        replica.journal = journal()
        if made:
            made(replica)
        return replica

    logger = logging.getLogger("coagent")
    with (
        patch.object(lifetime, "Replica", make),
        patch.object(logger, "handlers", [_Logged(journal)]),
        patch.object(logger, "propagate", False),
    ):
        yield


@contextmanager
def watching_handlers(
    journal: Callable[[], Journal], may_raise: tuple[type[Exception], ...]
) -> Iterator[None]:
    """`board.work` turns a handler's error into a failed attempt. In the block it is a violation too."""
    run, expected = Worker.run, (*HANDLERS_MAY_RAISE, *may_raise)

    async def run_watched(worker: Worker, *arguments: Any, **options: Any) -> None:
        handler = worker._handler

        async def handle(claim: Claim) -> Any:
            try:
                return await handler(claim)
            except Exception as error:
                if (
                    not (claim.lost or is_suspension(error))
                    and ExceptionGroup("", [error]).split(expected)[1]
                ):
                    journal().violation(
                        "no unexpected error",
                        f"The handler of task {claim.task.id!r} raised {describe(error)}\n\n"
                        "If it is meant to, list the error's class in may_raise=.",
                    )
                raise

        worker._handler = handle
        await run(worker, *arguments, **options)

    with patch.object(Worker, "run", run_watched):
        yield


def check(history: History) -> Iterator[Violation]:
    for event in history.find("violation"):
        yield Violation(event.name, event.data["message"], event.time, event.process)
    digests: dict[str, tuple[str, str]] = {}
    for event in history.find("state"):
        place = f"{event.name} {event.data['at']}"
        digest, first = digests.setdefault(place, (event.data["digest"], event.process))
        if digest != event.data["digest"]:
            message = f"{event.process} and {first} differ at {place}."
            yield Violation("replicas are identical", message, event.time, event.process)
            return
