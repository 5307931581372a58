"""The board matches a model that keeps no index, and works every status out anew."""

from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from itertools import count

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, rule

from coagent.machine.claims import SUSPENDED, AwaitTasks, Complete, Fail, Take
from coagent.machine.expiry import Release
from coagent.machine.planning import AddTasks, Cancel, Link, Retry, TaskSpec
from coagent.machine.retention import Prune
from tests.properties.folding import Folding

ids = st.sampled_from("abcde")
steps = st.integers(1, 4)
OPTIONS = st.fixed_dictionaries(
    {
        "needs": st.sampled_from([(), (), ("sql",)]),
        "priority": st.integers(0, 1),
        "serial": st.sampled_from([None, "chat"]),
        "delay": st.sampled_from([None, None, None, 2]),
        "timeout": st.sampled_from([None, None, 2]),
        "max_attempts": st.integers(1, 3),
        "backoff": st.integers(0, 1),
    }
)


@dataclass
class Task:
    spec: TaskSpec
    age: int
    not_before: int
    after: set
    parent: str | None
    ending: str | None = None
    ended: int = 0
    token: int = 0
    started: int = 0
    failures: int = 0
    awaits: set = field(default_factory=set)
    settled: bool = False
    has_read: set = field(default_factory=set)


def waits_for(tasks, task):
    line = [(id, t) for id, t in tasks.items() if t.spec.serial and not t.ending and not task.ending]
    ahead = {id for id, other in line if other.spec.serial == task.spec.serial and other.age < task.age}
    return {id for id in task.after if tasks[id].ending != "done"} | task.awaits | ahead


def has_cycle(tasks):
    try:
        TopologicalSorter({id: waits_for(tasks, task) for id, task in tasks.items()}).prepare()
    except CycleError:
        return True
    return False


