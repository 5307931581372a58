"""Three replicas, with delayed and repeated delivery, against a plain model."""

from contextlib import nullcontext

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

from tests.documents.network import Network, merge, sync

replicas = st.integers(0, 2)
handles = st.integers(0, 5)


class Replicas(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.network = Network()
        self.peers = [self.network.join(name) for name in "abc"]
        self.handles = [peer.handle() for peer in self.peers * 2]
        self.seen = [set() for _ in self.handles]
        self.writes, self.replaced, self.keys = set(), set(), set()

    @rule(handle=handles)
    def read(self, handle):
        self.seen[handle] |= {fact.value for fact in self.handles[handle].values("f")}

    @rule(handle=handles, times=st.integers(1, 2), staged=st.booleans())
    def write(self, handle, times, staged):
        with self.handles[handle].edit() if staged else nullcontext():
            for _ in range(times):
                value = len(self.writes)
                self.handles[handle].set("f", value)
                self.writes.add(value)
                self.replaced |= self.seen[handle]
                self.seen[handle].add(value)

    @rule(handle=handles)
    def unset(self, handle):
        self.handles[handle].unset("f")
        self.replaced |= self.seen[handle]

    @rule(handle=handles, key=st.sampled_from("wxyz"), amount=st.sampled_from([1, 0.1, 1e16]))
    def keyed(self, handle, key, amount):
        self.handles[handle].note(key, key=key)
        self.handles[handle].increment("once", key=key)
        self.handles[handle].increment("mixed", amount, key=key)
        self.keys.add(key)

    @rule(handle=handles, member=st.sampled_from("ab"), present=st.booleans())
    def membership(self, handle, member, present):
        case = self.handles[handle]
        (case.add if present else case.discard)("s", member)
        assert (member in case.members("s")) == present

    @rule(handle=handles, at=st.integers(0, 9), new=st.text("aé🌴", max_size=3), removed=st.integers(0, 2))
    def type_text(self, handle, at, new, removed):
        text = self.handles[handle].text("t")
        at %= len(str(text)) + 1
        text.delete(at, min(removed, len(text) - at))
        text.insert(at, new)

    @rule(sender=replicas, receiver=replicas, count=st.integers(0, 9), again=st.integers(0, 3))
    def deliver(self, sender, receiver, count, again):
        self.peers[sender].push()
        peer = self.peers[receiver]
        peer.position = max(0, peer.position - again)
        peer.pull(count)

    @rule(replica=replicas, cut=st.integers(0, 9))
    def load_snapshot(self, replica, cut):
        parts = [merge(self.network.log[:cut]), merge(self.network.log[cut:])]
        self.peers[replica].document.receive([merge(parts)] if cut % 2 else parts)

    def teardown(self):
        peers = [*self.peers, self.network.join("late")]
        sync(*peers)
        peers.append(self.network.join("restored"))
        peers[-1].document.receive([merge([merge(self.network.log[:5]), *self.network.log[5:]])])
        states = [
            (
                case.peek("f"),
                case.history("f"),
                case.notes(),
                case.members("s"),
                str(case.text("t")),
                case.count("mixed"),
            )
            for case in (peer.case for peer in peers)
        ]
        assert all(state == states[0] for state in states)
        assert {fact.value for fact in states[0][0]} == self.writes - self.replaced
        assert sorted(note.text for note in states[0][2]) == sorted(self.keys)
        assert {peer.case.count("once") for peer in peers} == {len(self.keys)}


TestReplicas = Replicas.TestCase
TestReplicas.settings = settings(derandomize=True, deadline=None, database=None, max_examples=80)
