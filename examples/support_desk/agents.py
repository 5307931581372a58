"""One agent process. Plain rules and pauses stand where a real desk would call a model."""

import asyncio
import re
import sys

import coagent
from examples.support_desk.tickets import INVOICES, Ticket

CLAIM_TTL = 2  # short, so that nobody has to watch a dead agent's claim for the default 30 s
HANG = 120
BILLING_STEPS = ("found the invoice", "checked the delivery", "checked the refund policy")


class Agent:
    def __init__(self, ws: coagent.Workspace, pace: float) -> None:
        self.ws, self.pace = ws, pace

    async def think(self, seconds: float) -> None:
        await asyncio.sleep(seconds * self.pace)

    async def triage(self, claim: coagent.Claim) -> None:
        ticket = claim.task.payload_as(Ticket)
        case = await self.ws.case(ticket.id)
        await self.think(0.4)
        (asked,) = re.findall(r"\$(\d+)", ticket.message)
        case.set("amount", int(asked), source="the customer")

    async def billing(self, claim: coagent.Claim) -> int:
        ticket = claim.task.payload_as(Ticket)
        case = await self.ws.case(ticket.id)
        noted = [note.text for note in case.notes()]
        for step in BILLING_STEPS:
            if step not in noted:
                await self.think(0.4)
                case.note(step)
            if ticket.hangs and not noted:
                await asyncio.sleep(HANG)
        # Billing has not read triage's amount, so a different one stays beside it.
        case.set("amount", INVOICES[ticket.order], source="the invoice")
        return await self.refund_once(ticket, case)

    async def refund_once(self, ticket: Ticket, case: coagent.Case) -> int:
        """Two tickets may be about one order. The lease keeps others out between the look and the booking."""
        refunds = f"refunds/{ticket.order}/"
        async with self.ws.lease(refunds, ttl=10) as lease:
            if booked := await self.ws.records.list(refunds):
                case.note(f"{booked[0].author} has refunded {ticket.order} already")
                return int(booked[0].value["amount"])
            await self.think(1)
            amount = INVOICES[ticket.order]
            await self.ws.records.put(refunds + ticket.id, {"amount": amount, "token": lease.token})
            return amount

    async def reply(self, claim: coagent.Claim) -> str:
        ticket = claim.task.payload_as(Ticket)
        case = await self.ws.case(ticket.id)
        await self.think(0.5)
        refunded = claim.inputs[f"{ticket.id}/billing"]
        try:
            return f"We have refunded your ${case.get('amount')}."
        except coagent.Conflicted as conflict:
            views = " and ".join(f"{fact.source} says ${fact.value}" for fact in conflict.values)
            return f"We have refunded ${refunded}. A person will check why {views}."


async def main(url: str, workspace: str, name: str, pace: str) -> None:
    role = name.partition("-")[0]
    async with coagent.connect(url, workspace, agent=name) as ws:
        handler = getattr(Agent(ws, float(pace)), role)
        await ws.board.work(handler, skills=[role], ttl=CLAIM_TTL, until_idle=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
