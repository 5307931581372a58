"""The state of a workspace. A snapshot is this, encoded: it holds no set, so equal states are equal bytes.

`time`, `started` and `ended` are the store's clock in epoch seconds, for people to read.
Every deadline is in log time.
"""

from typing import Literal

from msgspec import Struct, field

from coagent.machine.bulk import Blob, Bulk, Held

Status = Literal["blocked", "ready", "claimed", "done", "failed", "cancelled"]
STATUSES: tuple[Status, ...] = ("blocked", "ready", "claimed", "done", "failed", "cancelled")
FINISHED = ("done", "failed", "cancelled")
Ending = Literal["done", "failed", "lost", "timeout", "cancelled"]
LeaseKind = Literal["lease", "turn", "claim", "run"]
TimerKind = Literal["delay", "timeout", "record", "wait"]
RunEnd = Literal["done", "failed", "stuck", "cancelled"]
WaitStatus = Literal["open", "answered", "expired", "over"]
Reason = Literal[
    "lost", "held", "version", "budget", "missing", "cycle", "state", "value", "limit", "stale_blob", "length"
]
Names = dict[str, None]  # a set that keeps its order


class Row(Struct, array_like=True, omit_defaults=True, gc=False):
    """Rows refer to each other by name, so the garbage collector need not look at them."""


class Refusal(Row):
    reason: Reason
    subject: str = ""
    detail: str = ""
    token: int = 0
    path: tuple[str, ...] = ()
    value: bytes = b""


Outcome = int | bytes | Refusal | None


class WriterRow(Row):
    agent: str
    nonce: int
    seen: float
    voided: int = 0
    number: int = 0  # of its last batch
    outcomes: list[Outcome] = field(default_factory=list)
    parts: list[bytes] = field(default_factory=list)  # of a batch too large for one entry
    drafts: dict[int, list[Held]] = field(default_factory=dict)  # artifacts on their way in
    merged_tasks: int = 0  # the serial of the last


class RecordRow(Row):
    value: Held
    version: int
    author: str
    time: float
    expires: float | None = None
    keys: Names | None = None  # of the increments so far


class LeaseRow(Row):
    token: int
    kind: LeaseKind
    names: tuple[str, ...]
    writer: int  # 0 when it outlives its connection
    agent: str
    ttl: float
    expires: float
    started: float
    ticket: int  # its place in the queue; the token too, until a grant after waiting gives a new one
    granted: bool = True
    deadline: float | None = None  # a task's timeout
    challenged: float | None = None
    owner: int = 0  # the claim that it ends with
    owned: dict[int, None] | None = None  # by ticket
    within: tuple[int, ...] = ()  # what its caller holds while it waits
    passes: tuple[int, ...] = ()  # earlier tickets that it need not wait for


class Leases(Row):
    rows: dict[int, LeaseRow] = field(default_factory=dict)  # by token
    tokens: dict[int, int] = field(default_factory=dict)  # by ticket, where the two differ
    tickets: dict[str, list[int]] = field(default_factory=dict)  # by key, oldest first
    keys: list[str] = field(default_factory=list)  # sorted

    def find(self, ticket: int) -> LeaseRow | None:
        """By ticket or token."""
        return self.rows.get(self.tokens.get(ticket, ticket))


class AttemptRow(Row):
    agent: str
    started: float
    ended: float
    outcome: Ending
    error: str | None = None


class TaskRow(Row):
    id: str
    title: str  # until its card has one
    payload: Held
    order: int
    author: str
    time: float
    status: Status = "blocked"
    attempts: tuple[AttemptRow, ...] = ()
    result: Held | None = None
    finished: float | None = None
    token: int = 0
    after: tuple[str, ...] = ()
    unmet: int = 0  # how many of `after` are not done
    dependants: Names | None = None
    needs: tuple[str, ...] = ()
    priority: int = 0
    max_attempts: int = 3
    backoff: float = 0.5
    failures: int = 0
    error: str | None = None
    timeout: float | None = None
    not_before: float | None = None
    parent: str | None = None
    children: Names | None = None
    serial: str | None = None
    awaits: Names | None = None  # the unfinished tasks that it gave up its claim for
    awaits_settled: bool = False
    waiters: Names | None = None
    readers: Names | None = None  # every task that has waited for it, and may do so again on a retry
    read: Names | None = None  # every task that it has waited for
    trace: str | None = None
    parked: tuple[str, ...] = ()  # the questions and sleeps that it gave up its claim for
    cancelling: str | None = None  # why; it runs once more, to undo its effects


