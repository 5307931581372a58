"""Leases, and a record that nothing but their tokens guards."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from coagent import LeaseHeld, LeaseLost
from coagent_simulations.history import History, Operation, Violation
from coagent_simulations.workload.actor import Actor

FENCING = "no stale token writes"
OVERLAPPING = (("vault/",), ("vault/gold",), ("vault/gold", "ledger"))  # each excludes the others


async def write_fenced(actor: Actor, guard: str, token: int, named: bool = False) -> None:
    with actor.call("fenced write", guard=guard, token=token):
        await actor.ws.records.increment(f"guarded/{guard}", fence=token if named else None)


async def hold(actor: Actor) -> None:
    names, wait = (
        actor.random.choice(OVERLAPPING),
        actor.random.choice([0, actor.plan.ttl, 3 * actor.plan.ttl]),
    )
    token = 0
    with suppress(LeaseHeld, LeaseLost):
        async with actor.ws.lease(*names, ttl=actor.plan.ttl, wait=wait) as lease:
            actor.journal.record("note", "granted", guard="vault", token=(token := lease.token))
            for _ in range(actor.random.randint(1, 2)):
                await actor.think()
                await write_fenced(actor, "vault", token)
    if token and actor.chance(0.5):  # a thread that nobody told
        await actor.think(3)
        with suppress(LeaseLost):
            await write_fenced(actor, "vault", token, named=True)


def check(history: History) -> Iterator[Violation]:
    """A token is dead once anyone has been granted a higher one for the same thing."""
    writes: dict[int, Operation] = {call.start: call for call in history.succeeded("fenced write")}
    newest: dict[str, int] = defaultdict(int)
    holders: dict[int, str] = {}
    for place, event in enumerate(history.events):
        if event.name == "granted":
            guard, token = event.data["guard"], event.data["token"]
            newest[guard] = max(newest[guard], token)
            if token in holders:
                message = f"Token {token} went to both {holders[token]} and {event.process}."
                yield Violation(FENCING, message, event.time, event.process)
            holders[token] = event.process
        elif call := writes.get(place):
            guard, token = call.arguments["guard"], call.arguments["token"]
            if token < newest[guard]:
                yield call.breaks(
                    FENCING,
                    f"{call.process} wrote under token {token} for {guard}, "
                    f"after {holders[newest[guard]]} was granted {newest[guard]}.",
                )
