"""Ask one question, start the agents, and print what they spent and found."""

import asyncio
import sys
from contextlib import AsyncExitStack
from tempfile import TemporaryDirectory

import coagent
from examples.processes import running
from examples.research.agents import BUDGET, PROMPT_TOKENS
from examples.research.library import SOURCES

PATIENCE = 90


async def main(url: str) -> None:
    async with coagent.connect(url, agent="user") as ws, AsyncExitStack() as stack:
        question = await ws.board.add("Is a tidal barrage worth its cost?", needs=["planner"])
        for role in ("planner", "researcher", "researcher", "writer"):
            await stack.enter_async_context(
                running(sys.executable, "-m", "examples.research.agents", url, role)
            )
        plan = await ws.board.wait(question.id, timeout=PATIENCE)
        report = await ws.board.wait("report", timeout=PATIENCE)

        scores, spent = await ws.case("sources"), await ws.records.get("tokens")
        for source in SOURCES:
            print(f"{source}: {scores.count(f'{source} hits')} of {scores.count(source)} searches paid off")
        print(f"After a trial of each, the planner chose: {plan['best source']}")
        print(
            f"Spent {spent.value if spent else 0} of {BUDGET} tokens. No budget for: {plan['not researched']}"
        )
        print(f"\nThe writer's prompt, {report['tokens']} of {PROMPT_TOKENS} tokens:\n\n{report['prompt']}")


with TemporaryDirectory() as folder:
    asyncio.run(main(f"{folder}/state.db"))
