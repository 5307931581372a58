"""The agents that earlier passes started side by side.

Such an agent is known by its inputs. If those vary between passes it looks new, and would do all its work
again. So a new one may start only when every earlier one of its name has come back.
"""

import asyncio
from collections import defaultdict
from functools import cached_property

from coagent import Run, RunChanged, values

PATIENCE = 5.0  # for the next of the earlier agents to come back
STEM = "agents/"


class Roll:
    """For the workspace's event loop."""

    def __init__(self, run: Run, prefix: str) -> None:
        self._run, self._prefix = run, prefix
        self._progress = asyncio.Event()

    @cached_property
    def _absent(self) -> defaultdict[str, set[str]]:
        absent: defaultdict[str, set[str]] = defaultdict(set)
        for name in self._run._pass.journal.steps:
            if name.startswith(STEM):
                absent[name.rpartition("/")[0]].add(name)
        return absent

    async def answer(self, agent: str, label: str) -> None:
        # Those inside a finished step never come back, so each step has a roll of its own.
        family = STEM + values.fingerprint([self._prefix, self._run._pass.enclosing(), agent]).hex()
        name, absent = f"{family}/{values.fingerprint(label).hex()}", self._absent[family]
        if name in absent:
            absent.remove(name)
            self._progress.set()
            return
        while absent:
            self._progress.clear()
            try:
                await asyncio.wait_for(self._progress.wait(), PATIENCE)
            except TimeoutError:
                raise RunChanged(
                    self._run.id,
                    agent,
                    "is an agent that has another prompt, deps or conversation_id than on an earlier pass, "
                    "and would repeat its tool calls (a fixed run_id would identify it)",
                ) from None
        await self._run.step(name, _nothing)


async def _nothing() -> None:
    """That the step is recorded says all."""
