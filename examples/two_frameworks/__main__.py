"""Start an OpenAI Agents SDK agent and an AutoGen agent on one board, and print what they did."""

import asyncio
import sys
from contextlib import AsyncExitStack
from tempfile import TemporaryDirectory

import coagent
from examples.processes import running

PATIENCE = 90


async def main(url: str) -> None:
    async with coagent.connect(url, agent="user") as ws, AsyncExitStack() as stack:
        await ws.board.add("Check invoice 881", id="check", payload="Charged 40 twice.", needs=["billing"])
        await ws.board.add("Answer the customer", id="answer", after=["check"], needs=["writing"])
        for agent in ("auditor", "writer"):
            await stack.enter_async_context(
                running(sys.executable, "-m", f"examples.two_frameworks.{agent}", url)
            )
        for id in ("check", "answer"):
            result = await ws.board.wait(id, timeout=PATIENCE)
            task = await ws.board.get(id)
            print(f"{task.title}, by {task.attempts[-1].agent}: {result}")
        for fact in (await ws.case("ticket-7")).values("refund"):
            print(f"The case file has refund = {fact.value}, from {fact.author}")


with TemporaryDirectory() as folder:
    asyncio.run(main(f"{folder}/state.db"))
