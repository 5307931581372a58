"""Durable runs. The journal stands for the outside world: what an effect writes there has happened."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from coagent import Claim, InvalidState, LeaseHeld, LeaseLost, Transaction
from coagent.errors import OutcomeUnknown, QuestionExpired
from coagent.runs.run import Run
from coagent_simulations.history import History, Violation
from coagent_simulations.workload.actor import Actor
from coagent_simulations.workload.board import TIRELESS, Setback

AT_MOST_ONCE = "no at-most-once effect happens twice"
UNDONE = "each undo happens"
REPLAYED = "a recorded step gives one result"


async def _travel(actor: Actor, run: Run) -> None:
    async def decide() -> list[Any]:
        await actor.think()
        if actor.chance(0.1):
            raise Setback
        return [actor.pad(actor.label()), actor.chance(0.4)]

    async def count(tx: Transaction) -> None:
        tx.increment(f"trips/{run.id}")

    async def outside(happening: str, effect: str, key: str) -> None:
        await actor.think(0.3)
        actor.journal.record("note", happening, run=run.id, effect=effect, key=key)
        await actor.think(0.7)

    async def do(effect: str, key: str) -> None:
        await outside("effect", effect, key)

    async def undo(effect: str, key: str) -> None:
        await outside("undo", effect, key)

    label, is_doomed = await run.step("decide", decide, retries=50, backoff=0)
    actor.journal.record("note", "decided", run=run.id, label=actor.unpad(label), doomed=is_doomed)
    await run.transaction("count", count)
    await run.effect("book", do, "book", run.key("book"), safe_to_repeat=True, undo=undo)
    try:
        await run.effect("mail", do, "mail", run.key("mail"), undo=undo)
    except OutcomeUnknown:
        actor.journal.record("reached", "effect with an unknown outcome")
        await actor.ws.runs.resolve(run.id, "mail")
    with suppress(QuestionExpired):
        await run.ask("approve", "Go on?", timeout=3 * actor.plan.pace)
    if is_doomed:
        await run.compensate()
    else:
        await run.sleep("rest", actor.plan.pace)


async def handle(actor: Actor, claim: Claim) -> None:
    async with claim.run() as run:
        await _travel(actor, run)


async def book(actor: Actor) -> None:
    """A run under a task, which is sometimes cancelled half way."""
    id = f"trip-{actor.label()}"
    await actor.ws.board.add(id, id=id, payload={"kind": "trip"}, **TIRELESS)
    if actor.chance(0.5):
        await actor.think(4)
        with suppress(InvalidState), actor.call("board.cancel", task=id):
            await actor.ws.board.cancel(id)


async def _tour(actor: Actor, id: str, wait: float | None) -> bool:
    """Whether this pass got to the end."""
    with suppress(LeaseHeld, LeaseLost):
        async with actor.ws.run(id, ttl=actor.plan.ttl, wait=wait) as run:
            await _travel(actor, run)
        return True
    return False


async def drive(actor: Actor) -> None:
    """A run with no task, which several agents may want at once."""
    id = f"{actor.current('tour')}-{actor.random.randrange(3)}"
    await _tour(actor, id, actor.random.choice([0, actor.plan.ttl]))


async def answer(actor: Actor) -> None:
    for question in (await actor.ws.runs.questions())[:2]:
        with suppress(InvalidState, QuestionExpired):
            await actor.ws.runs.answer(question.run, question.name, True)


async def finish(actor: Actor) -> None:
    for run in await actor.ws.runs.list(limit=None):
        if run.id.startswith("tour") and run.status != "done":
            while not await _tour(actor, run.id, wait=None):
                await actor.think()


async def audit(actor: Actor) -> None:
    with actor.call("runs.view") as result:
        counts = {
            record.key.partition("/")[2]: record.value for record in await actor.ws.records.list("trips/")
        }
        for run in await actor.ws.runs.list(limit=None):
            result[run.id] = [run.status, counts.get(run.id, 0)]


def check(history: History) -> Iterator[Violation]:
    decisions: dict[str, dict[str, Any]] = {}
    for event in history.find("note", "decided"):
        if event.data != (first := decisions.setdefault(event.data["run"], event.data)):
            yield Violation(
                REPLAYED, f"One pass got {first}, another {event.data}.", event.time, event.process
            )
    times: Counter[tuple[str, str, str]] = Counter()
    keys = defaultdict(set)
    for event in history.find("note", "effect", "undo"):
        id, effect = event.data["run"], event.data["effect"]
        times[id, effect, event.name] += 1
        keys[id, effect].add(event.data["key"])
        if (effect, event.name) == ("mail", "effect") and times[id, effect, "effect"] > 1:
            yield Violation(AT_MOST_ONCE, f"Run {id} sent its mail again.", event.time, event.process)
        if len(keys[id, effect]) > 1:
            yield Violation(
                AT_MOST_ONCE, f"Run {id} changed its key for {effect}.", event.time, event.process
            )
    for id, (status, count) in history.last_result("runs.view").items():
        if status not in ("done", "cancelled"):
            yield Violation("all work finishes", f"Run {id} ended as {status}.")
        if count > 1 or (status == "done" and not (count and times[id, "book", "effect"])):
            yield Violation(REPLAYED, f"Run {id} is {status}; its transaction committed {count} times.")
        turned_back = status == "cancelled" or decisions.get(id, {}).get("doomed", False)
        for effect in ("book", "mail"):
            if turned_back and times[id, effect, "effect"] and not times[id, effect, "undo"]:
                yield Violation(
                    UNDONE, f"Run {id} is {status} and turned back, but {effect} was never undone."
                )
            elif not turned_back and times[id, effect, "undo"]:
                yield Violation(
                    UNDONE, f"Run {id} is {status} and never turned back, but {effect} was undone."
                )
