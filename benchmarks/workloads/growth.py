"""Whether cost, memory and storage stay level as a workspace grows and ages."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

import coagent
from benchmarks.processes import alone, meet, now, peak_megabytes, together
from benchmarks.rows import AtMost, Row, Sample, Trial, check, text
from benchmarks.workloads.steps import echo, take_steps
from benchmarks.workloads.tasks import BULK, Board

Call = Callable[[int], Awaitable[object]]
CONNECT, MEMORY = "s to connect", "MB of memory, peak"


async def add_tasks(ws: coagent.Workspace, count: int) -> None:
    for first in range(0, count, BULK):
        await Board(ws.board).add(range(first, min(count, first + BULK)))


async def add_records(ws: coagent.Workspace, count: int) -> None:
    for first in range(0, count, 1000):
        async with ws.transaction() as tx:
            for number in range(first, min(count, first + 1000)):
                tx.put(f"record/{number}", 0)


async def time_in_turn(trial: Trial, place: int, call: Call) -> list[float]:
    """The mean ms of a call in each round. The small and the large side take turns."""
    calls, means = trial.count(200), list[float]()
    for turn in range(trial.rounds * 2):
        await meet()
        if turn % 2 == place:
            start = now()
            for number in range(calls):
                await call(len(means) * calls + number)
            means.append((now() - start) * 1000 / calls)
    await meet()
    return means


async def among_tasks(trial: Trial, place: int, size: int) -> list[float]:
    async def call(number: int) -> None:
        await ws.board.add("noop")
        if claim := await ws.board.claim():
            await claim.complete()

    async with trial.connect(place) as ws:
        await add_tasks(ws, size)
        means = await time_in_turn(trial, place, call)
        counts = await ws.board.counts()
        check(counts["ready"] == size and counts["done"], "one task was done for each that was added")
    return means


async def among_records(trial: Trial, place: int, size: int) -> list[float]:
    async def call(number: int) -> None:
        await ws.records.update(f"record/{number * 7919 % size}", lambda value: value + 1)

    async with trial.connect(place) as ws:
        await add_records(ws, size)
        means = await time_in_turn(trial, place, call)
        total = sum(record.value for record in await ws.records.list("record/"))
        check(total == trial.rounds * trial.count(200), "no update is lost")
    return means


async def among_steps(trial: Trial, place: int, size: int) -> list[float]:
    async def call(number: int) -> None:
        check(await run.step(f"timed-{number}", echo, value) == value, "a step gives its result")

    value = text(1000)
    async with trial.connect(place) as ws, ws.run("long") as run:
        for first in range(0, size, 100):
            await asyncio.gather(
                *(run.step(str(n), echo, value) for n in range(first, min(size, first + 100)))
            )
        return await time_in_turn(trial, place, call)


def level(name: str, title: str, job: Callable[..., object], small: int, large: int) -> Row:
    def measure(trial: Trial) -> list[Sample]:
        means = together(
            partial(job, trial, 0, trial.count(small)), partial(job, trial, 1, trial.count(large))
        )
        return [
            {"times the cost": much / little, f"ms with {small:,}": little, f"ms with {large:,}": much}
            for little, much in zip(*means, strict=True)
        ]

    return Row(name, title, measure, goals=(AtMost(1.5),), once=True)


async def overwrite(trial: Trial) -> None:
    async def writer(key: str) -> None:
        record = await ws.records.put(key, text(100))
        for _ in range(trial.count(10_000)):
            record = await ws.records.put(key, value := text(100), version=record.version)
        stored = await ws.records.get(key)
        check(stored and stored.value == value, "the last overwrite is stored")

    async with trial.connect() as ws:
        await meet()
        await asyncio.gather(*(writer(f"record/{number}") for number in range(100)))


async def with_tasks(trial: Trial, count: int) -> None:
    async with trial.connect() as ws:
        await add_tasks(ws, count)


async def reconnect(trial: Trial, tasks: int) -> Sample:
    await meet()
    start = now()
    async with trial.connect() as ws:
        check((await ws.board.counts())["ready"] == tasks, "a new process sees every task")
        return {CONNECT: now() - start, MEMORY: peak_megabytes()}


def aged(trial: Trial) -> list[Sample]:
    """One history serves for both storage and connecting, because it is slow to make."""
    alone(overwrite, trial)
    stored, tasks = {"MB stored before the tasks": trial.megabytes_stored()}, trial.count(100_000)
    alone(with_tasks, trial, tasks)
    return [alone(reconnect, trial, tasks, fresh=True) | stored for _ in range(trial.rounds)]


async def write_bulk(trial: Trial) -> None:
    """25 agents, each with 50 runs and threads of 20 values of 20 kB."""

    async def agent(number: int) -> None:
        for conversation in range(trial.count(50, least=1)):
            name, values = f"{number}-{conversation}", [text(20_000) for _ in range(20)]
            await take_steps(ws, name, values)
            thread = await ws.thread(name)
            for value in values:
                await thread.append({"role": "assistant", "content": value})

    async with trial.connect() as ws:
        await meet()
        await asyncio.gather(*map(agent, range(25)))
    await meet()


async def stand_by(trial: Trial) -> Sample:
    async with trial.connect() as ws:
        await meet()
        await meet()
        await ws.refresh()
        peak = peak_megabytes()
        thread = await ws.thread(f"0-{trial.count(50, least=1) - 1}")
        check(len(await thread.messages()) == 20, "the idle process can read what was written")
    return {MEMORY: peak}


def bystander(trial: Trial) -> list[Sample]:
    return together(partial(stand_by, trial), partial(write_bulk, trial), fresh=True)[:1]


async def idle(trial: Trial) -> list[Sample]:
    samples = []
    async with trial.connect() as ws:
        await ws.records.put("key", 1)
        await meet()
        for _ in range(trial.rounds):
            start, used = now(), time.process_time()
            await asyncio.sleep(trial.seconds * 1.5)
            samples.append({"% of a core": 100 * (time.process_time() - used) / (now() - start)})
        check(await ws.records.get("key"), "the connection still works")
    return samples


ROWS = [
    level("many-tasks", "Add, claim and complete a task, among many", among_tasks, 1_000, 100_000),
    level("many-records", "Update a record, among many", among_records, 1_000, 100_000),
    level("many-steps", "One more step, in a long run", among_steps, 100, 10_000),
    Row(
        "aged",
        "1,000,000 overwrites of 100 records, then 100,000 tasks",
        aged,
        goals=(AtMost(1, CONNECT), AtMost(250, MEMORY)),
        once=True,
    ),
    Row(
        "bystander",
        "An idle process while another writes 1 GB of steps and messages",
        bystander,
        goals=(AtMost(150),),
        once=True,
    ),
    Row("idle", "An idle connection", partial(alone, idle), goals=(AtMost(1),), once=True),
]
