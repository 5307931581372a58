"""The task board beside saq on Redis and pgqueuer on PostgreSQL."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from statistics import median, quantiles
from typing import Any, Literal, Protocol

import coagent
from benchmarks.processes import alone, meet, now, together
from benchmarks.rows import Beats, Peer, Row, Sample, Trial, check

Status = Literal["ready", "done"]
Handler = Callable[[int], None]  # is given each task's number
BULK = 5_000  # tasks in one call
PAUSE = 0.008  # between tasks, for the worker to fall idle


class Queue(Protocol):
    async def add(self, numbers: range) -> None: ...

    async def work(self, handler: Handler, concurrency: int, stop: asyncio.Event | None) -> None:
        """Until `stop` is set, or without one until the queue is empty."""

    async def count(self, status: Status) -> int: ...


Opener = Callable[[Trial], AbstractAsyncContextManager[Queue]]


class Board:
    def __init__(self, board: coagent.Board) -> None:
        self._board = board

    async def add(self, numbers: range) -> None:
        await self._board.add_many({"title": "noop", "payload": number} for number in numbers)

    async def work(self, handler: Handler, concurrency: int, stop: asyncio.Event | None) -> None:
        async def noop(claim: coagent.Claim) -> None:
            handler(claim.task.payload)

        await self._board.work(noop, concurrency=concurrency, until_idle=not stop, stop=stop)

    async def count(self, status: Status) -> int:
        return (await self._board.counts())[status]


class Saq:
    def __init__(self, queue: Any) -> None:
        self._queue = queue

    async def add(self, numbers: range) -> None:
        # It has no call for many. Without timeout=0 it would set a timer for each job, which ours lack.
        await asyncio.gather(*(self._queue.enqueue("noop", number=number, timeout=0) for number in numbers))

    async def work(self, handler: Handler, concurrency: int, stop: asyncio.Event | None) -> None:
        from saq import Worker

        async def noop(context: Any, *, number: int) -> None:
            handler(number)

        burst: dict[str, Any] = {} if stop else {"burst": True, "dequeue_timeout": 0.1}
        worker: Any = Worker(self._queue, [("noop", noop)], concurrency=concurrency, **burst)
        working = asyncio.create_task(worker.start())
        if stop:
            await stop.wait()
            worker.event.set()
        await working

    async def count(self, status: Status) -> int:
        import saq

        wanted = saq.Status.COMPLETE if status == "done" else saq.Status.QUEUED
        return len({job.key async for job in self._queue.iter_jobs([wanted], batch_size=1000)})


class Pgqueuer:
    def __init__(self, connection: Any, capped: bool) -> None:
        from pgqueuer import Queries

        self._connection, self._capped = connection, capped
        self.queries = Queries.from_asyncpg_connection(connection)

    async def add(self, numbers: range) -> None:
        payloads: list[bytes | None] = [b"%d" % number for number in numbers]
        await self.queries.enqueue(["noop"] * len(numbers), payloads, [0] * len(numbers))

    async def work(self, handler: Handler, concurrency: int, stop: asyncio.Event | None) -> None:
        from pgqueuer import QueueManager
        from pgqueuer.domain.types import QueueExecutionMode

        class Started(QueueManager):
            async def verify_structure(self) -> None:
                """Checking the schema is start-up, which is not timed."""

        manager = Started(self.queries)
        manager.shutdown = stop or manager.shutdown

        @manager.entrypoint("noop")
        async def noop(job: Any) -> None:
            handler(int(job.payload))

        await manager.run(
            mode=QueueExecutionMode.continuous if stop else QueueExecutionMode.drain,
            # Half the cap is the largest batch that it allows. Uncapped, it gains from a large one.
            batch_size=concurrency // 2 if self._capped else 100,
            max_concurrent_tasks=concurrency if self._capped else None,
        )

    async def count(self, status: Status) -> int:
        # Counting comes between filling and draining, so the planner knows the table as it would in service.
        await self._connection.execute("ANALYZE")
        rows = "pgqueuer_log WHERE status = 'successful'" if status == "done" else "pgqueuer"
        return int(await self._connection.fetchval(f"SELECT count(*) FROM {rows}"))


@asynccontextmanager
async def board(trial: Trial, workspace: int = 0) -> AsyncIterator[Queue]:
    async with trial.connect(workspace) as ws:
        yield Board(ws.board)


@asynccontextmanager
async def saq_queue(trial: Trial) -> AsyncIterator[Queue]:
    import saq

    queue = saq.Queue.from_url(trial.url)
    # A starting worker sweeps, and can abort a job that is just being taken. This one stands for a minute.
    await queue.sweep()
    logging.getLogger("saq").setLevel(logging.ERROR)  # it warns of its own upkeep tasks at each stop
    yield Saq(queue)
    await queue.disconnect()


@asynccontextmanager
async def pgqueuer(trial: Trial, capped: bool = False) -> AsyncIterator[Queue]:
    import asyncpg  # type: ignore[import-untyped]

    connection = await asyncpg.connect(trial.url)
    queue = Pgqueuer(connection, capped)
    async with queue.queries.schema_lock():
        if not await queue.queries.schema_is_installed():
            await queue.queries.install()
    yield queue
    await connection.close()


async def fill(opener: Opener, trial: Trial, tasks: int) -> Sample:
    async with opener(trial) as queue:
        await meet()
        start = now()
        for first in range(0, tasks, BULK):
            await queue.add(range(first, min(tasks, first + BULK)))
        seconds = now() - start
        check(await queue.count("ready") == tasks, "every task is queued")
    return {"tasks/s": tasks / seconds}


async def drainer(
    opener: Opener, trial: Trial, concurrency: int
) -> tuple[float, dict[int, float], int, float]:
    """When it began, when each task ran, how many ran, and when a board was seen to be done."""
    runs: list[tuple[int, float]] = []
    async with opener(trial) as queue:
        await meet()
        start = now()
        await queue.work(lambda number: runs.append((number, now())), concurrency, None)
        end = now() if isinstance(queue, Board) else 0
        await meet()
    return start, dict(runs), len(runs), end


async def count_done(opener: Opener, trial: Trial) -> int:
    async with opener(trial) as queue:
        return await queue.count("done")


def drain(openers: list[Opener], processes: int, concurrency: int, tasks: int, trial: Trial) -> Sample:
    """The processes and the tasks are shared out among the queues."""
    each, crew = trial.count(tasks // len(openers)), processes // len(openers)
    together(*(partial(fill, opener, trial, each) for opener in openers), profile=False)
    reports = together(*(partial(drainer, o, trial, concurrency) for o in openers for _ in range(crew)))
    moments = []
    for index, opener in enumerate(openers):
        starts, runs, counts, ends = zip(*reports[index * crew : (index + 1) * crew], strict=True)
        ran = {number: moment for run in runs for number, moment in run.items()}
        check(sum(counts) == each and ran.keys() == set(range(each)), "each task ran once")
        check(alone(count_done, opener, trial) == each, "each task is stored as done")
        # The peers poll to learn that they are done, so their clock stops when the last task starts.
        moments += [min(starts), min(ends) or max(ran.values())]
    return {"tasks/s": each * len(openers) / (max(moments) - min(moments))}


def add(opener: Opener, trial: Trial) -> Sample:
    sample: Sample = alone(fill, opener, trial, trial.count(50_000))
    return sample


async def adder(opener: Opener, trial: Trial, tasks: int) -> list[float]:
    added = []
    async with opener(trial) as queue:
        await meet()
        await asyncio.sleep(0.2)
        for number in range(tasks):
            await asyncio.sleep(PAUSE)
            added.append(now())
            await queue.add(range(number, number + 1))
        await meet()
    return added


async def idler(opener: Opener, trial: Trial, tasks: int) -> dict[int, float]:
    started: dict[int, float] = {}
    stop = asyncio.Event()

    def note(number: int) -> None:
        started[number] = now()
        if len(started) == tasks:
            asyncio.get_running_loop().call_later(0.05, stop.set)

    async with opener(trial) as queue:
        await meet()
        await queue.work(note, 1, stop)
        await meet()
    return started


def wake(opener: Opener, trial: Trial) -> Sample:
    tasks = trial.count(100)
    added, started = together(partial(adder, opener, trial, tasks), partial(idler, opener, trial, tasks))
    delays = [(started[number] - moment) * 1000 for number, moment in enumerate(added)]
    check(min(delays) > 0, "no task starts before it is added")
    return {"ms, median": median(delays), "ms, p95": quantiles(delays, n=20, method="inclusive")[-1]}


SAQ, PGQUEUER, CAPPED, UNCAPPED = "saq", "pgqueuer", "pgqueuer capped at 16", "pgqueuer uncapped"
ROWS = [
    Row(
        "drain-1",
        "Drain no-op tasks, 4 processes x 1",
        partial(drain, [board], 4, 1, 2_000),
        (Peer(SAQ, "redis", partial(drain, [saq_queue], 4, 1, 2_000)),),
        (Beats(2, (SAQ,)),),
    ),
    Row(
        "drain-16",
        "Drain no-op tasks, 4 processes x 16",
        partial(drain, [board], 4, 16, 8_000),
        (
            Peer(CAPPED, "postgres", partial(drain, [partial(pgqueuer, capped=True)], 4, 16, 8_000)),
            Peer(UNCAPPED, "postgres", partial(drain, [pgqueuer], 4, 16, 8_000)),
        ),
        (Beats(2, (CAPPED,)), Beats(1, (UNCAPPED,))),
    ),
    Row(
        "add",
        "Add tasks in bulk",
        partial(add, board),
        (Peer(PGQUEUER, "postgres", partial(add, pgqueuer)),),
        (Beats(2, (PGQUEUER,)),),
    ),
    Row(
        "wake",
        "From add to an idle worker's start",
        partial(wake, board),
        (Peer(SAQ, "redis", partial(wake, saq_queue)), Peer(PGQUEUER, "postgres", partial(wake, pgqueuer))),
        (Beats(2, (SAQ, PGQUEUER)),),
    ),
]
