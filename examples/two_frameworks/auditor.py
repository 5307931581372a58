"""An OpenAI Agents SDK agent. It takes billing tasks, and writes what it finds in the case file."""

import asyncio
import sys

from agents import Agent, RunConfig, Runner
from agents.testing import ScriptedModel, assistant_message, function_call

import coagent
from coagent.integrations.openai_agents import CoagentSession, tools

# In place of a real model, which would choose these calls by itself.
model = ScriptedModel(
    [
        [function_call("claim_task", {}, call_id="1")],
        [function_call("set_fact", {"case": "ticket-7", "field": "refund", "value": 40}, call_id="2")],
        [function_call("finish_task", {"id": "check", "result": "Charged twice."}, call_id="3")],
        [assistant_message("The invoice is checked.")],
    ]
)


async def main(url: str) -> None:
    async with coagent.connect(url, agent="auditor (OpenAI Agents SDK)") as ws:
        await Runner.run(
            Agent(name="auditor", model=model, tools=tools(ws, skills=["billing"])),
            "Claim a task and do it. Keep your findings in the case file ticket-7.",
            session=CoagentSession(ws, "auditor"),
            run_config=RunConfig(tracing_disabled=True),
        )


asyncio.run(main(sys.argv[1]))
