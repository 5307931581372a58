"""Transactions: reads that are checked, and writes that apply together, when the block ends."""

from __future__ import annotations

from contextlib import ExitStack
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, Unpack

from coagent import checks, fences, values
from coagent.blocks import AsyncBlock
from coagent.board.specs import TaskOptions, in_order, make_spec, traced
from coagent.decisions import decide
from coagent.errors import InvalidState, VersionConflict
from coagent.machine.claims import Complete
from coagent.machine.planning import AddTasks, TaskSpec
from coagent.machine.records import ABSENT, DeleteRecord, Increment, Number, Put, check_version
from coagent.machine.threads import Append
from coagent.machine.transactions import Commit, Write
from coagent.records import Record, check_lifetime, increment_command, read_record
from coagent.records import check_version as version_argument
from coagent.refusals import error_for
from coagent.replica.carrying import Tally, carry, carry_value
from coagent.replica.replica import Replica
from coagent.threads import Thread, append_command

if TYPE_CHECKING:
    from coagent.board.claim import Claim


class Transaction(AsyncBlock):
    """A conflict raises `VersionConflict` and writes nothing. Run the block again to retry."""

    def __init__(self, replica: Replica, fence: fences.FenceArgument = None) -> None:
        self._replica, self._fence = replica, fence
        self._reads: dict[str, int] = {}
        self._checked_at, self._tally = 0, Tally()
        self._records: dict[str, Put | DeleteRecord | Increment] = {}
        self._values: dict[str, bytes] = {}
        self._appends: list[Append] = []
        self._step: Write | None = None
        self._tasks: list[TaskSpec] = []
        self._completions: dict[int, tuple[Claim, Complete]] = {}
        self._entered = self._over = False

    async def get(self, key: str, *, type: Any = None) -> Record | None:
        """Sees this transaction's own puts and deletes."""
        replica, key = self._replica, self._key(key)
        if write := self._records.get(key):
            if isinstance(write, Increment):
                raise InvalidState(f"The total of {key!r} is not known before the transaction commits.")
            if isinstance(write, DeleteRecord):
                return None
            value = values.decode(self._values[key], type)
            return Record(key, value, write.version, replica.agent, replica.clock.moment())
        if not self._reads:
            await replica.reads.catch_up()
        record = await read_record(replica, key, type)
        self._reads.setdefault(key, record.version if record else ABSENT)
        if self._checked_at != replica.state.position:
            # Fail now, rather than let the caller act on values that never stood together.
            self._checked_at = replica.state.position
            for read, version in self._reads.items():
                if refusal := check_version(replica.state, read, version):
                    raise await error_for(replica, refusal)
        return record

    def put(self, key: str, value: Any, *, version: int | None = None, ttl: float | None = None) -> None:
        """Replaces what this transaction read, or `version`. With neither, it only creates."""
        key, data = self._key(key), values.encode(value)
        self._records[key] = Put(
            key, self._tally.count(carry(data), len(key)), self._replaces(key, version), check_lifetime(ttl)
        )
        self._values[key] = data

    def delete(self, key: str, *, version: int | None = None) -> None:
        key = self._key(key)
        self._records[key] = DeleteRecord(key, self._replaces(key, version))

    def increment(
        self, name: str, amount: Number = 1, *, maximum: Number | None = None, key: str | None = None
    ) -> None:
        name = self._key(name)
        if name in self._records:
            raise _mixed(name)
        self._records[name] = increment_command(name, amount, maximum, key, None)

    def append(self, thread: str | Thread, *messages: Any, key: str | None = None) -> None:
        self._check_open()
        name: Any = getattr(thread, "name", thread)
        self._appends.append(append_command(self._replica, name, messages, key, None, self._tally))

    def add_task(self, title: str, **options: Unpack[TaskOptions]) -> str:
        """Takes the arguments of `board.add`, and returns the id."""
        self._check_open()
        spec = make_spec(self._replica.random, title, **options)
        self._tally.count(spec.payload, len(title))
        self._tasks.append(spec)
        return spec.id

    def complete(self, claim: Claim, result: Any = None) -> None:
        self._check_open()
        self._completions.setdefault(claim.token, (claim, Complete(claim.token, carry_value(result))))

    @property
    def _has_step(self) -> bool:
        return self._step is not None

    def _record(self, step: Write) -> None:
        self._step = step

    def _lost_race(self, conflict: VersionConflict) -> bool:
        """Whether running again could end otherwise: what it read has changed since."""
        version = conflict.current.version if conflict.current else ABSENT
        return self._reads.get(conflict.key, version) != version

    def _check_open(self) -> None:
        if self._over or not self._entered:
            raise InvalidState("A transaction is used inside its own `with` block, once.")

    def _key(self, key: str) -> str:
        self._check_open()
        return checks.name(key, "A record's key")

    def _replaces(self, key: str, version: int | None) -> int:
        earlier = self._records.get(key)
        if isinstance(earlier, Increment):
            raise _mixed(key)
        if earlier:
            return earlier.version or ABSENT
        return self._reads.get(key, ABSENT) if version is None else version_argument(version)

    def _writes(self) -> list[Write]:
        writes: list[Write] = [*self._records.values(), *self._appends, *([self._step] if self._step else [])]
        if self._tasks:
            writes.append(AddTasks(in_order(traced(self._tasks))))
        return writes + [command for _, command in self._completions.values()]

    async def __aenter__(self) -> Self:
        self._over, self._entered = self._entered, True
        self._check_open()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._over = True
        if error is None and ((writes := self._writes()) or self._reads):
            with ExitStack() as stack:
                for claim, _ in self._completions.values():
                    stack.enter_context(claim._ending_elsewhere())
                fence = fences.current(self._replica, self._fence)
                await decide(self._replica, Commit(self._reads, writes), fence, patient=self._has_step)
                for claim, _ in self._completions.values():
                    claim._mark_ended()


def _mixed(key: str) -> InvalidState:
    return InvalidState(f"An increment must be its transaction's only write to {key!r}. Use get() and put().")
