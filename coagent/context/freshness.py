"""Stage 3: expired facts are refreshed or go, and old items count for less."""

from __future__ import annotations

from collections.abc import Sequence

from coagent.callbacks import as_async
from coagent.context.items import Item
from coagent.context.request import Request
from coagent.context.sources import fact_item

# What being new adds, where the best match is worth 1. Age never hides a good match.
TURN_RECENCY = 0.15
MEMORY_RECENCY = 0.1


async def mind_time(items: Sequence[Item], request: Request) -> list[Item]:
    current = []
    for item in items:
        if item.kind == "expired":
            item = await _refreshed(item, request)
        if item.kind == "expired":
            request.drop(item, "expired" if item.facts else "expired or deleted")
        else:
            current.append(item.but(score=item.score + _recency(item, request)))
    return current


def _recency(item: Item, request: Request) -> float:
    if item.kind == "turn" and item.source in request.threads:
        turns_since = len(request.threads[item.source].items) - 1 - item.place[1]
        return TURN_RECENCY * float(0.5 ** (turns_since / request.conversation_half_life))
    seconds_since = max(0.0, (request.now - item.time).total_seconds()) if item.time else 0.0
    return MEMORY_RECENCY * float(0.5 ** (seconds_since / request.memory_half_life))


async def _refreshed(item: Item, request: Request) -> Item:
    if request.refresh is None or item.case is None:
        return item
    case, old = item.case, item.facts[-1]
    value = await as_async(request.refresh)(old)
    if value is not None and not case.peek(old.field):  # else someone has written it meanwhile
        ttl = (old.expires - old.time).total_seconds() if old.expires else None
        facts = [case.set(old.field, value, source=old.source, ttl=ttl, replaces=[])]
    else:
        facts = case.peek(old.field)
    if not facts:
        return item
    return fact_item(case, facts).but(
        place=item.place, score=item.score, pinned=item.pinned, reason="refreshed"
    )
