"""One life of one agent, as a real process. Its one argument is an `Assignment` in JSON."""

import asyncio
import os
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from random import Random

import msgspec

import coagent
from coagent_simulations import probe, workload
from coagent_simulations.chaos.journals import open_journal
from coagent_simulations.history import Journal
from coagent_simulations.workload import Actor, Plan

WORKSPACE = "chaos"
TRY_AGAIN = 75  # as an exit code
TIMEOUT = 5.0
FORGET_AFTER = 4.0
COMPACT_AFTER = 64 * 1024


@dataclass(frozen=True)
class Assignment:
    agent: str
    process: str
    url: str
    folder: str
    origin: float
    seed: int
    plan: Plan


async def live(assignment: Assignment, journal: Journal) -> None:
    folder, agent = Path(assignment.folder), assignment.agent
    asyncio.get_running_loop().set_exception_handler(lambda _, context: probe.record_stray(journal, context))
    tuning = coagent.Tuning(
        compact_after=COMPACT_AFTER,
        merge_after=20,
        forget_after=FORGET_AFTER,
        outbox=folder / "outbox" / agent,
    )
    async with coagent.connect(assignment.url, WORKSPACE, agent, TIMEOUT, tuning=tuning) as ws:
        (folder / f"{agent}.ready").touch()
        actor = Actor(ws, journal, Random(assignment.seed), assignment.plan)
        await (workload.audit(actor) if agent == "audit" else workload.work(actor, (folder / "calm").exists))


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main() -> int:
    assignment = msgspec.json.decode(sys.argv[1], type=Assignment)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    journal = open_journal(Path(assignment.folder), assignment.process, assignment.origin)
    journal.record("note", "started")
    try:
        with probe.probing(lambda: journal):
            asyncio.run(live(assignment, journal))
    except (Exception, BaseExceptionGroup, asyncio.CancelledError) as error:
        return TRY_AGAIN if probe.record_exit(journal, error) else 1
    probe.record_exit(journal, None)
    return 0


if __name__ == "__main__":
    sys.exit(main())
