"""Durable steps beside DBOS."""

import asyncio
import sqlite3
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import coagent
from benchmarks.processes import alone, meet, now
from benchmarks.rows import Beats, Peer, Row, Sample, Trial, check, text

Timed = tuple[int, float]  # steps, and seconds


async def echo(value: str) -> str:
    return value


async def take_steps(ws: coagent.Workspace, run_id: str, values: list[str]) -> list[str]:
    async with ws.run(run_id) as run:
        return [await run.step(str(index), echo, value) for index, value in enumerate(values)]


async def ours(trial: Trial, runs: int, values: list[str]) -> Timed:
    """Waves of `runs` runs at once, until the time is up. The first wave warms up."""

    async def wave(number: int, values: list[str]) -> list[list[str]]:
        return await asyncio.gather(*(take_steps(ws, f"{number}-{run}", values) for run in range(runs)))

    async with trial.connect() as ws:
        await wave(0, values[:2])
        await meet()
        start, waves = now(), 0
        while (seconds := now() - start) < trial.seconds or not waves:
            await wave(waves := waves + 1, values)
        check(await wave(waves, [""] * len(values)) == [values] * runs, "a replay gives what was recorded")
    return waves * runs * len(values), seconds


def dbos(trial: Trial, runs: int, values: list[str]) -> Timed:
    """With plain functions: its async steps reach the same database driver through a thread."""
    from dbos import DBOS

    url = trial.url
    if not url.startswith("postgresql:"):
        with closing(sqlite3.connect(url)) as file:
            file.execute("PRAGMA journal_mode=WAL")  # much faster than the rollback journal, its default
            check(file.execute("PRAGMA synchronous").fetchone() == (2,), "SQLite syncs fully by default")
        url = f"sqlite:///{url}"
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})

    @DBOS.step()
    def step(index: int) -> str:
        return values[index]

    @DBOS.workflow()
    def workflow(steps: int) -> None:
        for index in range(steps):
            step(index)

    def wave(steps: int) -> list[Any]:
        handles = [DBOS.start_workflow(workflow, steps) for _ in range(runs)]
        for handle in handles:
            handle.get_result()
        return handles

    DBOS.launch()
    wave(2)
    start, waves = now(), 0
    while (seconds := now() - start) < trial.seconds or not waves:
        handles, waves = wave(len(values)), waves + 1
    for handle in handles:
        recorded = [row["output"] for row in DBOS.list_workflow_steps(handle.workflow_id)]
        check(recorded == values, "each step's result is recorded")
    return waves * runs * len(values), seconds


def in_turn(side: Callable[..., Any], trial: Trial) -> Sample:
    steps, seconds = alone(side, trial, 1, [text(1000) for _ in range(trial.count(500))])
    return {"ms a step": seconds * 1000 / steps}


def at_once(side: Callable[..., Any], trial: Trial) -> Sample:
    steps, seconds = alone(side, trial, 64, [text(1000) for _ in range(trial.count(30))])
    return {"steps/s": steps / seconds}


ON_FILE, ON_SERVER = "DBOS on SQLite", "DBOS on PostgreSQL"
ROWS = [
    Row(
        "step",
        "Durable steps of 1 kB, one after another",
        partial(in_turn, ours),
        (
            Peer(ON_FILE, "sqlite", partial(in_turn, dbos)),
            Peer(ON_SERVER, "postgres", partial(in_turn, dbos)),
        ),
        (Beats(2, (ON_FILE,), store="sqlite"), Beats(2, (ON_SERVER,), store="nats")),
    ),
    Row(
        "steps-64",
        "Durable steps of 1 kB, 64 runs at once",
        partial(at_once, ours),
        (Peer(ON_SERVER, "postgres", partial(at_once, dbos)),),
        (Beats(10, (ON_SERVER,)),),
    ),
]
