"""Runs reads and writes on one file without holding up the event loop.

Reads, and writes that will be quick, run on the loop, since a hop to a thread costs more than they do.
Other writes run on one long-lived thread. The write lock is always awaited on the loop, where waiting can be
cancelled, and released where the write ran, so that a blocked loop never keeps it.
"""

import asyncio
import contextlib
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ..checks import closed_error
from ..protocol import Interrupted, Replaced, TransportError, Unreachable
from . import file
from .locks import Locks
from .nudges import Nudges

T = TypeVar("T")
Job = Callable[[sqlite3.Connection], T]

LOCK_SECONDS = 5.0
YIELD_SECONDS = 0.002
BUSY_SECONDS = 0.5  # after that the holder is stopped, and only patience helps
QUEUE_AFTER_SECONDS = 0.02
WRITE_SECONDS = 30.0
CLOSE_SECONDS = 2.0


class Database:
    def __init__(self, path: str) -> None:
        self._path = path
        self._loop = asyncio.get_running_loop()
        self._locks = Locks(path)
        self.nudges = Nudges(self._locks)
        self._thread = ThreadPoolExecutor(1, "coagent-sqlite")
        self._turn = asyncio.Lock()  # one write at a time asks for the file's lock
        self._connections: list[sqlite3.Connection] = []  # the loop's, then the thread's
        self._loop_use, self._thread_use = threading.RLock(), threading.RLock()  # keep a fork out
        self._identity: os.stat_result | None = None
        self._closing = self.closed = False
        with _forking:
            _databases.add(self)

    async def open(self) -> None:
        deadline = time.monotonic() + LOCK_SECONDS
        try:
            while not self._locks.try_join():
                await self._pause(deadline)
        except OSError as error:
            raise file.explain(error, self._path) from error
        await self._acquire()
        await self._on_thread(self._connect)

    def _connect(self) -> None:
        self._identity = file.prepare(self._path, self._locks)
        for busy_seconds in (0, file.BUSY_SECONDS):
            self._connections.append(file.connect(self._path, busy_seconds))

    def _check(self) -> None:
        if self.closed:
            raise closed_error()
        try:
            same = self._identity is None or os.path.samestat(self._identity, os.stat(self._path))
        except (FileNotFoundError, NotADirectoryError):
            same = False
        if not same:
            raise Replaced(f"{self._path!r} was deleted or replaced while it was open")

    def _run(self, job: Job[T], connection: int) -> T:
        try:
            self._check()
            return job(self._connections[connection])
        except (sqlite3.Error, OSError) as error:
            raise file.explain(error, self._path) from error

    async def read(self, job: Job[T]) -> T:
        deadline = time.monotonic() + LOCK_SECONDS
        while True:
            try:
                with self._loop_use:
                    return self._run(job, 0)
            except Unreachable:  # another process is recovering the WAL after a crash
                await self._pause(deadline)

    async def write(self, job: Job[T], *, quick: bool = False) -> T:
        await self._acquire(quick)
        if quick:
            try:
                with self._loop_use:
                    return self._run(job, 0)
            except Unreachable:
                pass  # another program holds SQLite's own lock, which only the thread may wait for
            finally:
                self._locks.release()
                self._turn.release()
                self.nudges.ring_everywhere()
            await self._acquire()
        return await self._on_thread(lambda: self._run(job, 1))

    async def _acquire(self, quick: bool = False) -> None:
        """Take the turn and the write lock."""
        started, seconds = time.monotonic(), CLOSE_SECONDS if self._closing else LOCK_SECONDS
        if self._turn.locked():
            try:
                async with asyncio.timeout(seconds):
                    await self._turn.acquire()
            except TimeoutError:
                raise self._locked_error() from None
        else:
            await self._turn.acquire()
        try:
            awake = started
            while self.closed or not self._locks.try_acquire():
                if quick and not self.closed and time.monotonic() - awake < YIELD_SECONDS:
                    # The holder is done in less time than it takes to fall asleep and be nudged.
                    os.sched_yield()
                    await asyncio.sleep(0)
                    continue
                await self._pause(started + seconds, started)
                if time.monotonic() - started < BUSY_SECONDS:
                    awake = time.monotonic()
                if time.monotonic() - started > QUEUE_AFTER_SECONDS and not self.closed:
                    self._locks.queue()
        except BaseException:
            self._turn.release()
            raise
        finally:
            self._locks.unqueue()

    async def _pause(self, deadline: float, started: float = 0) -> None:
        """Wait a moment, or until a writer's nudge says that it is done."""
        if self.closed:
            raise closed_error()
        now = time.monotonic()
        if now > deadline:
            raise self._locked_error()
        timer = self._loop.call_later(
            max(self.nudges.rest, 0.001 if now - started < BUSY_SECONDS else 0.01), self.nudges.ring
        )
        try:
            self.nudges.listen()
            await self.nudges.wait(self.nudges.rings)
        finally:
            timer.cancel()

    def _locked_error(self) -> Unreachable:
        return Unreachable(
            f"{self._path!r} stays locked: a process was stopped in a write, or the disk hangs"
        )

    async def _on_thread(self, work: Callable[[], T]) -> T:
        """Run `work`, then give up the write lock and the turn, even if the caller has gone."""

        def run() -> T:
            with self._thread_use:
                try:
                    return work()
                except (sqlite3.Error, OSError) as error:
                    raise file.explain(error, self._path) from error
                finally:
                    self._locks.release()

        def finish(done: asyncio.Future[T]) -> None:
            done.exception()
            self._turn.release()
            self.nudges.ring_everywhere()

        try:
            running = self._loop.run_in_executor(self._thread, run)
        except RuntimeError as error:  # the interpreter is exiting, or has no more threads
            self._locks.release()
            self._turn.release()
            raise Unreachable(f"cannot write to {self._path!r}: {error}") from error
        running.add_done_callback(finish)
        await asyncio.wait([running], timeout=WRITE_SECONDS)
        if not running.done():
            raise Interrupted(f"the disk did not finish a write to {self._path!r} in time")
        return running.result()

    async def close(self) -> None:
        if self._closing or self.closed:
            return
        self._closing = True
        locked = False
        try:
            # The last connection to close folds the WAL into the file. Two at once would both leave it.
            if self._connections:
                with contextlib.suppress(TransportError):
                    await self._acquire()
                    self._turn.release()
                    locked = True
        finally:
            self.closed = True
            self.nudges.stop()
            closing = self._loop.run_in_executor(self._thread, self._disconnect, locked)
            self._thread.shutdown(wait=False)
        await asyncio.wait([closing], timeout=WRITE_SECONDS if locked else CLOSE_SECONDS)

    def _disconnect(self, locked: bool) -> None:
        with self._thread_use:
            self._close_connections()
            if locked:
                with contextlib.suppress(OSError):
                    file.drop_stale_wal(self._path, self._locks)
            self._locks.leave()

    def _close_connections(self) -> None:
        while self._connections:
            with contextlib.suppress(sqlite3.Error):
                self._connections.pop().close()


# A forked child must drop what it inherits. Its copy of the write lock would outlive a killed parent, and
# SQLite would believe that it holds the parent's POSIX locks, and take none when the child opens the file.
_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_forking = threading.RLock()
_held_for_fork = contextlib.ExitStack()


def _before_fork() -> None:
    _forking.acquire()
    for database in _databases:
        _held_for_fork.enter_context(database._loop_use)
        _held_for_fork.enter_context(database._thread_use)


def _after_fork() -> None:
    _held_for_fork.close()
    _forking.release()


def _after_fork_in_child() -> None:
    for database in _databases:
        database.closed = True
        database._close_connections()
        database._locks.forget()
    _after_fork()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
