"""Opens the desk: posts the tickets, starts the agents, kills one, and audits what is stored."""

import asyncio
import sys
from asyncio.subprocess import Process
from contextlib import AsyncExitStack

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

import coagent
from examples.processes import running
from examples.support_desk.audit import audit
from examples.support_desk.screen import Screen
from examples.support_desk.tickets import TICKETS, tasks_for

AGENTS = ("triage-1", "billing-1", "billing-2", "reply-1")
PATIENCE = 90


async def run_desk(url: str, workspace: str, pace: float, console: Console) -> bool:
    """Whether the stored state passes the audit."""
    console.print(f"{len(AGENTS)} agent processes work {len(TICKETS)} support tickets.", style="bold")
    console.print(f"Workspace {workspace} in {url}\n", style="dim", markup=False)
    async with coagent.connect(url, workspace, agent="desk") as ws, AsyncExitStack() as stack:
        await ws.board.add_many([task for ticket in TICKETS for task in tasks_for(ticket)])
        screen, cursor = Screen(ws, console), ws.cursor
        command = (sys.executable, "-m", "examples.support_desk.agents", url, workspace)
        agents = {
            name: await stack.enter_async_context(running(*command, name, str(pace))) for name in AGENTS
        }
        try:
            async with asyncio.timeout(PATIENCE):
                await asyncio.gather(screen.follow(cursor), _kill_one(ws, cursor, agents, screen, pace))
        except TimeoutError:
            console.print(f"The agents did not finish in {PATIENCE} s.", style="bold red")
    return await report(url, workspace, console)


async def _kill_one(
    ws: coagent.Workspace, cursor: int, agents: dict[str, Process], screen: Screen, pace: float
) -> None:
    (ticket,) = (ticket for ticket in TICKETS if ticket.hangs)
    case = await ws.case(ticket.id)
    async for _ in ws.watch(after=cursor):
        if case.notes():
            break
    await asyncio.sleep(0.5 * pace)
    victim = case.notes()[0].author
    agents[victim].kill()
    screen.say(victim, ticket.id, f"is KILLED mid-task (kill -9 {agents[victim].pid})", "bold red")


async def report(url: str, workspace: str, console: Console) -> bool:
    async with coagent.connect(url, workspace, agent="auditor") as ws:
        findings = await audit(ws)
    console.print("\nChecked from the stored state, on a new connection:", style="bold")
    for finding in findings:
        verdict = ("PASS", "bold green") if finding.holds else ("FAIL", "bold red")
        console.print(Text.assemble(verdict, "  ", finding.claim))
        console.print(
            Padding(Text(finding.evidence or "nothing is stored", "dim"), (0, 0, 0, 6), expand=False)
        )
    return all(finding.holds for finding in findings)
