"""The blocking twin of each handle. Case files need none: their methods never wait."""

from collections.abc import Callable
from typing import Any

import coagent
from coagent.callbacks import as_async
from coagent.sync.bridge import BlockHandle, Handle, blocking, call, giving, iterating, plain


class Lease(BlockHandle, of=coagent.Lease):
    """A thread cannot be cancelled: it learns of a lost lease at its next write, or from `lost`."""


class Run(BlockHandle, of=coagent.Run):
    id: str
    key = plain(coagent.Run.key)
    errors = plain(coagent.Run.errors)
    step = blocking(coagent.Run.step)
    transaction = blocking(coagent.Run.transaction)
    effect = blocking(coagent.Run.effect)
    compensate = blocking(coagent.Run.compensate)
    ask = blocking(coagent.Run.ask)
    sleep = blocking(coagent.Run.sleep)


class Runs(Handle, of=coagent.Runs):
    get = blocking(coagent.Runs.get)
    list = blocking(coagent.Runs.list)
    questions = blocking(coagent.Runs.questions)
    answer = blocking(coagent.Runs.answer)
    resolve = blocking(coagent.Runs.resolve)
    fork = blocking(coagent.Runs.fork)


class Thread(Handle, of=coagent.Thread):
    name: str
    append = blocking(coagent.Thread.append)
    info = blocking(coagent.Thread.info)
    messages = blocking(coagent.Thread.messages)
    history = blocking(coagent.Thread.history)
    summarize = blocking(coagent.Thread.summarize)
    pop = blocking(coagent.Thread.pop)
    clear = blocking(coagent.Thread.clear)


class Claim(BlockHandle, of=coagent.Claim):
    task: coagent.Task
    token: int
    workspace: "Workspace"
    complete = blocking(coagent.Claim.complete)
    fail = blocking(coagent.Claim.fail)
    release = blocking(coagent.Claim.release)
    renew = blocking(coagent.Claim.renew)
    reserve = blocking(coagent.Claim.reserve)
    run = giving(Run, coagent.Claim.run)
    wait_for = blocking(coagent.Claim.wait_for)


def _claim_or_none(claim: coagent.Claim | None) -> Claim | None:
    return Claim(claim) if claim else None


class Board(Handle, of=coagent.Board):
    add = blocking(coagent.Board.add)
    add_many = blocking(coagent.Board.add_many)
    add_nowait = plain(coagent.Board.add_nowait)
    link = blocking(coagent.Board.link)
    retry = blocking(coagent.Board.retry)
    cancel = blocking(coagent.Board.cancel)
    claim = giving(_claim_or_none, coagent.Board.claim)
    resume = giving(Claim, coagent.Board.resume)
    work = blocking(coagent.Board.work)
    get = blocking(coagent.Board.get)
    wait = blocking(coagent.Board.wait)
    list = blocking(coagent.Board.list)
    counts = blocking(coagent.Board.counts)
    card = blocking(coagent.Board.card)


class Records(Handle, of=coagent.Records):
    get = blocking(coagent.Records.get)
    list = blocking(coagent.Records.list)
    put = blocking(coagent.Records.put)
    delete = blocking(coagent.Records.delete)
    increment = blocking(coagent.Records.increment)

    def update(self, key: str, fn: Callable[[Any], Any], **options: Any) -> Any:
        """As the async `update`. `fn` runs in this thread, so it may block and use this API."""
        return call(
            self._replica, lambda: self._inner.update(key, as_async(fn) if callable(fn) else fn, **options)
        )


class Transaction(BlockHandle, of=coagent.Transaction):
    get = blocking(coagent.Transaction.get)
    put = plain(coagent.Transaction.put)
    delete = plain(coagent.Transaction.delete)
    increment = plain(coagent.Transaction.increment)
    append = plain(coagent.Transaction.append)
    add_task = plain(coagent.Transaction.add_task)


class Artifacts(Handle, of=coagent.Artifacts):
    put = blocking(coagent.Artifacts.put)
    get = blocking(coagent.Artifacts.get)
    save = blocking(coagent.Artifacts.save)
    stream = iterating(coagent.Artifacts.stream)
    versions = blocking(coagent.Artifacts.versions)
    list = blocking(coagent.Artifacts.list)


class Workspace(Handle, of=coagent.Workspace):
    board: Board
    records: Records
    artifacts: Artifacts
    runs: Runs
    run = giving(Run, coagent.Workspace.run)
    thread = giving(Thread, coagent.Workspace.thread)
    threads = blocking(coagent.Workspace.threads)
    context = blocking(coagent.Workspace.context)
    flush = blocking(coagent.Workspace.flush)
    refresh = blocking(coagent.Workspace.refresh)
    case = blocking(coagent.Workspace.case)
    cases = blocking(coagent.Workspace.cases)
    transaction = giving(Transaction, coagent.Workspace.transaction)
    lease = giving(Lease, coagent.Workspace.lease)
    leases = blocking(coagent.Workspace.leases)
    watch = iterating(coagent.Workspace.watch)
    overview = blocking(coagent.Workspace.overview)
    prune = blocking(coagent.Workspace.prune)
    delete = blocking(coagent.Workspace.delete)
    compact = blocking(coagent.Workspace.compact)
    export = blocking(coagent.Workspace.export)
    restore = blocking(coagent.Workspace.restore)
