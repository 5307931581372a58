"""Shared state for LLM agents in many processes, with no lost writes."""

from coagent.artifacts import Artifact, Artifacts
from coagent.board.board import Board
from coagent.board.claim import Claim
from coagent.board.task import Attempt, Task
from coagent.connecting import connect, repair
from coagent.documents import Case, Fact, Note, Text
from coagent.errors import (
    BudgetExceeded,
    CoagentError,
    Conflicted,
    Damaged,
    DependencyCycle,
    EffectFailed,
    EventsMissed,
    HistoryChanged,
    Indeterminate,
    InvalidState,
    InvalidValue,
    LeaseHeld,
    LeaseLost,
    LimitExceeded,
    NotFound,
    OutcomeUnknown,
    QuestionExpired,
    Refused,
    RunChanged,
    RunCompensated,
    StaleRead,
    StoreFull,
    Suspended,
    TaskCancelled,
    TaskFailed,
    ThreadChanged,
    Unavailable,
    UndoFailed,
    UpgradeRequired,
    VersionConflict,
    WaitTimeout,
)
from coagent.events import Event
from coagent.leases import Lease, LeaseInfo
from coagent.machine.command import Kind
from coagent.machine.retention import Deletable
from coagent.machine.state import Status
from coagent.records import Record, Records
from coagent.repairs import Repair
from coagent.replica.tuning import Tuning
from coagent.runs.run import Run
from coagent.runs.runs import Runs
from coagent.runs.views import Question, RunInfo, StepInfo
from coagent.schemas import schema
from coagent.threads import Message, Summary, Thread, ThreadInfo
from coagent.transactions import Transaction
from coagent.workspace import Overview, Workspace

from coagent import sync  # isort: skip  # built on the names above

__all__ = [
    "Artifact",
    "Artifacts",
    "Attempt",
    "Board",
    "BudgetExceeded",
    "Case",
    "Claim",
    "CoagentError",
    "Conflicted",
    "Damaged",
    "Deletable",
    "DependencyCycle",
    "EffectFailed",
    "Event",
    "EventsMissed",
    "Fact",
    "HistoryChanged",
    "Indeterminate",
    "InvalidState",
    "InvalidValue",
    "Kind",
    "Lease",
    "LeaseHeld",
    "LeaseInfo",
    "LeaseLost",
    "LimitExceeded",
    "Message",
    "NotFound",
    "Note",
    "OutcomeUnknown",
    "Overview",
    "Question",
    "QuestionExpired",
    "Record",
    "Records",
    "Refused",
    "Repair",
    "Run",
    "RunChanged",
    "RunCompensated",
    "RunInfo",
    "Runs",
    "StaleRead",
    "Status",
    "StepInfo",
    "StoreFull",
    "Summary",
    "Suspended",
    "Task",
    "TaskCancelled",
    "TaskFailed",
    "Text",
    "Thread",
    "ThreadChanged",
    "ThreadInfo",
    "Transaction",
    "Tuning",
    "Unavailable",
    "UndoFailed",
    "UpgradeRequired",
    "VersionConflict",
    "WaitTimeout",
    "Workspace",
    "connect",
    "repair",
    "schema",
    "sync",
]
