"""Log time between entries, and the entry that makes a timer fire when nobody else is writing."""

from __future__ import annotations

import asyncio
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from coagent.machine.writers import Barrier
from coagent.replica.faults import NEVER

if TYPE_CHECKING:
    from coagent.replica.replica import Replica

SHORTEST_ALARM = 0.002


def as_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


class Clock:
    def __init__(self, replica: Replica) -> None:
        self._replica, self._follower, self._loop = replica, replica.follower, replica.loop
        self._offset = -NEVER
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_for = NEVER

    def log_time(self) -> float:
        """An estimate, for timers and display. Only entries move the real one."""
        return max(self._follower.state.now, self._loop.time() + self._offset)

    def wall_time(self, log_time: float | None = None) -> float:
        """The store's clock at that log time, or now."""
        state = self._follower.state
        return state.clock / 1e9 + (self.log_time() if log_time is None else log_time) - state.now

    def moment(self, log_time: float | None = None) -> datetime:
        return as_datetime(self.wall_time(log_time))

    def set_by_own_entry(self, sent_at: float) -> None:
        """This errs ahead, so that no read misses a timer that is due."""
        self._offset = self._follower.state.now - sent_at

    def keep_up(self) -> None:
        self._offset = max(self._offset, self._follower.state.now - self._loop.time())

    def mind_timers(self, anyone_waits: object) -> None:
        timers = self._follower.state.timers
        due = timers[0][0] if timers and anyone_waits else NEVER
        if due != self._alarm_for:
            self.set_alarm(due)

    def set_alarm(self, due: float) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._alarm, self._alarm_for = None, due
        if due != NEVER:
            # Spread out, so that the first entry spares the other processes theirs.
            delay = max(0.0, due - self.log_time()) + SHORTEST_ALARM * (1 + 4 * self._replica.random.random())
            self._alarm = self._loop.call_later(delay, self._ring)

    def _ring(self) -> None:
        self._replica.post(Barrier(), lambda _: self.set_alarm(NEVER))