class BoardModel(Folding):
    def __init__(self):
        super().__init__()
        self.tasks, self.ages, self.last_token = {}, count(), 0

    def status(self, task):
        if task.ending or task.token:
            return task.ending or "claimed"
        line_is_busy = task.spec.serial and any(t.token and t.spec.serial for t in self.tasks.values())
        waits = line_is_busy or waits_for(self.tasks, task) or task.not_before > self.now
        return "blocked" if waits else "ready"

    def would_cycle(self, id, **changes):
        return has_cycle({**self.tasks, id: replace(self.tasks[id], **changes)})

    def end(self, task, ending):
        task.ending, task.ended, task.token, task.not_before, task.awaits = ending, self.now, 0, 0, set()
        for other in self.tasks.values():
            if task.spec.id in other.awaits:
                other.awaits = other.awaits - {task.spec.id} if ending == "done" or other.settled else set()

    def fail(self, task, retry=True):
        task.token, task.not_before = 0, self.now + task.spec.backoff * 2**task.failures
        task.failures += 1
        if not retry or task.failures == task.spec.max_attempts:
            self.end(task, "failed")

    def time_passed(self):
        for task in self.tasks.values():
            if task.token and task.spec.timeout and task.started + task.spec.timeout <= self.now:
                self.fail(task)

    @initialize(options=st.lists(OPTIONS, min_size=3, max_size=4))
    def begin_with_some_tasks(self, options):
        for id, chosen in zip("abcd", options, strict=False):
            self.add(id, set(), None, chosen)

    @rule(id=ids, after=st.sets(ids, max_size=2), parent=st.none() | ids, options=OPTIONS)
    def add(self, id, after, parent, options):
        parent = None if parent == id else parent
        spec = TaskSpec(id, id, b"", tuple(sorted(after)), parent=parent, **options)
        missing = id not in self.tasks and not {*after, *filter(None, [parent])} <= self.tasks.keys()
        assert self.submit(AddTasks([spec])) == ("missing" if missing else None)
        if not missing and id not in self.tasks:
            self.tasks[id] = Task(spec, next(self.ages), self.now + (spec.delay or 0), set(after), parent)
            if parent and self.tasks[parent].ending == "cancelled":
                self.end(self.tasks[id], "cancelled")

    def neighbour(self, id, steps):
        """Mostly another task that exists, since other choices are refused at once."""
        ring = sorted({*self.tasks, id}) if steps < 4 else "abcde"
        return ring[(ring.index(id) + steps) % len(ring)]

    @rule(id=ids, steps=steps)
    def link(self, id, steps):
        after = self.neighbour(id, steps)
        outcome, task = self.submit(Link(id, (after,))), self.tasks.get(id)
        if not task or after not in self.tasks:
            assert outcome == "missing"
        elif after in task.after:
            assert outcome is None
        elif task.ending or task.token:
            assert outcome in ("state", "cycle")
        elif self.would_cycle(id, after=task.after | {after}):
            assert outcome == "cycle"
        else:
            assert outcome is None
            task.after.add(after)

    @rule(skills=st.sampled_from([("sql",), ()]), id=st.none() | ids)
    def claim(self, skills, id):
        outcome = self.submit(Take(skills, 30, id=id))
        if id and (id not in self.tasks or self.tasks[id].token):
            assert outcome == ("held" if id in self.tasks else "missing")
            return
        ready = [task for task in self.tasks.values() if self.status(task) == "ready"]
        fitting = [
            task for task in ready if set(task.spec.needs) <= set(skills) and id in (None, task.spec.id)
        ]
        if not fitting:
            assert outcome is None
            return
        assert outcome > self.last_token
        best = min(fitting, key=lambda task: (-task.spec.priority, task.age))
        best.token = self.last_token = outcome
        best.started = self.now

    def some_claim(self, choice):
        if not any(task.token for task in self.tasks.values()):
            self.claim(("sql",), None)
        claimed = [task for task in self.tasks.values() if task.token]
        return claimed[choice % len(claimed)] if claimed else None

    @rule(choice=st.integers(0, 3), how=st.sampled_from(["complete", "fail", "give up", "release"]))
    def end_a_claim(self, choice, how):
        if task := self.some_claim(choice):
            token = task.token
            if how == "complete":
                assert self.submit(Complete(token, b"")) is None
                self.end(task, "done")
            elif how == "release":
                assert self.submit(Release(token)) is None
                task.token = 0
            else:
                assert self.submit(Fail(token, "no", how == "fail")) is None
                self.fail(task, how == "fail")
            assert self.submit(Complete(token, b"")) == "lost"

    @rule(choice=st.integers(0, 3), others=st.sets(steps, min_size=1, max_size=2), settled=st.booleans())
    def wait_for(self, choice, others, settled):
        if not (task := self.some_claim(choice)):
            return
        others = {self.neighbour(task.spec.id, steps) for steps in others}
        outcome = self.submit(AwaitTasks(task.token, tuple(sorted(others)), settled))
        if not others <= self.tasks.keys():
            assert outcome == "missing"
            return
        broken = not settled and any(self.tasks[id].ending in ("failed", "cancelled") for id in others)
        awaits = {id for id in others if not (broken or self.tasks[id].ending)}
        if self.would_cycle(task.spec.id, awaits=awaits):
            assert outcome == "cycle"
            return
        assert outcome == (SUSPENDED if awaits else None)
        task.has_read |= others
        if awaits:
            task.token, task.awaits, task.settled = 0, awaits, settled

    @rule(id=ids)
    def retry(self, id):
        outcome, task = self.submit(Retry(id)), self.tasks.get(id)
        if not task or task.ending not in ("failed", "cancelled"):
            assert outcome == ("state" if task else "missing")
        elif self.would_cycle(id, ending=None):
            assert outcome == "cycle"
        else:
            assert outcome is None
            task.ending, task.failures = None, 0

    @rule(id=ids)
    def cancel(self, id):
        assert self.submit(Cancel(id)) == (None if id in self.tasks else "missing")
        family = [id] if id in self.tasks else []
        for member in family:
            family += [id for id, task in self.tasks.items() if task.parent == member]
            if not self.tasks[member].ending:
                self.end(self.tasks[member], "cancelled")

    @rule(older_than=st.sampled_from([0, 3]))
    def prune(self, older_than):
        """A task that may yet run keeps its dependencies, its children and what it has waited for."""
        kept = [
            id for id, task in self.tasks.items() if not task.ending or task.ended > self.now - older_than
        ]
        for id in kept:
            if (task := self.tasks[id]).ending != "done":
                children = {child for child, other in self.tasks.items() if other.parent == id}
                kept += (task.after | task.has_read | children) - set(kept)
        assert self.submit(Prune(older_than)) == len(self.tasks) - len(kept)
        self.tasks = {id: task for id, task in self.tasks.items() if id in kept}
        for task in self.tasks.values():
            task.after, task.has_read = task.after & set(kept), task.has_read & set(kept)
            task.parent = task.parent if task.parent in kept else None

    @invariant()
    def statuses_match_and_no_tasks_wait_in_a_ring(self):
        real = {id: (task.status, task.token) for id, task in self.state.board.tasks.items()}
        assert real == {id: (self.status(task), task.token) for id, task in self.tasks.items()}
        assert not has_cycle(self.tasks)


TestBoard = BoardModel.TestCase
TestBoard.settings = settings(max_examples=200, stateful_step_count=50)
