"""The agents that exercise the library, and the checks on their history, in simulation and chaos alike."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial

from coagent import Claim, EventsMissed, LeaseLost
from coagent.errors import RunCompensated, TaskCancelled
from coagent_simulations import probe
from coagent_simulations.history import History, Violation
from coagent_simulations.workload import board, cases, leases, records, runs, threads
from coagent_simulations.workload.actor import OUT_OF_REACH, Actor, Plan

__all__ = ["ACTIONS", "Actor", "Plan", "audit", "check", "work"]


async def compact(actor: Actor) -> None:
    """Unlike the automatic kind, this starts whatever others are doing, so compactions overlap."""
    if actor.chance(0.2):
        await actor.ws.compact()


ACTIONS: dict[str, Callable[[Actor], Awaitable[None]]] = {
    f"{action.__module__.rpartition('.')[2]}.{action.__name__}": action
    for action in (
        *(records.read, records.replace, records.update, records.transact, records.spend),
        *(records.lapse, records.erase),
        *(cases.edit, cases.revise, cases.flush),
        *(threads.append, threads.reread, threads.publish),
        *(leases.hold, board.plan, runs.book, runs.drive, runs.answer, compact),
    )
}
# These need no log, so they have a task of their own that goes on while the others wait for it.
OFFLINE = ("cases.edit", "cases.revise")
STRAGGLERS = 1.0  # seconds for what a dead process sent to arrive
EVENTS_COMPARED = 8
_HANDLERS_MAY_RAISE = (*OUT_OF_REACH, LeaseLost, TaskCancelled, RunCompensated, board.Setback)


async def work(actor: Actor, is_calm: Callable[[], bool]) -> None:
    """Act at random while the faults last, then finish what anyone began, and report what is here."""
    ws, plan = actor.ws, actor.plan
    handle = partial(_handle, actor)
    async with asyncio.TaskGroup() as background:
        watching = background.create_task(_watch(actor))
        stop = asyncio.Event()
        working = background.create_task(ws.board.work(handle, concurrency=2, ttl=plan.ttl, stop=stop))
        offline = [name for name in plan.weights if name in OFFLINE]
        async with asyncio.TaskGroup() as acting:
            acting.create_task(_act(actor, list(plan.weights), plan.pace, is_calm))
            acting.create_task(_act(actor, list(plan.weights), plan.pace, is_calm))
            acting.create_task(_act(actor, offline, 4 * plan.pace, is_calm))
        await asyncio.sleep(STRAGGLERS)
        await _meet(actor, "acted")
        await actor.insist(partial(runs.finish, actor))
        stop.set()
        await working
        await ws.board.work(handle, concurrency=2, ttl=plan.ttl, until_idle=True)
        await _meet(actor, "worked")
        await actor.insist(partial(cases.audit, actor))
        watching.cancel()


async def _act(actor: Actor, names: list[str], pace: float, is_calm: Callable[[], bool]) -> None:
    weights = [actor.plan.weights[name] for name in names]
    while names and not is_calm():
        with suppress(*OUT_OF_REACH):
            await ACTIONS[actor.random.choices(names, weights)[0]](actor)
        await asyncio.sleep(actor.random.expovariate(1 / pace))


async def _handle(actor: Actor, claim: Claim) -> int | None:
    try:
        return await (runs.handle if claim.task.payload["kind"] == "trip" else board.handle)(actor, claim)
    except Exception as error:
        if not isinstance(error, _HANDLERS_MAY_RAISE):
            actor.journal.violation("no unexpected error", probe.describe(error))
        raise


async def _watch(actor: Actor) -> None:
    while True:
        cursor = actor.ws.cursor
        try:
            async for event in actor.ws.watch(cursor):
                if event.cursor != (cursor := cursor + 1):
                    actor.journal.violation(
                        "a watcher misses nothing", f"It got {event} for cursor {cursor}."
                    )
                if cursor % EVENTS_COMPARED == 0:
                    digest = f"{event.kind} {event.name} {event.action} {event.author}"
                    actor.journal.record("state", "cursor", at=cursor, digest=digest)
        except EventsMissed:
            actor.journal.record("reached", "watcher overtaken by a trim")


async def _meet(actor: Actor, stage: str) -> None:
    ws = actor.ws
    await actor.insist(partial(cases.flush, actor))
    await actor.insist(partial(ws.records.increment, f"{stage}/{ws.agent}"))
    while len(await actor.insist(partial(ws.records.list, f"{stage}/"))) < len(actor.plan.agents):
        await asyncio.sleep(0.5)


async def audit(actor: Actor) -> None:
    """Read everything, as a newcomer."""
    for part in (records, cases, threads, board, runs):
        await actor.insist(partial(part.audit, actor))


def check(history: History, plan: Plan) -> Iterator[Violation]:
    yield from probe.check(history)
    yield from records.check(history)
    yield from threads.check(history)
    yield from leases.check(history)
    if history.succeeded("runs.view"):  # else a violation stopped the run before its audit
        yield from cases.check(history, plan.outbox_within)
        yield from board.check(history, plan.outbox_within)
        yield from runs.check(history)
    elif not history.find("violation"):
        yield Violation("all work finishes", "The audit did not end.")
