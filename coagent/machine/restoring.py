"""Filling an empty workspace with the state of another."""

import msgspec

from coagent.machine import artifacts
from coagent.machine.command import Change, Command, Fold
from coagent.machine.state import Outcome, Refusal, State

NUMBERS_PER_ENTRY = 1000
# These describe the log that a state lives in. The rest is what users stored.
_OF_THE_LOG = ("position", "timestamp", "clock", "cursor", "erased", "writers", "nonces", "upkeep")


def check_empty(state: State) -> Refusal | None:
    if state.cursor or state.bulk.segments or state.bulk.blobs:
        return Refusal("state", detail="The workspace is not empty. Restore into one with a new name.")
    return None


class Restore(Command):
    source: bytes

    def check(self, fold: Fold, fence: tuple[int, ...]) -> Refusal | None:
        return check_empty(fold.state)

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        state, source = fold.state, msgspec.msgpack.decode(self.source, type=State)
        for writer in source.writers.values():
            artifacts.drop_drafts(source, writer)
        for lease in source.leases.rows.values():
            lease.writer = 0
        source.board.idle = {}
        source.counter = max(source.counter, state.counter)
        source.counter_base = source.counter // NUMBERS_PER_ENTRY + 1
        for name in State.__struct_fields__:
            if name not in _OF_THE_LOG:
                setattr(state, name, getattr(source, name))
        for writer in state.writers.values():
            writer.seen = state.now
        state.upkeep.epoch, state.upkeep.begun = max(state.upkeep.epoch, source.upkeep.epoch), None
        fold.restored = True
        fold.changes.append(Change("workspace", "", "restored"))
        return None
