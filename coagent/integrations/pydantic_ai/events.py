"""An agent's wait for an approval or an answer, as a question of its run."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta
from secrets import token_hex
from typing import Any

from pydantic import JsonValue
from pydantic_ai.external_events import ExternalEventError, ExternalEventWaiter, _before_park
from pydantic_core import to_jsonable_python

from coagent import InvalidValue, NotFound, QuestionExpired, Workspace
from coagent.integrations.pydantic_ai.recording import recording
from coagent.loops import AnyWorkspace, Loop

FAILURE = "coagent.failure"  # the only key of an answer that is one
PATIENCE = 30.0  # for the question, which is asked only once its token has been handed out


class QuestionWaiter(ExternalEventWaiter):
    async def wait(
        self, name: str, *, ask: Callable[[str], Awaitable[JsonValue]], timeout: timedelta | None
    ) -> JsonValue:
        now = recording()
        stem = now.name(f"wait/{name}")
        question = await now.constant(f"{stem}/token", token_hex(16))
        token = f"{now.run.id}/{question}"
        at_once: JsonValue = await now.step(f"{stem}/ask", lambda: ask(token))
        if at_once is not None:
            return at_once
        await _before_park(token)
        seconds = None if timeout is None else max(timeout.total_seconds(), 0)
        try:
            answer: JsonValue = await now.call(now.run.ask(question, name, timeout=seconds))
        except QuestionExpired:
            raise ExternalEventError(f"No resolution arrived within {timeout}.") from None
        if isinstance(answer, dict) and answer.keys() == {FAILURE}:
            raise ExternalEventError(answer[FAILURE])
        return answer


async def resolve_external_event(ws: AnyWorkspace, token: str, payload: Any) -> None:
    """End the wait that handed out `token`, from any process. The first answer wins."""
    run, _, question = token.rpartition("/")
    if not (run and question):
        raise InvalidValue(f"{token!r} is not a token that a wait in a durable run handed out.")

    async def answer(ws: Workspace) -> None:
        deadline = asyncio.get_running_loop().time() + PATIENCE
        while True:
            try:
                await ws.runs.answer(run, question, to_jsonable_python(payload))
                return
            except NotFound:
                handed_out = any(step.result == question for step in (await ws.runs.get(run)).steps or ())
                if not handed_out or asyncio.get_running_loop().time() > deadline:
                    raise
            await asyncio.sleep(0.1)

    await Loop(ws).run(answer)


async def fail_external_event(ws: AnyWorkspace, token: str, reason: str) -> None:
    """Make the wait that handed out `token` raise `ExternalEventError`."""
    await resolve_external_event(ws, token, {FAILURE: reason})