class Line(Row):
    """The unfinished tasks of one `serial` value, oldest first."""

    ids: list[str] = field(default_factory=list)
    running: str | None = None


class Board(Row):
    tasks: dict[str, TaskRow] = field(default_factory=dict)
    by_status: dict[Status, Names] = field(default_factory=lambda: {status: {} for status in STATUSES})
    # A heap for each set of needs. Only its top is sure to be ready still.
    ready: dict[tuple[str, ...], list[tuple[int, int, str]]] = field(default_factory=dict)
    lines: dict[str, Line] = field(default_factory=dict)
    idle: dict[tuple[int, tuple[str, ...]], None] = field(default_factory=dict)  # writer, skills; newest last


class DocumentRow(Row):
    updates: list[Held]
    merged: int = 0  # how many updates compaction has merged away
    expires: float | None = None  # from then on it holds an expired value, for compaction to erase


class ArtifactRow(Row):
    chunks: list[Held]
    size: int
    sha256: str
    version: int
    author: str
    time: float
    written: float


class ThreadRow(Row):
    messages: bytearray  # a series
    generation: int
    keys: dict[str, int] | None = None  # with the length that each append left
    summary: Held | None = None
    covered: int = 0


class WaitRow(Row):
    """A question or, without a prompt, a sleep."""

    fingerprint: bytes
    at: int  # the journal's length when it began
    time: float
    status: WaitStatus = "open"
    due: float | None = None
    ended: float | None = None
    prompt: Held | None = None
    answer: Held | None = None
    answered_by: str | None = None
    rejected: str | None = None  # why the last answer was put aside
    yes_or_no: bool = False


class RunRow(Row):
    seed: bytes
    journal: bytearray  # a series
    author: str
    time: float
    end: RunEnd | None = None  # of the last pass
    finished: float | None = None
    of_task: bool = False
    has_effects: bool = False
    owes_undo: bool = False  # it has effects that a compensation would undo
    error: str | None = None
    waits: dict[str, WaitRow] | None = None
    inherited: int = 0  # how many entries a fork began with
    forked_from: str | None = None
    within: Names | None = None  # the tasks and runs inside which it was entered


class SnapshotRow(Row):
    blob: Blob
    position: int


class Upkeep(Row):
    epoch: int = 0  # how many snapshots have been announced
    snapshots: list[SnapshotRow] = field(default_factory=list)  # the last two
    weight: int = 0  # the cost of folding the whole log
    covered: int = 0  # the part of that which the last snapshot saves
    begun: float | None = None
    voided: list[int] = field(default_factory=list)


class State(Struct, array_like=True):
    position: int = 0
    timestamp: int = 0  # of the entry at `position`
    clock: int = 0  # the timestamp of our last entry, which strays do not move
    now: float = 0.0  # log time
    counter: int = 0  # the last version or token
    counter_base: int = 0
    cursor: int = 0  # how many changes there have been
    writers: dict[int, WriterRow] = field(default_factory=dict)
    nonces: dict[int, int] = field(default_factory=dict)
    timers: list[tuple[float, TimerKind, str]] = field(default_factory=list)  # a heap; some are outdated
    upkeep: Upkeep = field(default_factory=Upkeep)
    bulk: Bulk = field(default_factory=Bulk)
    records: dict[str, RecordRow] = field(default_factory=dict)
    record_keys: list[str] = field(default_factory=list)  # sorted
    leases: Leases = field(default_factory=Leases)
    board: Board = field(default_factory=Board)
    documents: dict[str, DocumentRow] = field(default_factory=dict)
    erased: dict[bytes, tuple[int, float]] = field(default_factory=dict)  # a deleted document's cursor, time
    artifacts: dict[str, list[ArtifactRow]] = field(default_factory=dict)  # versions, oldest first
    threads: dict[str, ThreadRow] = field(default_factory=dict)
    runs: dict[str, RunRow] = field(default_factory=dict)
    asking: Names = field(default_factory=dict)  # the runs that have an open question
