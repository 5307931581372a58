"""Runs jobs in processes of their own, all on uvloop, and lets them start together."""

import cProfile
import inspect
import multiprocessing
import os
import re
import time
import traceback
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Any

import anyio.to_thread
import uvloop

Job = Callable[[], Any]  # plain or async, and picklable
now = time.monotonic  # one clock for all of a machine's processes
PATIENCE = 900.0

profiles: Path | None = None  # where jobs leave a profile of what follows their first meeting
_barrier: Barrier
_profiler: cProfile.Profile | None = None


class JobFailed(Exception):
    pass


async def meet() -> None:
    """Wait for the other jobs. Meeting before and after the timed span keeps start-up and closing out."""
    await anyio.to_thread.run_sync(_barrier.wait)  # also imports anyio's backend, which both sides use
    if _profiler:
        _profiler.enable()


def peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def together(*jobs: Job, fresh: bool = False, profile: bool = True) -> list[Any]:
    """Their results, in order. `fresh` starts new interpreters, whose memory is all their own."""
    multiprocessing.set_forkserver_preload(["benchmarks.workloads", "nats", "pycrdt"])
    context: Any = multiprocessing.get_context("spawn" if fresh else "forkserver")
    barrier = context.Barrier(len(jobs))
    children: dict[Any, Any] = {}
    results: dict[Any, Any] = {}
    try:
        for job in jobs:
            receiver, sender = context.Pipe(duplex=False)
            child = context.Process(target=_work, args=(job, barrier, sender, profiles if profile else None))
            child.start()
            children[receiver] = child
            sender.close()
        while pending := [receiver for receiver in children if receiver not in results]:
            if not (ready := wait(pending, PATIENCE)):
                raise JobFailed(f"no result in {PATIENCE:g} s")
            for receiver in ready:
                results[receiver] = _receive(receiver)
        return [results[receiver] for receiver in children]
    finally:
        for receiver, child in children.items():
            child.kill()
            child.join()
            receiver.close()


def alone(job: Callable[..., Any], *arguments: Any, fresh: bool = False) -> Any:
    return together(partial(job, *arguments), fresh=fresh)[0]


def _receive(receiver: Any) -> Any:
    try:
        result = receiver.recv()
    except EOFError:
        raise JobFailed("a process died") from None
    if isinstance(result, JobFailed):
        raise result
    return result


def _work(job: Job, barrier: Barrier, sender: Connection, profiles: Path | None) -> None:
    global _barrier, _profiler
    _barrier, _profiler = barrier, cProfile.Profile() if profiles else None
    try:
        result = uvloop.run(job()) if inspect.iscoroutinefunction(job) else job()
    except Exception:
        result = JobFailed(traceback.format_exc())
    if profiles and _profiler and _profiler.getstats():
        _profiler.dump_stats(profiles / f"{os.getpid()}.prof")
    sender.send(result)
