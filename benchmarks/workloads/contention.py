"""One hot record and one lease, beside Redis. Its async client and its faster blocking one both run."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from benchmarks.processes import meet, now, together
from benchmarks.rows import Beats, Peer, Row, Sample, Trial, check

POLL = 0.001  # of redis-py's lock, whose default is 0.1 s

CHECKED_HOLDS, CHECKED_SECONDS = 20, 0.002


def held_for(seconds: float) -> tuple[float, float]:
    start = now()
    if seconds:
        time.sleep(seconds)
    return start, now()


class Calls(NamedTuple):
    update: Callable[[], Awaitable[Any]]
    total: Callable[[], Awaitable[Any]]
    hold: Callable[[float], Awaitable[tuple[float, float]]]  # for that long; gives its first and last moment


Client = Callable[[Trial], AbstractAsyncContextManager[Calls]]


@asynccontextmanager
async def ours(trial: Trial) -> AsyncIterator[Calls]:
    async def total() -> Any:
        return record.value if (record := await ws.records.get("hot")) else 0

    async def hold(seconds: float) -> tuple[float, float]:
        async with ws.lease("lease"):
            return held_for(seconds)

    async with trial.connect() as ws:
        yield Calls(partial(ws.records.update, "hot", lambda value: value + 1, default=0), total, hold)


@asynccontextmanager
async def async_redis(trial: Trial) -> AsyncIterator[Calls]:
    from redis.asyncio import Redis

    async def add_one(pipe: Any) -> None:
        value = int(await pipe.get("hot") or 0)
        pipe.multi()
        pipe.set("hot", value + 1)

    async def hold(seconds: float) -> tuple[float, float]:
        async with lock:
            return held_for(seconds)

    async with Redis.from_url(trial.url) as redis:
        lock = redis.lock("lease", timeout=30, sleep=POLL)
        yield Calls(partial(redis.transaction, add_one, "hot"), partial(redis.get, "hot"), hold)


@asynccontextmanager
async def queued_redis(trial: Trial) -> AsyncIterator[Calls]:
    """A process's own callers take turns, rather than spoil each other's transactions."""

    async def update() -> None:
        async with turn:
            await calls.update()

    turn = asyncio.Lock()
    async with async_redis(trial) as calls:
        yield calls._replace(update=update)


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

    async def hold(seconds: float) -> tuple[float, float]:
        with lock:
            return held_for(seconds)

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


async def holder(client: Client, trial: Trial) -> tuple[list[tuple[float, float]], ...]:
    """The timed holds, then longer ones, in which an overlap cannot hide."""
    async with client(trial) as calls:
        await calls.hold(0)
        await meet()
        end, holds = now() + trial.seconds, [await calls.hold(0)]
        while now() < end:
            holds.append(await calls.hold(0))
        await meet()
        longer = [await calls.hold(CHECKED_SECONDS) for _ in range(CHECKED_HOLDS)]
        await meet()
    return holds, longer


def lease(client: Client, trial: Trial) -> Sample:
    reports = together(*[partial(holder, client, trial)] * 4)
    holds = sorted((*hold, process) for process, (timed, _) in enumerate(reports) for hold in timed)
    every = sorted(hold for timed, longer in reports for hold in (*timed, *longer))
    check(all(before[1] <= after[0] for before, after in pairwise(every)), "no two hold the lease at once")
    handovers = sum(before[2] != after[2] for before, after in pairwise(holds))
    seconds = holds[-1][1] - holds[0][0]
    return {"handovers/s": handovers / seconds, "grants/s": len(holds) / seconds}


WORST = "ms, worst wait"
WATCH, LOCK = ("Redis WATCH, async", "Redis WATCH, blocking"), ("Redis lock, async", "Redis lock, blocking")
CROWDED = (WATCH[0], "Redis WATCH, with a local lock")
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
        (
            Peer(CROWDED[0], "redis", partial(hot_record, async_redis, 16)),
            Peer(CROWDED[1], "redis", partial(hot_record, queued_redis, 16)),
        ),
        (Beats(2, CROWDED), Beats(1, CROWDED, WORST)),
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
