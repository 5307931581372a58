"""Applying one entry of the log to the state."""

from collections.abc import Callable
from heapq import heappop

from coagent.errors import Damaged, HistoryChanged, UpgradeRequired
from coagent.machine import claims, compaction, expiry, leases, records, runs, tasks, wire, writers
from coagent.machine.command import Fold
from coagent.machine.restoring import NUMBERS_PER_ENTRY
from coagent.machine.state import Outcome, Refusal, State

# What folding costs besides reading the bytes, in bytes. It decides when to compact.
ENTRY_WEIGHT = 128
CALL_WEIGHT = 48
BLOB_BYTES_PER_WEIGHT = 16

_ON_TIMER = {
    "delay": tasks.end_delay,
    "timeout": claims.time_out,
    "record": records.expire,
    "wait": runs.time_out,
}


ApplyCalls = Callable[[Fold, list[wire.Call]], list[Outcome]]


def _apply_calls(fold: Fold, calls: list[wire.Call]) -> list[Outcome]:
    return [apply_call(fold, call) for call in calls]


def apply(
    state: State, position: int, timestamp: int, data: bytes, apply_calls: ApplyCalls = _apply_calls
) -> tuple[wire.Message | None, Fold]:
    """Changes `state` in place. After an error it is unfit for use."""
    fold = Fold(state)
    state.position, state.timestamp = position, timestamp
    if position in state.upkeep.voided:
        writers.admit(state, -position, "unknown", 0)  # in case it was an opening, whose batches are whole
        return None, fold
    try:
        body = wire.unframe(data)
        if body is None:
            return None, fold
        message = wire.decode_message(body)
        _advance(fold, len(data))
        _apply_message(fold, message, apply_calls)
    except (UpgradeRequired, HistoryChanged):
        raise
    except wire.Unreadable as error:
        raise Damaged(str(error), position=position) from None
    except Exception as error:
        raise Damaged(f"cannot be applied ({type(error).__name__}: {error})", position=position) from error
    state.cursor += len(fold.changes)
    return message, fold


def _advance(fold: Fold, size: int) -> None:
    state = fold.state
    if state.clock and state.timestamp > state.clock:
        state.now += (state.timestamp - state.clock) / 1e9
    state.clock = state.timestamp
    fold.time = state.timestamp / 1e9
    # Numbers follow the position, so that voiding one entry does not shift every later token.
    state.counter = max(state.counter, (state.counter_base + state.position) * NUMBERS_PER_ENTRY)
    state.upkeep.weight += size + ENTRY_WEIGHT
    while state.timers and state.timers[0][0] <= state.now:
        _, kind, name = heappop(state.timers)
        _ON_TIMER[kind](fold, name)
    fold.timed = len(fold.changes)


def _apply_message(fold: Fold, message: wire.Message, apply_calls: ApplyCalls) -> None:
    state = fold.state
    if isinstance(message, wire.Batch):
        _apply_batch(fold, message, apply_calls)
    elif isinstance(message, wire.Renew):
        expiry.renew(state, message.tickets)
        if (after := message.unseen_after) is not None:
            own = (row for row in state.leases.rows.values() if row.writer == message.writer)
            expiry.renew(state, [row.ticket for row in own if row.ticket > after])
        if writer := state.writers.get(message.writer):
            writer.seen = state.now
    elif isinstance(message, wire.Open):
        writers.admit(state, message.nonce, message.agent, message.voided)
    elif isinstance(message, wire.Repaired) and not set(message.voided) <= set(state.upkeep.voided):
        raise HistoryChanged("A repair voided entries that this connection has applied. Connect again.")


def _apply_batch(fold: Fold, batch: wire.Batch, apply_calls: ApplyCalls) -> None:
    state = fold.state
    writer = state.writers.get(batch.writer)
    if writer is None or batch.number <= writer.number:
        return
    writer.number, writer.seen, writer.outcomes = batch.number, state.now, []
    body = batch.body
    if batch.part or batch.more:
        # After a repair a part may be missing, and then the whole batch is void.
        writer.parts = [*writer.parts[: batch.part], body] if len(writer.parts) >= batch.part else []
        if batch.more or not writer.parts:
            return
        body = b"".join(writer.parts)
    if writer.parts:
        writer.parts = []
    fold.writer, fold.agent = batch.writer, writer.agent
    writer.outcomes = fold.outcomes = apply_calls(fold, wire.decode_calls(body))
    state.upkeep.weight += CALL_WEIGHT * len(fold.outcomes)
    if fold.leaving:
        writers.leave(fold)


def apply_call(fold: Fold, call: wire.Call) -> Outcome:
    state, fence = fold.state, call.fence
    if call.uploads:
        if compaction.is_too_old(state, call.uploads.epoch):
            return Refusal("stale_blob")
        state.upkeep.weight += call.uploads.size // BLOB_BYTES_PER_WEIGHT
    refusal = (leases.check_fence(state.leases, fence) if fence else None) or call.command.check(fold, fence)
    return refusal or call.command.apply(fold, fence)
