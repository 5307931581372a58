"""Where one workspace tops out, and whether several add up."""

import asyncio
import http.client
import json
from contextlib import AsyncExitStack, closing
from functools import partial

import coagent
from benchmarks.processes import alone, meet, now, peak_megabytes
from benchmarks.rows import Row, Sample, Trial, check
from benchmarks.workloads.tasks import Opener, board, drain


def count_connections(trial: Trial) -> int:
    with closing(http.client.HTTPConnection(trial.monitor)) as monitor:
        monitor.request("GET", "/connz")
        return int(json.load(monitor.getresponse())["num_connections"])


async def many_workspaces(trial: Trial) -> Sample:
    async def write(ws: coagent.Workspace) -> int:
        writes = 0
        while not writes or now() < start + trial.seconds:
            writes += 1
            check(await ws.records.increment("count") == writes, "a workspace counts its own writes only")
        return writes

    async with AsyncExitStack() as stack:
        await stack.enter_async_context(trial.connect())  # bears the cost of imports and of the connection
        numbers, memory, start = range(1, trial.count(100) + 1), peak_megabytes(), now()
        workspaces = [await stack.enter_async_context(trial.connect(number)) for number in numbers]
        opening, memory = now() - start, peak_megabytes() - memory
        await meet()
        start = now()
        writes = sum(await asyncio.gather(*map(write, workspaces)))
        return {
            "writes/s": writes / (now() - start),
            "ms to create each": opening * 1000 / len(numbers),
            "MB for each": memory / len(numbers),
            "connections": count_connections(trial),
        }


def crowd(processes: int, agents: int, tasks: int) -> Row:
    title = f"Drain one workspace, {processes} {'processes' if processes > 1 else 'process'} x {agents:,}"
    return Row(f"crowd-{processes}x{agents}", title, partial(drain, [board], processes, agents, tasks))


def split(workspaces: int) -> Row:
    boards: list[Opener] = [partial(board, workspace=number) for number in range(workspaces)]
    title = f"Drain {workspaces} {'workspaces' if workspaces > 1 else 'workspace'}, 8 processes x 16 in all"
    return Row(f"split-{workspaces}", title, partial(drain, boards, 8, 16, 4_000), stores=("nats", "cluster"))


ROWS = [
    crowd(4, 4, 3_000),
    crowd(16, 4, 1_500),
    crowd(64, 4, 750),
    crowd(1, 256, 8_000),
    crowd(4, 256, 8_000),
    crowd(4, 2_500, 20_000),
    split(1),
    split(4),
    Row(
        "workspaces",
        "One process writes to 100 workspaces",
        partial(alone, many_workspaces, fresh=True),
        stores=("nats",),
    ),
]
