"""The real machine, driven one command at a time, with what must hold after any of them."""

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from coagent.machine import wire
from coagent.machine.fold import apply
from coagent.machine.leases import lease_key
from coagent.machine.state import FINISHED, STATUSES, Refusal, State
from coagent.machine.tasks import is_queued
from coagent.machine.writers import Barrier

WRITER = 1  # the position of its opening entry


def decided(state):
    return wire.encode(
        [state.records, state.record_keys, state.leases, state.board, state.timers, state.bulk]
    )


class Folding(RuleBasedStateMachine):
    """`twin` folds the same log, but now and then starts again from its own snapshot."""

    def __init__(self):
        super().__init__()
        self.state, self.twin, self.log = State(), State(), []
        self.clock = self.now = self.number = 0  # whole seconds, so that the model's sums are exact
        self.append(wire.frame(wire.Open(1, "ann")))

    def append(self, data):
        self.log.append(data)
        entry = len(self.log), (10**6 + self.clock) * 10**9, data
        (_, fold), (_, other) = apply(self.state, *entry), apply(self.twin, *entry)
        assert (fold.outcomes, fold.changes) == (other.outcomes, other.changes)
        return fold

    def submit(self, command, fence=()):
        """The outcome, or for a refusal its reason."""
        self.number += 1
        before, body = decided(self.state), wire.join_calls([wire.encode(wire.Call(command, fence))])
        fold = self.append(wire.frame(wire.Batch(WRITER, self.number, body)))
        if isinstance(outcome := fold.outcomes[0], Refusal):
            assert (decided(self.state), fold.changes) == (before, [])
            return outcome.reason
        return outcome

    @rule(seconds=st.sampled_from([1, 1, 2, 4, -100]))
    def move_the_stores_clock(self, seconds):
        self.clock += seconds
        self.now += max(0, seconds)
        self.submit(Barrier())
        self.time_passed()

    def time_passed(self):
        """For the model to fire its timers."""

    @rule(back=st.integers(0, 5))
    def repeat_an_entry_and_load_a_snapshot(self, back):
        before = decided(self.state)
        assert self.append(self.log[max(0, len(self.log) - 1 - back)]).changes == []
        assert decided(self.state) == before
        snapshot = wire.frame(wire.Snapshot("history", self.twin))
        self.twin = wire.decode_snapshot(wire.unframe(snapshot)).state

    @invariant()
    def a_snapshot_folds_alike(self):
        assert wire.encode(self.twin) == wire.encode(self.state)
        assert self.state.now == self.now

    @invariant()
    def the_indexes_of_records_and_leases_agree(self):
        leases, tickets = self.state.leases, {}
        for lease in sorted(leases.rows.values(), key=lambda lease: lease.ticket):
            assert leases.find(lease.ticket) is leases.rows[lease.token] is lease
            assert set(lease.owned or ()) == {
                o.ticket for o in leases.rows.values() if o.owner == lease.token
            }
            for name in lease.names if lease.kind != "claim" else ():
                tickets.setdefault(lease_key(lease.kind, name), []).append(lease.ticket)
        assert (leases.tickets, leases.keys) == (tickets, sorted(tickets))
        assert set(leases.tokens.values()) <= leases.rows.keys()
        assert self.state.record_keys == sorted(self.state.records)

    @invariant()
    def the_indexes_of_the_board_agree(self):
        board = self.state.board
        tasks = sorted(board.tasks.values(), key=lambda task: task.order)
        for status in STATUSES:
            assert set(board.by_status[status]) == {task.id for task in tasks if task.status == status}
        queued = {item[2] for heap in board.ready.values() for item in heap if is_queued(board, item)}
        assert queued == set(board.by_status["ready"])
        claims = {row.names[0]: token for token, row in self.state.leases.rows.items() if row.kind == "claim"}
        assert claims == {task.id: task.token for task in tasks if task.token or task.status == "claimed"}
        lines = {}
        for task in tasks:
            assert task.unmet == sum(board.tasks[id].status != "done" for id in task.after)
            assert set(task.dependants or ()) == {other.id for other in tasks if task.id in other.after}
            assert set(task.children or ()) == {other.id for other in tasks if other.parent == task.id}
            assert set(task.waiters or ()) == {other.id for other in tasks if task.id in (other.awaits or ())}
            if task.serial and task.status not in FINISHED:
                lines.setdefault(task.serial, []).append(task.id)
        assert {serial: line.ids for serial, line in board.lines.items()} == lines
        for line in board.lines.values():
            assert [id for id in line.ids if id in claims] == ([line.running] if line.running else [])
