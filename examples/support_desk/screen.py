"""Shows the workspace as it changes. All that it knows comes from `ws.watch()` and reads."""

import time

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

import coagent
from examples.support_desk.tickets import STAGES, TICKETS

STATUS_STYLES = {"blocked": "dim", "ready": "cyan", "claimed": "yellow", "done": "green"}


class Screen:
    def __init__(self, ws: coagent.Workspace, console: Console) -> None:
        self.ws, self.console = ws, console
        self._started = time.monotonic()
        self._shown: set[str] = set()

    def say(self, who: str | None, subject: str, what: str, style: str = "") -> None:
        line = Table.grid(padding=(0, 1))
        for width in (5, 9, 8, None):
            line.add_column(width=width)
        elapsed = Text(f"{time.monotonic() - self._started:4.1f}s", "dim")
        line.add_row(elapsed, Text(who or "", "bold"), Text(subject), Text(what, style))
        self.console.print(line)

    async def follow(self, cursor: int) -> None:
        """Until every task is done. A terminal also gets a live board below the story."""
        unfinished = {task.id for task in await self.ws.board.list()}
        with Live(await self._board(), console=self.console, auto_refresh=False) as live:
            async for event in self.ws.watch(after=cursor):
                await self._tell(event)
                live.update(await self._board(), refresh=True)
                if (event.kind, event.action) == ("task", "done"):
                    unfinished.remove(event.name)
                if not unfinished:
                    break
        if not self.console.is_terminal:
            self.console.line()  # Live ends its last frame's line only on a terminal

    async def _tell(self, event: coagent.Event) -> None:
        match event.kind, event.action:
            case "task", "claimed" | "done":
                await self._tell_task(event)
            case "task", "attempt_lost":
                self.say(
                    event.author, event.name.split("/")[0], "has stopped renewing, and loses its claim", "red"
                )
            case "case", "edited":
                await self._tell_case(event)
            case "lease", "acquired" | "released":
                self.say(event.author, event.name.split("/")[1], f"{event.action} the lease", "blue")
            case "record", "written":
                if refund := await self.ws.records.get(event.name, fresh=False):
                    booked = f"books a refund of ${refund.value['amount']}"
                    self.say(event.author, event.name.split("/")[1], booked, "bold green")

    async def _tell_task(self, event: coagent.Event) -> None:
        task = await self.ws.board.get(event.name, fresh=False)
        ticket, stage = task.id.split("/")
        lost = [past.agent for past in task.attempts if past.outcome == "lost" and past.agent != event.author]
        if event.action == "claimed" and lost:
            self.say(event.author, ticket, f"takes over from {lost[-1]}, with its notes", "bold magenta")
        elif event.action == "claimed" and stage == "triage":
            self.say(event.author, ticket, f'reads "{task.payload["message"]}"')
        elif event.action == "done" and stage == "reply":
            self.say(event.author, ticket, f'sends "{task.result}"', "green")

    async def _tell_case(self, event: coagent.Event) -> None:
        case = await self.ws.case(event.name, fresh=False)
        for note in case.notes():
            if self._is_news(note, event):
                self.say(note.author, event.name, f"notes: {note.text}", "dim")
        for fact in case.history("amount"):
            if self._is_news(fact, event):
                rivals = [other for other in case.values("amount") if other.value != fact.value]
                said = f"amount = ${fact.value}, says {fact.source}"
                for rival in rivals:
                    said += f". CONFLICT with {rival.author}'s ${rival.value}"
                self.say(fact.author, event.name, said, "bold yellow" if rivals else "")

    def _is_news(self, entry: coagent.Note | coagent.Fact, event: coagent.Event) -> bool:
        if entry.author != event.author or entry.id in self._shown:
            return False
        self._shown.add(entry.id)
        return True

    async def _board(self) -> Table:
        tasks = {task.id: task for task in await self.ws.board.list(fresh=False)}
        table = Table("ticket", box=box.ROUNDED)
        for heading in (*STAGES, "amount"):
            table.add_column(heading, min_width=12)
        for ticket in TICKETS:
            case = await self.ws.case(ticket.id, fresh=False)
            amounts = dict.fromkeys(f"${fact.value}" for fact in case.values("amount"))
            amount = Text(" vs ".join(amounts), "bold yellow" if len(amounts) > 1 else "")
            table.add_row(ticket.id, *(_cell(tasks[f"{ticket.id}/{stage}"]) for stage in STAGES), amount)
        return table


def _cell(task: coagent.Task) -> Text:
    return Text(task.holder or task.status, STATUS_STYLES.get(task.status, "red"))
