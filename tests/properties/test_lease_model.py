"""Records and leases match a dict and one queue. Nested requests exclude each other and never deadlock."""

from dataclasses import dataclass
from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import invariant, precondition, rule

from coagent import values
from coagent.machine.expiry import Challenge, Extend, Release
from coagent.machine.leases import Acquire
from coagent.machine.records import ABSENT, DeleteRecord, Increment, Put
from coagent.machine.transactions import Commit
from tests.properties.folding import Folding

keys = st.sampled_from(["a", "a/x", "a/y/z", "b"])
names = st.lists(keys | st.sampled_from(["a/", "a/y/"]), min_size=1, max_size=2, unique=True).map(tuple)
choices = st.integers(0, 7)
TTL, GRACE, FOLLOW_UP, MAXIMUM = 2, 2, 2, 5


def covers(name, other):
    return name == other or (name.endswith("/") and other.startswith(name))


def overlap(some, others):
    return any(covers(a, b) or covers(b, a) for a in some for b in others)


@dataclass
class Request:
    ticket: int
    names: tuple
    expires: int
    token: int = 0
    challenged: int | None = None


@dataclass
class Record:
    value: int
    version: int
    expires: int | None


class LeaseModel(Folding):
    def __init__(self):
        super().__init__()
        self.queue, self.records, self.highest, self.tokens = [], {}, 0, []

    def rising(self, number):
        assert number > self.highest
        self.highest = number
        return number

    def grant(self):
        for place, request in enumerate(self.queue):
            if not request.token and not any(overlap(request.names, o.names) for o in self.queue[:place]):
                request.token = self.rising(self.state.leases.find(request.ticket).token)
                self.tokens.append(request.token)

    @rule(names=names, queue=st.booleans())
    def acquire(self, names, queue):
        outcome = self.submit(Acquire("lease", names, TTL, queue))
        if not queue and any(overlap(names, other.names) for other in self.queue):
            assert outcome == "held"
        else:
            self.queue.append(Request(outcome, names, self.now + TTL))
            self.grant()

    @precondition(lambda self: self.queue)
    @rule(choice=choices)
    def release(self, choice):
        ticket = self.queue.pop(choice % len(self.queue)).ticket
        assert [self.submit(Release(ticket)) for _ in range(2)] == [None, "lost"]
        self.grant()

    @precondition(lambda self: self.tokens)
    @rule(choice=choices)
    def renew(self, choice):
        [token] = self.fence(choice)
        holder = next((request for request in self.queue if request.token == token), None)
        assert self.submit(Extend(token)) == (None if holder else "lost")
        if holder:
            holder.expires, holder.challenged = self.now + TTL, None

    @precondition(lambda self: self.queue)
    @rule(pauses=st.lists(st.integers(0, 5), min_size=1, max_size=3), choice=choices)
    def challenge(self, pauses, choice):
        request = self.queue[choice % len(self.queue)]
        for pause in pauses:
            self.move_the_stores_clock(pause)
            self.submit(Challenge((request.ticket,)))
            if request.challenged is None or self.now > request.challenged + GRACE + FOLLOW_UP:
                request.challenged = self.now if self.now >= request.expires else None
            elif self.now >= request.challenged + GRACE:
                self.queue.remove(request)
                return self.grant()

    def fence(self, choice):
        return (self.tokens[-1 - choice % len(self.tokens)],) if self.tokens and choice is not None else ()

    def version(self, key):
        return self.records[key].version if key in self.records else ABSENT

    def obstacle(self, key, fence):
        if not set(fence) <= {request.token for request in self.queue}:
            return "lost"
        holders = [r.token for r in self.queue if r.token and any(covers(name, key) for name in r.names)]
        return "held" if set(holders) - set(fence) else None

    def store(self, key, value, expires):
        self.records[key] = Record(value, self.rising(self.state.records[key].version), expires)

    def time_passed(self):
        self.records = {k: r for k, r in self.records.items() if r.expires is None or r.expires > self.now}

    @rule(key=keys, stale=st.booleans(), ttl=st.sampled_from([None, 2]), holder=st.none() | choices)
    def put(self, key, stale, ttl, holder):
        fence = self.fence(holder)
        outcome = self.submit(Put(key, values.encode(1), self.version(key) + stale, ttl), fence)
        if refusal := self.obstacle(key, fence) or (stale and "version"):
            assert outcome == refusal
        else:
            self.store(key, 1, ttl and self.now + ttl)
            assert outcome == self.version(key)

    @rule(keys=st.lists(keys, min_size=3, max_size=3, unique=True), stale=st.booleans(), amount=choices)
    def read_one_delete_one_and_increment_one(self, keys, stale, amount):
        read, deleted, raised = keys
        old = self.records.get(raised, Record(0, ABSENT, None))
        writes = [
            DeleteRecord(deleted, self.version(deleted)),
            Increment(raised, values.encode(amount), values.encode(MAXIMUM)),
        ]
        outcome = self.submit(Commit({read: self.version(read) + stale}, writes))
        refusals = {self.obstacle(deleted, ()), self.obstacle(raised, ()), stale and "version"}
        refusals = set(filter(None, refusals | {old.value + amount > MAXIMUM and "budget"}))
        assert outcome in (refusals or {None})
        if not refusals:
            self.records.pop(deleted, None)
            self.store(raised, old.value + amount, old.expires)

    @invariant()
    def records_and_leases_match(self):
        records = {key: (values.decode(row.value), row.version) for key, row in self.state.records.items()}
        assert records == {key: (record.value, record.version) for key, record in self.records.items()}
        leases = {row.ticket: row.token if row.granted else 0 for row in self.state.leases.rows.values()}
        assert leases == {request.ticket: request.token for request in self.queue}


TestRecordsAndLeases = LeaseModel.TestCase
TestRecordsAndLeases.settings = settings(max_examples=50, stateful_step_count=40)


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 3), st.none() | names | names), min_size=10, max_size=40))
def test_nested_requests_exclude_each_other_and_every_wait_ends(steps):
    """Four callers each enter and leave blocks. One that waits does nothing until it is granted."""
    machine, stacks = Folding(), [[] for _ in range(4)]
    leases = machine.state.leases

    def is_waiting(stack):
        return bool(stack) and not leases.find(stack[-1]).granted

    for caller, wanted in steps:
        stack = stacks[caller]
        if wanted is None and stack:
            machine.submit(Release(stack.pop()))
        elif wanted and not is_waiting(stack):
            fence = tuple(leases.find(ticket).token for ticket in stack)
            outcome = machine.submit(Acquire("lease", wanted, 30, True), fence)
            if outcome == "cycle":
                assert fence
            else:
                stack.append(outcome)
        held = [lease.names for lease in leases.rows.values() if lease.granted]
        assert not any(overlap(*pair) for pair in combinations(held, 2))
        machine.the_indexes_of_records_and_leases_agree()

    while running := [stack for stack in stacks if stack and not is_waiting(stack)]:
        machine.submit(Release(running[0].pop()))
    assert leases.rows == {}
