"""Folding past voided entries: a later call does what its caller was told that it did, or nothing."""

from msgspec.structs import replace

from coagent.machine import claims, documents, leases, planning, records, runs, wire
from coagent.machine.command import Fold
from coagent.machine.fold import apply_call
from coagent.machine.receipts import REFUSED, Receipt
from coagent.machine.state import Outcome, Refusal, RunRow

_SKIPPED = Refusal("state")
_KEPT_KINDS = ("task", "record", "artifact", "thread", "run")


class Replay:
    def __init__(self, receipts: dict[int, Receipt], voided: list[int], seed: bytes) -> None:
        self._receipts, self._first_voided, self._seed = receipts, min(voided, default=None), seed
        self.dropped = 0
        self.doubtful: dict[tuple[str, str], None] = {}

    def apply_calls(self, fold: Fold, calls: list[wire.Call]) -> list[Outcome]:
        position = fold.state.position
        if self._first_voided is None or position < self._first_voided:
            return [apply_call(fold, call) for call in calls]
        if (receipt := self._receipts.get(position)) is None:
            return [self._guess(fold, call) for call in calls]
        claimed, outcomes = iter(receipt.claimed), list[Outcome]()
        for call, told in zip(calls, receipt.outcomes, strict=True):
            if told == REFUSED or (not told and isinstance(call.command, claims.Take | runs.Answer)):
                outcomes.append(_SKIPPED)
                continue
            if isinstance(call.command, claims.Take):
                call = replace(call, command=replace(call.command, id=next(claimed)))
            outcomes.append(self._repeat(fold, call, told))
            self.dropped += isinstance(outcomes[-1], Refusal)
        return outcomes

    def _repeat(self, fold: Fold, call: wire.Call, told: int) -> Outcome:
        command, state = call.command, fold.state
        if isinstance(command, runs.Record):
            return self._keep(fold, command)
        if isinstance(command, runs.Own):
            state.runs.setdefault(command.names[0], RunRow(command.seed, bytearray(), fold.agent, fold.time))
        if isinstance(command, claims.Take | leases.Acquire | records.Put):
            # Later calls name it by its number.
            if state.counter >= told and not isinstance(command, records.Put):
                return _SKIPPED
            state.counter = max(state.counter, told - 1)
        return apply_call(fold, call)

    def _keep(self, fold: Fold, record: runs.Record) -> Outcome:
        """A journal is kept even where its owner's lease is lost, or its effects would happen again."""
        if record.run not in fold.state.runs:
            seed = self._seed + fold.state.position.to_bytes(8)
            fold.state.runs[record.run] = RunRow(seed, bytearray(), fold.agent, fold.time)
            self.doubtful["run", record.run] = None  # its keys are new
        return record.apply(fold, ())

    def _guess(self, fold: Fold, call: wire.Call) -> Outcome:
        """For a writer's last batch, if it never said goodbye."""
        if isinstance(call.command, claims.Take):
            return _SKIPPED
        before, command = len(fold.changes), call.command
        if isinstance(command, runs.Record) and command.starts_effect:  # at worst, a person is asked
            outcome = self._keep(fold, command)
        else:
            outcome = apply_call(fold, call)
        if not isinstance(command, documents.Edit | planning.MergeTask):  # those are never refused
            changes = fold.changes[before:]
            self.doubtful |= {(c.kind, c.name): None for c in changes if c.kind in _KEPT_KINDS}
        return outcome
