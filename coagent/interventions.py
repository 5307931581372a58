"""What a person decides about work, and is told of it, on the command line and the dashboard alike."""

import re
from typing import Any

from coagent import InvalidState, NotFound, Question, Task, Workspace, values
from coagent.plain import clip, dumps

UNDOING = "will be cancelled once a worker has undone its effects"
_NO = re.compile(r"(n|no|nope|false|den(y|ied)|reject(ed)?|declined?|refused?)($|[,.!])", re.IGNORECASE)


def is_undoing(task: Task) -> bool:
    return task.cancelling and task.status not in ("done", "failed", "cancelled")


async def cancel(ws: Workspace, id: str) -> tuple[Task, str]:
    """The task, and how it fared, to follow its name. Raises if there was nothing to cancel."""
    await ws.board.cancel(id)
    task = await ws.board.get(id, fresh=False)
    if task.status not in ("done", "failed"):
        return task, "is cancelled" if task.status == "cancelled" else UNDOING
    if task.children:
        return task, f"stays {task.status}, and any unfinished subtasks are cancelled"
    raise InvalidState(f"Nothing was cancelled: task {id!r} had ended already, and stays {task.status}.")


def is_worded_no(answer: object) -> bool:
    """To `if await run.ask(...)`, any text is a yes."""
    return isinstance(answer, str) and bool(_NO.match(answer.strip()))


async def answer(ws: Workspace, run: str, name: str, given: Any) -> Question:
    """Raises unless this is the answer that stands."""
    try:
        question = await ws.runs.answer(run, name, given)
    except NotFound:
        if names := [asked.name for asked in await ws.runs.questions(fresh=False) if asked.run == run]:
            listed = clip(", ".join(map(repr, names)), 200)
            raise InvalidState(f"Run {run!r} has no question {name!r}. It asks {listed}.") from None
        raise
    if question.status == "open":  # the run has read it already
        raise InvalidState(f"That answer was put aside: {question.rejected}")
    if values.fingerprint(question.answer) != values.fingerprint(given):
        winner = clip(dumps(question.answer), 200)
        raise InvalidState(
            f"{question.answered_by} answered first, with {winner}, so yours was not recorded."
        )
    return question
