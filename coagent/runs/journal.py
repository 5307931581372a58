"""A run's journal: what its owners recorded, in order, and what that adds up to for each step."""

from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct
from msgspec.msgpack import Decoder
from msgspec.structs import replace

from coagent.errors import NotFound
from coagent.machine import series
from coagent.machine.bulk import Held
from coagent.machine.state import RunRow, State
from coagent.replica.replica import Replica

StepKind = Literal["step", "transaction", "effect", "question", "sleep"]
Happening = Literal["done", "raised", "began", "failed", "reset", "compensating", "undone", "undo_failed"]
# A result that a person gave may be plain or typed. A refused one waits for code that names its type.
Shape = Literal["plain", "typed", "given", "refused"]


class Entry(Struct, array_like=True, omit_defaults=True, gc=False):
    happening: Happening
    kind: StepKind
    name: str
    author: str
    time: float
    data: bytes = b""  # the result, or the fingerprint of an effect's arguments
    shape: Shape = "plain"
    error: str | None = None
    undoable: bool = False


@dataclass(slots=True)
class Step:
    kind: StepKind
    author: str
    time: float
    entries: list[int] = field(default_factory=list)
    # "began" is an effect with no outcome. None has not started, or may start again.
    outcome: Literal["done", "began", "failed"] | None = None
    result: bytes = b""
    shape: Shape = "plain"
    fingerprint: bytes = b""
    errors: list[str] = field(default_factory=list)
    began_at: int = -1
    undoable: bool = False
    undone: bool = False
    undo_error: str | None = None


class Journal:
    def __init__(self) -> None:
        self.steps: dict[str, Step] = {}
        self.compensations: list[int] = []  # where each began
        self.length = 0

    def add(self, entry: Entry) -> None:
        index, self.length = self.length, self.length + 1
        if entry.happening == "compensating":
            self.compensations.append(index)
            return
        step = self.steps.get(entry.name)
        if step is None:
            step = self.steps[entry.name] = Step(entry.kind, entry.author, entry.time)
        step.entries.append(index)
        match entry.happening:
            case "done":
                step.outcome, step.result, step.author, step.time = (
                    "done",
                    entry.data,
                    entry.author,
                    entry.time,
                )
                step.shape = entry.shape
            case "raised":
                step.errors.append(entry.error or "")
            case "began":
                step.outcome, step.fingerprint, step.began_at = "began", entry.data, index
                step.kind, step.undoable = entry.kind, entry.undoable
            case "failed":
                step.outcome = "failed"
                step.errors.append(entry.error or "")
            case "reset":
                step.outcome, step.undoable, step.undone = None, False, False
            case "undone":
                step.undone, step.undo_error = True, None
            case "undo_failed":
                step.undo_error = entry.error


_decode = Decoder(Entry).decode


def find_run(state: State, id: str) -> RunRow:
    row = state.runs.get(id)
    if row is None:
        raise NotFound("run", id)
    return row


async def load(replica: Replica, id: str) -> tuple[RunRow, Journal]:
    def select(state: State) -> tuple[RunRow, list[Held]]:
        row = find_run(state, id)
        return replace(row), [*series.items(row.journal)]

    row, found = await replica.reads.read(select)
    journal = Journal()
    for data in found:
        journal.add(_decode(data))
    return row, journal
