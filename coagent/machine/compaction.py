"""The steps of compaction that every replica must agree on. Two compactions at once do no harm."""

from heapq import heapify

from msgspec import Struct

from coagent.machine import tasks, writers
from coagent.machine.bulk import Blob
from coagent.machine.command import Command, Fold
from coagent.machine.runs import open_waits
from coagent.machine.state import Outcome, SnapshotRow, State

TURN = 20.0  # how long one compaction keeps others from starting
ERASED_KEPT = 90 * 86_400
BEGUN = 1


def is_under_way(state: State, now: float) -> bool:
    return state.upkeep.begun is not None and now < state.upkeep.begun + TURN


def is_too_old(state: State, epoch: int) -> bool:
    """Whether a blob of that epoch may be deleted, and so may no longer be introduced."""
    return epoch <= state.upkeep.epoch - 2


class BeginCompaction(Command):
    """Gives `BEGUN`, unless someone else got there first."""

    epoch: int | None  # None begins whatever others are doing
    forget_after: float

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        state = fold.state
        if self.epoch is not None and (self.epoch != state.upkeep.epoch or is_under_way(state, state.now)):
            return None
        state.upkeep.begun = state.now
        state.bulk.filling += 1
        writers.forget_silent(state, self.forget_after, but=fold.writer)
        _drop_outdated(state)
        return BEGUN


def _drop_outdated(state: State) -> None:
    """Outdated entries in the heaps would pile up, and keep the names of deleted things."""
    board = state.board
    for heap in board.ready.values():
        if len(heap) > len(board.by_status["ready"]) or len(board.ready) > 1:  # else all of it is current
            heap[:] = dict.fromkeys(item for item in heap if tasks.is_queued(board, item))
            heapify(heap)
    state.timers = [timer for timer in state.timers if _is_set(state, *timer)]
    heapify(state.timers)
    state.erased = {mark: at for mark, at in state.erased.items() if at[1] > state.now - ERASED_KEPT}


def _is_set(state: State, due: float, kind: str, name: str) -> bool:
    if kind == "record":
        return name in state.records and state.records[name].expires == due
    if kind == "wait":
        return name in state.runs and any(wait.due == due for wait in open_waits(state.runs[name]).values())
    task = state.board.tasks.get(name)
    if task and kind == "timeout":
        return bool(task.token) and state.leases.rows[task.token].deadline == due
    return task is not None and task.not_before == due


class Pack(Struct, array_like=True, gc=False):
    segment: int
    blob: Blob
    erased: int


class AdoptPacks(Command):
    packs: list[Pack]

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        for pack in () if writers.saw_voided_entry(fold) else self.packs:
            segment = fold.state.bulk.segments.get(pack.segment)
            if segment and (segment.pack is None or pack.erased > segment.erased):
                segment.pack, segment.erased, segment.values = pack.blob, pack.erased, []
        return None


class Announce(Command):
    """Only after this may the log below the previous snapshot be trimmed."""

    snapshot: SnapshotRow
    weight: int  # of the log that the snapshot covers

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        upkeep = fold.state.upkeep
        if not upkeep.snapshots or upkeep.snapshots[-1].position < self.snapshot.position:
            upkeep.snapshots = [*upkeep.snapshots[-1:], self.snapshot]
            upkeep.epoch += 1
            upkeep.covered = self.weight
        upkeep.begun = None
        return None
