"""A decided write: submit the command, get past what need not refuse it, and raise what must."""

from collections.abc import Iterator
from contextlib import contextmanager

from coagent import contention
from coagent.errors import Indeterminate, Unavailable
from coagent.machine.state import Refusal
from coagent.machine.wire import AnyCommand
from coagent.refusals import error_for
from coagent.replica.renewals import Holding
from coagent.replica.replica import Fence, Replica


async def decide(
    replica: Replica, command: AnyCommand, fence: Fence, patient: bool = False
) -> int | bytes | None:
    turn: Holding | None = None
    contested: tuple[str, ...] = ()
    token = 0
    try:
        while True:
            outcome = await replica.submit(command, (*fence, token) if token else fence, patient)
            if not isinstance(outcome, Refusal):
                return outcome
            if outcome.reason == "held" and contention.is_turn(replica, outcome):
                contested = tuple(dict.fromkeys((*contested, outcome.subject)))
            elif outcome.reason == "held" and await contention.sit_out(replica, [outcome.token]):
                continue
            elif not (token and outcome.reason == "lost" and outcome.token == token):
                raise await error_for(replica, outcome)
            # Updates are taking turns on this record, and would starve a write that only retried.
            if turn:
                replica.holder.let_go(turn)
            turn, token = await contention.take_turn(replica, contested, replica.timeout, fence)
    finally:
        if turn:
            replica.holder.let_go(turn)


@contextmanager
def written(what: str) -> Iterator[None]:
    """Around what follows a commit, where `Unavailable` would falsely say that nothing was written."""
    try:
        yield
    except Unavailable as error:
        raise Indeterminate(f"{what}, but then the log went out of reach. Do not repeat the call.") from error
