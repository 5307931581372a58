"""Real replicas converge, and apply each write once, whatever becomes of their appends."""

import asyncio
import tempfile
import uuid
from contextlib import AsyncExitStack
from pathlib import Path
from unittest.mock import patch

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

import coagent
from coagent.machine.wire import encode
from coagent_transports import open_transport
from tests.support import Wire

agents = st.integers(0, 2)
RESEND = 0.002


class Replicas(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.runner, self.stack, self.url = asyncio.Runner(), AsyncExitStack(), f"memory://{uuid.uuid4().hex}"
        self.stack.enter_context(patch.multiple("coagent.replica.writer", FIRST_RESEND=RESEND, RETRY=RESEND))
        self.outbox = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.wires = [Wire(self.url) for _ in range(3)]
        self.store = self.runner.run(open_transport(self.url, "default"))
        self.workspaces = [self.runner.run(self.connect(wire)) for wire in self.wires]
        self.cases = [self.runner.run(ws.case("ticket")) for ws in self.workspaces]
        self.seen = [set() for _ in self.wires]
        self.notes, self.tasks, self.facts, self.replaced = [], [], set(), set()
        self.increments, self.claims = [], []

    async def connect(self, url):
        tuning = coagent.Tuning(outbox=self.outbox, threads=False)
        return await self.stack.enter_async_context(coagent.connect(url, timeout=60, tuning=tuning))

    def soon(self, call):
        return self.runner.get_loop().create_task(call)

    def merged(self, write):
        async def on_the_loop():
            return write()

        return self.runner.run(on_the_loop())

    @rule(agent=agents, fault=st.sampled_from([None, "lose", "hold", "cut", "deafen"]))
    def change_a_wire(self, agent, fault):
        wire = self.wires[agent]
        wire.losing, wire.held = fault == "lose", [] if fault == "hold" else None
        wire.connected, wire.hearing = fault != "cut", fault != "deafen"

    @rule(agent=agents, choice=st.integers(0, 50))
    def store_any_earlier_append_late_or_again(self, agent, choice):
        sent = self.wires[agent].sent
        self.runner.run(self.store.append(sent[-1 - choice % len(sent)]))

    @rule()
    def let_entries_move(self):
        self.runner.run(asyncio.sleep(3 * RESEND))

    @rule(agent=agents)
    def note_and_add_a_task(self, agent):
        self.notes.append(text := f"{agent}:{len(self.notes):03}")
        self.merged(lambda: self.cases[agent].note(text))
        self.tasks.append(self.merged(lambda: self.workspaces[agent].board.add_nowait(text)))

    @rule(agent=agents)
    def read_the_fact(self, agent):
        self.seen[agent] |= {fact.value for fact in self.cases[agent].values("owed")}

    @rule(agent=agents)
    def set_the_fact(self, agent):
        self.facts.add(value := len(self.facts))
        self.merged(lambda: self.cases[agent].set("owed", value))
        self.replaced |= self.seen[agent]
        self.seen[agent].add(value)

    @rule(agent=agents)
    def increment(self, agent):
        self.increments.append(self.soon(self.workspaces[agent].records.increment("n")))

    @rule(agent=agents)
    def claim(self, agent):
        self.claims.append(self.soon(self.workspaces[agent].board.claim(ttl=3600)))

    async def check_convergence(self):
        totals, claims = await asyncio.gather(*self.increments), await asyncio.gather(*self.claims)
        assert sorted(totals) == list(range(1, len(totals) + 1))
        claimed = sorted(claim.task.id for claim in claims if claim)
        await asyncio.gather(*(ws.flush() for ws in self.workspaces))
        newcomer = await self.connect(self.url)
        everyone, cases = [*self.workspaces, newcomer], [*self.cases, await newcomer.case("ticket")]
        for ws, case in zip(everyone, cases, strict=True):
            await ws.refresh()
            assert [record.value for record in await ws.records.list()] == sorted(totals)[-1:]
            assert sorted(task.id for task in await ws.board.list()) == sorted(self.tasks)
            assert sorted(task.id for task in await ws.board.list("claimed")) == claimed
            assert {fact.value for fact in case.values("owed")} == self.facts - self.replaced
            assert case.notes() == cases[-1].notes()
        by_author = sorted((note.text for note in cases[-1].notes()), key=lambda text: text[0])
        assert by_author == sorted(self.notes)
        assert len({encode([ws._replica.state.board, ws._replica.state.records]) for ws in everyone}) == 1

    def teardown(self):
        for agent in range(3):
            self.change_a_wire(agent, None)
        with self.runner:
            try:
                self.runner.run(self.check_convergence())
            finally:
                self.runner.run(self.stack.aclose())


TestReplicas = Replicas.TestCase
TestReplicas.settings = settings(max_examples=30, stateful_step_count=40)
