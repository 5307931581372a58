"""Several writes that apply together, if nothing that their author read has changed."""

from coagent.machine.claims import Complete
from coagent.machine.command import Command, Fold
from coagent.machine.planning import AddTasks
from coagent.machine.records import DeleteRecord, Increment, Put, check_version
from coagent.machine.runs import Record
from coagent.machine.state import Outcome, Refusal
from coagent.machine.threads import Append

Write = Put | DeleteRecord | Increment | AddTasks | Append | Record | Complete


class Commit(Command):
    """Each write is checked against the state before any of them, so no two may touch one object."""

    reads: dict[str, int]
    writes: list[Write]

    def check(self, fold: Fold, fence: tuple[int, ...]) -> Refusal | None:
        for write in self.writes:
            if refusal := write.check(fold, fence):
                return refusal
        for key, version in self.reads.items():
            if refusal := check_version(fold.state, key, version):
                return refusal
        return None

    def apply(self, fold: Fold, fence: tuple[int, ...]) -> Outcome:
        for write in self.writes:
            write.apply(fold, fence)
        return None
