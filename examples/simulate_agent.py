"""The simulator finds a bug in a refund agent that passes every ordinary test, and passes its fix.

python -m examples.simulate_agent
"""

import asyncio
from collections.abc import Awaitable, Callable

from coagent import Claim, Workspace
from coagent_simulations import Report, SimulationFailed, note, simulate

ORDERS = ["A-1", "A-2", "A-3"]
payments: list[str] = []  # what the bank has paid out
keys_seen: set[str | None] = set()


async def pay(order: str, key: str | None = None) -> None:
    """A stand-in for the bank, which ignores a repeat of an idempotency key."""
    if key is None or key not in keys_seen:
        keys_seen.add(key)
        payments.append(order)
        note(f"paid {order}")
    await asyncio.sleep(0.5)


async def careless_agent(ws: Workspace) -> None:
    async def refund(claim: Claim) -> None:
        await pay(claim.task.id)  # the bug: after a crash just here, the next worker pays again

    await ws.board.work(refund, until_idle=True)


async def careful_agent(ws: Workspace) -> None:
    async def refund(claim: Claim) -> None:
        async with claim.run() as run:
            await run.effect("pay", pay, claim.task.id, run.key("pay"), safe_to_repeat=True)

    await ws.board.work(refund, until_idle=True)


async def setup(ws: Workspace) -> None:
    payments.clear()
    keys_seen.clear()
    for order in ORDERS:
        await ws.board.add(f"Refund {order}", id=order, max_attempts=20)


def each_order_is_paid_once(ws: Workspace) -> None:
    assert sorted(payments) == ORDERS, f"the bank paid {payments}"


def crash_test(agent: Callable[[Workspace], Awaitable[None]]) -> Report:
    return simulate([agent, agent], each_order_is_paid_once, setup=setup)


if __name__ == "__main__":
    try:
        crash_test(careless_agent)
    except SimulationFailed as failure:
        print(f"The careless agent fails.\n{failure}\n")
    report = crash_test(careful_agent)
    print(
        f"The careful agent passes {len(report.seeds)} seeds, with {report.reached['fault: crash']} crashes."
    )
