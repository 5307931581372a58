"""Checks the day's work from the stored state alone."""

from dataclasses import dataclass

import coagent
from examples.support_desk.agents import BILLING_STEPS
from examples.support_desk.tickets import INVOICES, STAGES, TICKETS


@dataclass(frozen=True)
class Finding:
    holds: bool
    claim: str
    evidence: str


async def audit(ws: coagent.Workspace) -> list[Finding]:
    return [await check(ws) for check in (_all_done, _taken_over, _both_values_kept, _refunded_once)]


async def _all_done(ws: coagent.Workspace) -> Finding:
    done, expected = (await ws.board.counts())["done"], len(TICKETS) * len(STAGES)
    return Finding(done == expected, "Every task is done", f"{done} of {expected}")


async def _taken_over(ws: coagent.Workspace) -> Finding:
    attempts, notes = (await ws.board.get("T4/billing")).attempts, (await ws.case("T4")).notes()
    steps = [note for note in notes if note.text in BILLING_STEPS]
    lost = {attempt.agent for attempt in attempts if attempt.outcome == "lost"}
    holds = (
        tuple(note.text for note in steps) == BILLING_STEPS
        and steps[0].author in lost
        and steps[0].author != steps[-1].author
    )
    evidence = ", ".join(f"{note.author} {note.text}" for note in steps)
    return Finding(holds, "The killed agent's notes were used, and no step was repeated", evidence)


async def _both_values_kept(ws: coagent.Workspace) -> Finding:
    facts = (await ws.case("T3")).conflicts().get("amount", [])
    evidence = ", ".join(f"${fact.value} from {fact.author}" for fact in facts)
    return Finding({fact.value for fact in facts} == {60, 45}, "Both disputed amounts are kept", evidence)


async def _refunded_once(ws: coagent.Workspace) -> Finding:
    refunds = await ws.records.list("refunds/")
    booked = [(refund.key.split("/")[1], refund.value["amount"]) for refund in refunds]
    evidence = ", ".join(f"{order} ${amount}" for order, amount in booked)
    return Finding(booked == sorted(INVOICES.items()), "Each order is refunded once", evidence)
