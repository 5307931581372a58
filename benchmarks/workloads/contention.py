"""One hot record and one lease, beside Redis. Its async client and its faster blocking one both run."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from benchmarks.processes import meet, now, together
from benchmarks.rows import Beats, Peer, Row, Sample, Trial, check

POLL = 0.001  # of redis-py's lock, whose default is 0.1 s


class Calls(NamedTuple):
    update: Callable[[], Awaitable[Any]]
    total: Callable[[], Awaitable[Any]]
    hold: Callable[[], Awaitable[tuple[float, float]]]  # gives two moments at which it held the lease


Client = Callable[[Trial], AbstractAsyncContextManager[Calls]]


@asynccontextmanager
async def ours(trial: Trial) -> AsyncIterator[Calls]:
    async def total() -> Any:
        return record.value if (record := await ws.records.get("hot")) else 0

    async def hold() -> tuple[float, float]:
        async with ws.lease("lease"):
            return now(), now()

    async with trial.connect() as ws:
        yield Calls(partial(ws.records.update, "hot", lambda value: value + 1, default=0), total, hold)


@asynccontextmanager
async def async_redis(trial: Trial) -> AsyncIterator[Calls]:
    from redis.asyncio import Redis

    async def add_one(pipe: Any) -> None:
        value = int(await pipe.get("hot") or 0)
        pipe.multi()
        pipe.set("hot", value + 1)

    async def hold() -> tuple[float, float]:
        async with lock:
            return now(), now()

    async with Redis.from_url(trial.url) as redis:
        lock = redis.lock("lease", timeout=30, sleep=POLL)
        yield Calls(partial(redis.transaction, add_one, "hot"), partial(redis.get, "hot"), hold)


@asynccontextmanager
async def blocking_redis(trial: Trial) -> AsyncIterator[Calls]:
    from redis import Redis

    def add_one(pipe: Any) -> None:
        value = int(pipe.get("hot") or 0)
        pipe.multi()
        pipe.set("hot", value + 1)

    async def update() -> None:
        redis.transaction(add_one, "hot")

    async def total() -> Any:
        return redis.get("hot")

    async def hold() -> tuple[float, float]:
        with lock:
            return now(), now()

    with Redis.from_url(trial.url) as redis:
        lock = redis.lock("lease", timeout=30, sleep=POLL)
        yield Calls(update, total, hold)


async def updater(client: Client, trial: Trial, agents: int) -> tuple[list[list[float]], int]:
    """For each agent, when it began and when each of its updates ended; and the record's last value."""

    async def agent() -> list[float]:
        moments = [start]
        while moments[-1] < start + trial.seconds:
            await calls.update()
            moments.append(now())
        return moments

    async with client(trial) as calls:
        await asyncio.gather(*(calls.total() for _ in range(agents)))  # fills a pool of connections
        await meet()
        start = now()
        moments = await asyncio.gather(*(agent() for _ in range(agents)))
        await meet()
        return moments, int(await calls.total())


def hot_record(client: Client, agents: int, trial: Trial) -> Sample:
    reports = together(*[partial(updater, client, trial, agents)] * 8)
    everyone = [moments for process, _ in reports for moments in process]
    waits = [after - before for moments in everyone for before, after in pairwise(moments)]
    check(all(total == len(waits) for _, total in reports), "no update is lost")
    seconds = max(moments[-1] for moments in everyone) - min(moments[0] for moments in everyone)
    return {"updates/s": len(waits) / seconds, WORST: max(waits) * 1000}


async def holder(client: Client, trial: Trial) -> list[tuple[float, float]]:
    async with client(trial) as calls:
        await calls.hold()
        await meet()
        end, holds = now() + trial.seconds, [await calls.hold()]
        while now() < end:
            holds.append(await calls.hold())
        await meet()
    return holds


def lease(client: Client, trial: Trial) -> Sample:
    reports = together(*[partial(holder, client, trial)] * 4)
    holds = sorted((*hold, process) for process, report in enumerate(reports) for hold in report)
    check(all(before[1] <= after[0] for before, after in pairwise(holds)), "no two hold the lease at once")
    handovers = sum(before[2] != after[2] for before, after in pairwise(holds))
    seconds = holds[-1][1] - holds[0][0]
    return {"handovers/s": handovers / seconds, "grants/s": len(holds) / seconds}


WORST = "ms, worst wait"
WATCH, LOCK = ("Redis WATCH, async", "Redis WATCH, blocking"), ("Redis lock, async", "Redis lock, blocking")
ROWS = [
    Row(
        "hot-1",
        "Update one hot record, 8 processes x 1",
        partial(hot_record, ours, 1),
        (
            Peer(WATCH[0], "redis", partial(hot_record, async_redis, 1)),
            Peer(WATCH[1], "redis", partial(hot_record, blocking_redis, 1)),
        ),
        (Beats(1, WATCH), Beats(1, WATCH, WORST)),
    ),
    Row(
        "hot-16",
        "Update one hot record, 8 processes x 16",
        partial(hot_record, ours, 16),
        (Peer(WATCH[0], "redis", partial(hot_record, async_redis, 16)),),
        (Beats(2, WATCH[:1]), Beats(1, WATCH[:1], WORST)),
    ),
    Row(
        "lease",
        "A lease handed on among 4 processes",
        partial(lease, ours),
        (
            Peer(LOCK[0], "redis", partial(lease, async_redis)),
            Peer(LOCK[1], "redis", partial(lease, blocking_redis)),
        ),
        (Beats(2, LOCK),),
    ),
]
