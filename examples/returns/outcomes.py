"""One record for each order settles the race between a change of mind and the point of no return."""

from typing import Literal

Verdict = Literal["committed", "withdrawn", "refused"]


def record_key(order: str) -> str:
    return f"outcomes/{order}"


def settle(kind: str, wanted: Verdict, outcomes: dict[str, Verdict]) -> dict[str, Verdict]:
    """For `records.update`. A request's first verdict stands, and an order is made good only once."""
    is_second = wanted == "committed" and "committed" in outcomes.values()
    return {kind: "refused" if is_second else wanted} | outcomes
