"""The planner, the researcher and the writer. Each runs in a process of its own."""

import asyncio
import sys

import coagent
from examples.research.library import SOURCES, TOKENS_PER_SEARCH, TOPICS, search

BUDGET = 1000
PROMPT_TOKENS = 600


class Agent:
    def __init__(self, ws: coagent.Workspace) -> None:
        self.ws = ws

    async def planner(self, claim: coagent.Claim) -> dict[str, object]:
        """Entered again from the top after each wait, so its tasks have fixed ids."""
        trial, rest = TOPICS[:2], TOPICS[2:]
        await self._fan_out(claim, [(source, topic) for source in SOURCES for topic in trial])
        async with claim.run() as run:
            # The counters go on changing, so the choice is recorded.
            best = await run.step("choose a source", self._best_source)
        searches = await self._fan_out(claim, [(best, topic) for topic in rest])
        await self.ws.board.add(claim.task.title, id="report", needs=["writer"], after=[claim.task.id])
        skipped = [task.payload["topic"] for task in searches if task.status != "done"]
        return {"best source": best, "not researched": skipped}

    async def _fan_out(self, claim: coagent.Claim, searches: list[tuple[str, str]]) -> list[coagent.Task]:
        tasks = await self.ws.board.add_many(
            {
                "id": f"{source}/{topic}",
                "title": f"Search the {source} for {topic}",
                "payload": {"source": source, "topic": topic},
                "needs": ["researcher"],
                "parent": claim.task.id,
            }
            for source, topic in searches
        )
        return list((await claim.wait_for([task.id for task in tasks], settled=True)).values())

    async def _best_source(self) -> str:
        scores = await self.ws.case("sources")
        return max(SOURCES, key=lambda name: scores.count(f"{name} hits") / (scores.count(name) or 1))

    async def researcher(self, claim: coagent.Claim) -> None:
        task = claim.task
        source, topic = task.payload["source"], task.payload["topic"]
        try:
            # Paid before it is spent, and for each attempt, since each one searches.
            await self.ws.records.increment("tokens", TOKENS_PER_SEARCH, maximum=BUDGET)
        except coagent.BudgetExceeded as error:
            return await claim.fail(error, retry=False)
        finding = search(source, topic)
        scores, findings = await self.ws.case("sources"), await self.ws.case("findings")
        scores.increment(source, key=task.id)
        if finding:
            scores.increment(f"{source} hits", key=task.id)
            findings.set(topic, finding, source=source)

    async def writer(self, claim: coagent.Claim) -> dict[str, object]:
        context = await self.ws.context(
            claim.task.title,
            sources=[await self.ws.case("findings"), claim],
            system="Write a short report. Say where the sources disagree.",
            budget=PROMPT_TOKENS,
        )
        return {"prompt": context.text, "tokens": context.tokens}  # a real writer sends context.messages


async def main(url: str, role: str) -> None:
    async with coagent.connect(url, agent=role) as ws:
        await ws.board.work(getattr(Agent(ws), role), skills=[role])


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
