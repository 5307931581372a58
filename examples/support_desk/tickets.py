"""The day's tickets, and the shop's invoices."""

from dataclasses import dataclass
from typing import Any

STAGES = ("triage", "billing", "reply")


@dataclass(frozen=True)
class Ticket:
    id: str
    order: str
    message: str
    hangs: bool = False  # billing's first look at it never returns


TICKETS = [
    Ticket("T1", "order-17", "The lamp came broken. Please refund my $40."),
    Ticket("T2", "order-17", "Me again, about the lamp: where is my $40?"),
    Ticket("T3", "order-23", "I sent the kettle back, so you owe me $60."),
    Ticket("T4", "order-31", "My $25 parcel never arrived.", hangs=True),
]
INVOICES = {"order-17": 40, "order-23": 45, "order-31": 25}


def tasks_for(ticket: Ticket) -> list[dict[str, Any]]:
    return [
        {
            "id": f"{ticket.id}/{stage}",
            "title": f"{stage.capitalize()} for {ticket.id}",
            "payload": ticket,
            "needs": [stage],
            "after": [f"{ticket.id}/{earlier}" for earlier in STAGES[:index]],
        }
        for index, stage in enumerate(STAGES)
    ]
