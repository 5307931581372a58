"""The board's tools. Their docstrings are what a model reads, and every word costs tokens."""

from typing import Literal

from coagent import Claim, InvalidState, InvalidValue, LeaseHeld, LeaseLost, Task, Workspace
from coagent.interventions import UNDOING, is_undoing
from coagent.paths import lease_name
from coagent.plain import clip
from coagent.tools.replies import GLIMPSE, PAGE, WHOLE, Reply, reply, shown

LONGEST_WAIT = 50  # MCP clients commonly give a call one minute


def _row(task: Task) -> Reply:
    why = UNDOING if is_undoing(task) else task.why and clip(task.why, 120)
    return reply(
        id=task.id,
        title=clip(task.title, 100),
        status=task.status,
        holder=task.holder,
        why=why,
        needs=task.needs[:5],
    )


def _standing(task: Task) -> str:
    why = f"by {task.holder!r}" if task.holder else task.why or task.error
    return f"Task {task.id!r} is {task.status}{f' ({clip(why, GLIMPSE)})' if why else ''}."


class TaskTools:
    def __init__(self, ws: Workspace, skills: tuple[str, ...], ttl: float) -> None:
        self._ws, self._skills, self._ttl = ws, skills, ttl
        self.claims: dict[str, Claim] = {}  # a claim is renewed while something refers to it

    async def add_task(
        self,
        title: str,
        details: str | None = None,
        id: str | None = None,
        after: list[str] | None = None,
        needs: list[str] | None = None,
        priority: int = 0,
    ) -> Reply:
        """Add a task to the shared board. Put all that its worker must know in `details`.
        `after`: ids of existing tasks that must be done first. `needs`: skills that the worker must have.
        Higher `priority` goes first. A known `id` adds nothing and returns that task."""
        task = await self._ws.board.add(
            title, id=id, payload=details, after=after or (), needs=needs or (), priority=priority
        )
        if (task.title, task.payload) != (title, details):
            raise InvalidState(
                f"Nothing was added: the id {task.id!r} belongs to another task, "
                f"{clip(task.title, 100)!r}. Use another id, or none."
            )
        return _row(task)

    async def list_tasks(
        self,
        status: Literal["blocked", "ready", "claimed", "done", "failed", "cancelled"] | None = None,
        offset: int = 0,
    ) -> Reply:
        """List one page of tasks, with the number in each status."""
        board = self._ws.board
        tasks = await board.list(status, limit=PAGE, offset=offset)
        counts = await board.counts(fresh=False)
        total, end = counts[status] if status else sum(counts.values()), offset + len(tasks)
        page = {"total": total, "counts": counts, "tasks": [_row(task) for task in tasks]}
        yours = [id for id, claim in self.claims.items() if not claim.lost]
        return page | reply(next_offset=end if end < total else None, claimed_by_you=yours[:PAGE])

    async def show_task(self, id: str) -> Reply:
        """Show a task: its details, why it is blocked, earlier attempts and its result."""
        return await self._in_full(await self._ws.board.get(id))

    async def _in_full(self, task: Task) -> Reply:
        card = await self._ws.board.card(task.id, fresh=False)
        return _row(task) | reply(
            title=task.title,
            details=shown(task.payload, WHOLE),
            description=shown(str(card.text("description")) or None, WHOLE),
            notes=[{"by": note.author, "text": shown(note.text, GLIMPSE)} for note in card.notes()[-5:]],
            after=shown(task.after, 4 * GLIMPSE),
            needs=task.needs,
            attempts=[reply(by=a.agent, outcome=a.outcome, error=a.error) for a in task.attempts[-5:]],
            result=shown(task.result, WHOLE),
        )

    async def claim_task(
        self, id: str | None = None, skills: list[str] | None = None, wait_seconds: float = 0
    ) -> Reply:
        """Take the best ready task for your `skills`, or the one named, before you work on it.
        It is yours alone until you call finish_task. `inputs` has the results of the tasks before it."""
        board, able = self._ws.board, {*self._skills, *(skills or ())}
        claim = self.claims.get(id) if id else None
        if claim is None or claim.lost:
            wait = min(wait_seconds, LONGEST_WAIT)
            try:
                claim = await board.claim(id or None, skills=able, ttl=self._ttl, wait=wait)
            except LeaseHeld as held:
                if held.holder != self._ws.agent:
                    raise
                raise InvalidState(
                    f"Task {id!r} is claimed under your name. {self._after_restart()}"
                ) from None
        if claim is not None:
            self.claims[claim.task.id] = claim
            inputs = list(claim.inputs.items())[: 5 * PAGE]
            results = {id: shown(result, WHOLE // len(inputs)) for id, result in inputs}
            return {"task": await self._in_full(claim.task)} | reply(inputs=results)
        if id:
            task = await board.get(id)
            lacking = sorted(set(task.needs) - able)
            needs = f" It needs the skills {lacking}." if lacking else ""
            raise InvalidState(f"{_standing(task)}{needs} Call claim_task without an id for other work.")
        counts = await board.counts(fresh=False)
        if counts["ready"]:
            needed = sorted({need for task in await board.list("ready") for need in task.needs} - able)
            advice = f"The ready tasks need other skills: {needed[:PAGE]}."
        elif counts["blocked"] or counts["claimed"]:
            advice = "Nothing is ready yet. Call again with wait_seconds, or list_tasks to see why."
        else:
            advice = "No work is left."
        return {"task": None, "counts": counts, "next": advice}

    async def finish_task(
        self, id: str, result: str, outcome: Literal["done", "failed", "released"] = "done"
    ) -> Reply:
        """End your claim on a task, and free its files. `result` is what later tasks get, or what went wrong.
        A failed task is tried again while it has attempts left; a released one goes back at no cost."""
        claim = await self._claim(id)
        try:
            match outcome:
                case "done":
                    await claim.complete(result)
                case "failed":
                    await claim.fail(result)
                case "released":
                    if result and not claim.lost:  # a release has no result, so the next worker gets a note
                        (await self._ws.board.card(id, fresh=False)).note(result)
                    await claim.release()
                case _:
                    raise InvalidValue(f"outcome must be done, failed or released, not {outcome!r}.")
        except LeaseLost:
            raise await self._lost(id) from None
        self.claims.pop(id, None)
        return _row(await self._ws.board.get(id, fresh=False))

    async def reserve_files(self, id: str, paths: list[str], wait_seconds: float = 0) -> Reply:
        """Reserve files or folders before you edit them, for a task that you have claimed.
        You get all or none, until that task is finished."""
        claim, names = await self._claim(id), [lease_name(path) for path in paths]
        try:
            await claim.reserve(*names, wait=min(wait_seconds, LONGEST_WAIT))
        except LeaseLost:
            raise await self._lost(id) from None
        except LeaseHeld as held:
            raise InvalidState(
                f"Nothing was reserved: {held.holder!r} holds {held.name!r}, so do not edit it. "
                "Call again with wait_seconds, or release your task with finish_task and claim another."
            ) from None
        return {"reserved": names}

    async def _claim(self, id: str) -> Claim:
        if id not in self.claims:
            task = await self._ws.board.get(id)
            advice = self._after_restart() if task.holder == self._ws.agent else "Call claim_task first."
            raise InvalidState(f"You have no claim on it. {_standing(task)} {advice}")
        return self.claims[id]

    def _after_restart(self) -> str:
        return (
            "If you were restarted, your earlier claim will lapse: "
            f"call claim_task with this id and wait_seconds={LONGEST_WAIT}."
        )

    async def _lost(self, id: str) -> InvalidState:
        self.claims.pop(id, None)
        return InvalidState(
            f"Your claim has ended, so this call did nothing. {_standing(await self._ws.board.get(id))} "
            "Stop work on it, and call claim_task."
        )
