"""Questions and sleeps. Under a claim they give the claim up; otherwise the owner stays and waits."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from coagent import values
from coagent.decisions import decide
from coagent.errors import InvalidState, InvalidValue, LeaseLost, QuestionExpired, RunChanged, Suspended
from coagent.failures import describe
from coagent.machine.bulk import Held
from coagent.machine.runs import BeginWait, Park, Reject
from coagent.machine.state import State, WaitRow
from coagent.replica.carrying import carry_value
from coagent.runs.journal import StepKind, find_run
from coagent.runs.passes import Pass

if TYPE_CHECKING:
    from coagent.board.claim import Claim

SLEEP = b""  # in place of a prompt's fingerprint


class Waits:
    def __init__(self, current: Pass, claim: Claim | None) -> None:
        self._pass, self._claim = current, claim
        self._open = current.waiting

    def _row(self, name: str) -> WaitRow | None:
        return (find_run(self._pass.replica.state, self._pass.id).waits or {}).get(name)

    def _is_open(self, name: str) -> bool:
        return (row := self._row(name)) is not None and row.status == "open"

    async def ask(self, name: str, prompt: Any, seconds: float | None, type: Any) -> Any:
        current = self._pass
        while True:
            row = await self.wait(name, prompt, seconds, asking=True, yes_or_no=type is bool)

            def select(state: State, row: WaitRow = row) -> tuple[None, list[Held]]:
                return None, [] if row.answer is None else [row.answer]

            if not (found := (await current.replica.reads.read(select))[1]):
                raise QuestionExpired(current.id, name)
            try:
                return values.decode(found[0], type)
            except InvalidValue as error:
                why = describe(f"{row.answered_by} answered {values.decode(found[0])!r:.200}. {error}")
                await decide(current.replica, Reject(current.id, name, why), current.tokens(), patient=True)
                current.free(name)

    async def wait(
        self, name: str, prompt: Any, seconds: float | None, *, asking: bool, yes_or_no: bool = False
    ) -> WaitRow:
        current, fingerprint = self._pass, values.fingerprint(prompt) if asking else SLEEP
        kind: StepKind = "question" if asking else "sleep"
        if self._claim:
            current.check_outside(f"The wait {name!r} gives up the claim, so it", "effect")
        current.begin(name, kind)
        try:
            row = self._row(name)
            if row and row.fingerprint != fingerprint:
                raise RunChanged(current.id, name, "was asked in other words")
            if (row is None or row.status == "open") and current.must_turn_back:
                await current.refuse_to_advance()
            if row is None:
                command = BeginWait(
                    current.id, name, carry_value(prompt) if asking else None, fingerprint, seconds, yes_or_no
                )
                with current.working_on(name, kind):
                    await decide(current.replica, command, current.tokens(), patient=True)
            self._open[name] = None
            while self._is_open(name):
                await (self._park(self._claim, name) if self._claim else self._stay())
        except BaseException:
            current.free(name)
            raise
        finally:
            self._open.pop(name, None)
        row = self._row(name)
        assert row
        return row

    async def _stay(self) -> None:
        current = self._pass
        if lost := [token for token in current.fence if token not in current.replica.state.leases.rows]:
            raise LeaseLost(lost[0])
        await current.replica.changed("run")

    async def _park(self, claim: Claim, name: str) -> None:
        current = self._pass
        await current.until_quiet()
        if not current.is_open:
            raise InvalidState(f"The block of run {current.id!r} ended while {name!r} was waiting.")
        async with current.parking:
            if current.suspended:
                raise Suspended
            if self._is_open(name):
                await claim._suspend_if(Park(claim.token, tuple(self._open)))
