"""Writers: one connection each, known by the position of its opening entry."""

from coagent.machine import artifacts, expiry
from coagent.machine.command import Command, Fold
from coagent.machine.state import Outcome, State, WriterRow

WRITERS_KEPT = 10_000


def admit(state: State, nonce: int, agent: str, voided: int) -> int:
    if nonce not in state.nonces:
        state.nonces[nonce] = state.position
        state.writers[state.position] = WriterRow(agent, nonce, state.now, voided)
    return state.nonces[nonce]


def saw_voided_entry(fold: Fold) -> bool:
    """Whether this writer's state held something that a repair has taken out of ours."""
    state = fold.state
    return any(
        position < state.position for position in state.upkeep.voided[state.writers[fold.writer].voided :]
    )


def forget(state: State, id: int) -> None:
    writer = state.writers.pop(id)
    del state.nonces[writer.nonce]
    artifacts.drop_drafts(state, writer)
    for key in [key for key in state.board.idle if key[0] == id]:
        del state.board.idle[key]


def forget_silent(state: State, seconds: float, but: int) -> None:
    """A crashed process never says goodbye."""
    newest_first = sorted(state.writers, key=lambda id: -state.writers[id].seen)
    for rank, id in enumerate(newest_first):
        if id != but and (rank >= WRITERS_KEPT or state.writers[id].seen < state.now - seconds):
            forget(state, id)


class Leave(Command):
    """Takes effect after the rest of its batch."""

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        fold.leaving = True
        return None


def leave(fold: Fold) -> None:
    """What the writer still holds is released."""
    held = [row for row in fold.state.leases.rows.values() if row.writer == fold.writer and not row.owner]
    for lease in sorted(held, key=lambda lease: lease.granted):
        expiry.release(fold, lease)
    forget(fold.state, fold.writer)


class Barrier(Command):
    """Does nothing. Whoever has folded it has folded everything before it."""

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        return None
