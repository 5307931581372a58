from uuid import uuid4

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

import coagent
from coagent.integrations.pydantic_ai import CoagentDurability, durable


class Engine:
    name = "coagent"

    def __init__(self, ws):
        self.ws, self.started = ws, {}

    def durability(self):
        return CoagentDurability()

    async def run(self, agent, prompt):
        self.started[id := uuid4().hex] = agent, prompt
        return await self.enter(id, agent, prompt)

    async def recover(self, run, *, after=None):
        id = run.id if after is None else uuid4().hex
        if after is not None:
            await self.ws.runs.fork(run.id, id, before=run.units[after])
        return await self.enter(id, *self.started[run.id])

    async def enter(self, id, agent, prompt):
        try:
            async with self.ws.run(id) as run:
                with durable(run):
                    output = (await agent.run(prompt)).output
        except Exception as error:
            output = error
        steps = (await self.ws.runs.get(id)).steps
        done, failed = (
            [step.name for step in steps if step.status == status] for status in ("done", "failed")
        )
        return EngineRun(id, output, units=done, failed=failed)


class TestRunsAsADurableEngine(DurableEngineSuite):
    @pytest.fixture
    async def engine(self, shared_url, workspace):
        async with coagent.connect(shared_url, workspace) as ws:
            yield Engine(ws)
