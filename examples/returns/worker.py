"""A worker. Each return is a durable run, so any worker can go on from where another stopped."""

import asyncio
import sys
from functools import partial
from pathlib import Path

import coagent
from examples.returns.outcomes import record_key, settle
from examples.returns.shop import PRICES, Shop

NEXT_PICKUP = 3600


async def commit(ws: coagent.Workspace, order: str, kind: str) -> bool:
    """Whether to go on to what cannot be undone. A later pass gets the same answer."""
    outcomes = await ws.records.update(record_key(order), partial(settle, kind, "committed"), default={})
    return bool(outcomes[kind] == "committed")


async def replace(ws: coagent.Workspace, run: coagent.Run, shop: Shop, order: str) -> str:
    key = run.key("hold stock")
    await run.effect("hold stock", shop.hold_stock, order, key, safe_to_repeat=True, undo=shop.release_stock)
    await run.sleep("await pickup", NEXT_PICKUP)  # a cancellation in this time runs the undo above
    if not await commit(ws, order, "replacement"):
        await run.compensate()
        return "not shipped"
    await run.effect("ship", shop.ship, order, run.key("ship"), safe_to_repeat=True)
    return "replacement shipped"


async def refund(ws: coagent.Workspace, run: coagent.Run, shop: Shop, order: str) -> str:
    amount = await run.step("quote", lambda: PRICES[order])  # a model call would go here
    if not await run.ask("approve", f"Refund ${amount} for {order}?", type=bool):  # holds no worker meanwhile
        return "refund declined"
    if not await commit(ws, order, "refund"):
        return "not refunded"
    await run.effect("pay", shop.pay, order, amount, run.key("pay"), safe_to_repeat=True)
    return f"refunded ${amount}"


async def handle(shop: Shop, claim: coagent.Claim) -> str:
    order, _, kind = claim.task.id.partition("/")
    async with claim.run() as run:
        return await (refund if kind == "refund" else replace)(claim.workspace, run, shop, order)


async def main(shop: Shop) -> None:
    async with coagent.connect(agent="worker") as ws:
        await ws.board.work(partial(handle, shop), concurrency=8, ttl=3)


if __name__ == "__main__":
    asyncio.run(main(Shop(Path(sys.argv[1]))))
