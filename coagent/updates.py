"""`records.update` under contention.

One process's updates to a key are chained into one write. After losing a race the chain takes its turn
in the lease queue, so that nobody starves, and keeps the turn briefly while its callers keep coming.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass
from inspect import isawaitable
from typing import Any

from coagent import contention, values
from coagent.errors import CoagentError, Indeterminate, InvalidState, InvalidValue, NotFound, Unavailable
from coagent.machine.bulk import Held
from coagent.machine.leases import covering, is_fenced_by, lease_key
from coagent.machine.records import ABSENT, Put
from coagent.machine.state import Refusal, State
from coagent.machine.transactions import Commit
from coagent.refusals import error_for
from coagent.replica.carrying import carry
from coagent.replica.renewals import Holding
from coagent.replica.replica import Fence, Replica
from coagent.values.tags import VERSION_KEY

LONGEST_TURN = 0.004
_updating: ContextVar["Chain | None"] = ContextVar("coagent.updating", default=None)


class _Missing:
    def __repr__(self) -> str:
        return "<no default>"


MISSING: Any = _Missing()


@dataclass(slots=True, eq=False)
class Update:
    fn: Callable[[Any], Any]
    default: bytes | None
    type: Any
    ttl: float | None
    future: asyncio.Future[Any]
    context: Context  # its caller's
    result: Any = None
    error: BaseException | None = None

    async def apply(self, key: str, data: bytes | None) -> bytes | None:
        """The new value, or None if this update failed or its caller has gone."""
        self.error = None
        if self.future.done():
            return None
        try:
            if (old := self.default if data is None else data) is None:
                raise NotFound("record", key, "Pass default= to start from a value of your own.")
            self.result = self.context.run(self.fn, values.decode(old, self.type))
            if isawaitable(self.result):
                self.result = await self._unless_cancelled(self.result)
            if self.result is None and values.decode(old) is not None:
                raise InvalidValue(
                    f"The function that updates {key!r} returned None, not the new value. put() stores None."
                )
            if self.type is None and type(self.result) is dict and VERSION_KEY not in self.result:
                _check_unversioned(key, old)
            return None if self.future.done() else values.encode(self.result)
        except (Exception, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            self.error = error  # a cancellation of its own must not end the others' updates
            return None

    async def _unless_cancelled(self, result: Awaitable[Any]) -> Any:
        running: asyncio.Future[Any] = self.context.run(asyncio.ensure_future, result)
        self.future.add_done_callback(lambda _: running.cancel())
        return await running

    def settle(self, error: BaseException | None = None) -> None:
        if not self.future.done():
            if (error := error or self.error) is None:
                self.future.set_result(self.result)
            else:
                self.future.set_exception(
                    RuntimeError(repr(error)) if type(error) is StopIteration else error
                )


def _check_unversioned(key: str, old: bytes) -> None:
    if VERSION_KEY.encode() in old and type(value := values.decode(old)) is dict and VERSION_KEY in value:
        raise InvalidValue(
            f"The function that updates {key!r} dropped {VERSION_KEY!r}, so migrations would run on "
            "the value again. Keep that key, or pass type=."
        )


class Chain:
    def __init__(self, replica: Replica, key: str, fence: Fence) -> None:
        self._replica, self.key, self._fence = replica, key, fence
        self.waiting: list[Update] = []
        self._turn: Holding | None = None
        self._token, self._turn_ends, self._is_writing = 0, 0.0, False

    async def run(self) -> None:
        updates: list[Update] = []
        try:
            while self.waiting:
                updates, self.waiting = self.waiting, []
                try:
                    await self._write(updates)
                except CoagentError as error:
                    self._is_writing = False
                    for update in updates:
                        update.settle(error)
                if self._turn:
                    # A caller may block the loop now, and nobody else should wait on the keeper for that.
                    self._replica.renewals.drop(self._turn.ticket)
                await asyncio.sleep(0)  # callers in a loop come back meanwhile
                if self._replica.loop.time() > self._turn_ends:
                    self._end_turn()
        finally:
            self._end_turn()
            for update in (*updates, *self.waiting):
                update.settle(self._why_it_stopped(self._is_writing and update in updates))

    def _why_it_stopped(self, was_sent: bool) -> CoagentError:
        failure = self._replica.failure or Unavailable("The update was cancelled.")
        return Indeterminate(f"{failure} The update may have been written.") if was_sent else failure

    def _end_turn(self) -> None:
        if self._turn:
            self._replica.holder.let_go(self._turn)
        self._turn, self._token = None, 0

    async def _write(self, updates: list[Update]) -> None:
        replica, lost_race = self._replica, False
        if self._turn:
            replica.holder.keep(self._turn)
        while not all(update.future.done() for update in updates) or self.waiting:
            leases = list(covering(replica.state.leases, lease_key("lease", self.key)))
            is_ours = any(lease.granted and is_fenced_by(lease, self._fence) for lease in leases)
            if (leases or lost_race) and not (is_ours or self._turn):
                await self._take_turn()
            updates += self.waiting
            self.waiting = []
            refusal = await self._try([update for update in updates if not update.future.done()])
            if refusal is None:
                break
            if refusal.reason == "lost" and refusal.token == self._token:
                self._end_turn()
            elif refusal.reason not in ("version", "held"):
                raise await error_for(replica, refusal)
            lost_race = True
        for update in updates:
            update.settle()

    async def _take_turn(self) -> None:
        replica = self._replica
        self._turn, self._token = await contention.take_turn(replica, (self.key,), None, self._fence)
        self._turn_ends = replica.loop.time() + LONGEST_TURN

    async def _try(self, updates: list[Update]) -> Refusal | None:
        def select(state: State) -> tuple[int, list[Held]]:
            row = state.records.get(self.key)
            return (row.version, [row.value]) if row else (ABSENT, [])

        version, found = await self._replica.reads.read(select)
        data, ttl, changed = found[0] if found else None, None, False
        for update in updates:
            if (new := await update.apply(self.key, data)) is not None:
                data, ttl, changed = new, update.ttl or ttl, True
        fence = (*self._fence, self._token) if self._token else self._fence
        # Even a failure holds only if the value that caused it was current.
        write = Put(self.key, carry(data), version, ttl, True) if changed and data else None
        self._is_writing = write is not None
        outcome = await self._replica.submit(write or Commit({self.key: version}, []), fence)
        self._is_writing = False
        return outcome if isinstance(outcome, Refusal) else None


class Updates:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._chains: dict[tuple[str, Fence], Chain] = {}

    def add(
        self, key: str, fence: Fence, fn: Callable[[Any], Any], default: Any, type: Any, ttl: float | None
    ) -> asyncio.Future[Any]:
        replica, outer = self._replica, _updating.get()
        replica.check_loop()
        if outer and outer.key == key and outer in self._chains.values():
            raise InvalidState(
                f"The function that updates {key!r} cannot update it again. Return the new value."
            )
        stored = None if default is MISSING else values.encode(default)
        chain = self._chains.get((key, fence))
        if chain is None:
            chain = self._chains[key, fence] = Chain(replica, key, fence)
            replica.spawn(self._run(chain, fence))
        context = copy_context()
        context.run(_updating.set, chain)
        chain.waiting.append(update := Update(fn, stored, type, ttl, replica.loop.create_future(), context))
        return update.future

    async def _run(self, chain: Chain, fence: Fence) -> None:
        try:
            await chain.run()
        finally:
            del self._chains[chain.key, fence]
