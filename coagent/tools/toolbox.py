"""The tools as a set, in the forms that agent frameworks take."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable
from contextlib import aclosing, suppress
from typing import Any, TypeVar

from coagent import CoagentError, Event, EventsMissed, InvalidValue, checks
from coagent.leases import check_ttl
from coagent.loops import AnyWorkspace, Loop
from coagent.plain import dumps
from coagent.tools.cases import CaseTools
from coagent.tools.replies import PAGE, Reply, reply
from coagent.tools.tasks import LONGEST_WAIT, TaskTools

Method = Callable[..., Awaitable[Reply]]
Function = TypeVar("Function", bound=Callable[..., Any])


class Tools:
    """One model's tools. Give each agent its own: they hold its claims, and know what it has read.

    Claims are renewed while this object is referred to and the workspace is open.
    """

    def __init__(self, ws: AnyWorkspace, *, skills: Iterable[str] = (), ttl: float = 30) -> None:
        self._loop = Loop(ws)
        self._ws = self._loop.ws
        self._tasks = TaskTools(self._ws, checks.names(skills, "skills"), check_ttl(ttl))
        self._cases = CaseTools(self._ws)
        self._start = self._ws.cursor
        self._cursors: dict[str | None, int] = {}

    def methods(self) -> list[Method]:
        """The definitions. Each gives a dict, or raises a `CoagentError` that says what to do next."""
        tasks, cases = self._tasks, self._cases
        return [
            *(tasks.add_task, tasks.list_tasks, tasks.show_task, tasks.claim_task, tasks.finish_task),
            *(tasks.reserve_files, cases.read_case, cases.set_fact, cases.add_note),
            *(self.wait_for_changes, self.get_context),
        ]

    def functions(self) -> list[Callable[..., Awaitable[str]]]:
        """Async functions that give JSON text, for any event loop. A refusal is `{"error": "..."}`."""
        return [self._awaitable(method) for method in self.methods()]

    def blocking_functions(self) -> list[Callable[..., str]]:
        """The same as plain functions, for any thread but that of the workspace's event loop."""
        return [self._blocking(method) for method in self.methods()]

    def _awaitable(self, method: Method) -> Callable[..., Awaitable[str]]:
        async def function(*args: Any, **kwargs: Any) -> str:
            return await self._loop.run(lambda _: _answer(method, *args, **kwargs))

        return _named_like(method, function)

    def _blocking(self, method: Method) -> Callable[..., str]:
        def function(*args: Any, **kwargs: Any) -> str:
            return self._loop.block(lambda _: _answer(method, *args, **kwargs))

        return _named_like(method, function)

    async def wait_for_changes(self, name: str | None = None, wait_seconds: float = 30) -> Reply:
        """Wait until something changes, or only the task or case file called `name`. Use it in place of
        polling. Gives the changes since your last such call, your own too."""
        ws, name, newest = self._ws, name or None, dict[tuple[str, str], Event]()
        seconds = min(checks.duration(wait_seconds, "wait_seconds", zero=True), LONGEST_WAIT)
        await ws.refresh()
        cursor, known = self._cursors.get(name, self._start), ws.cursor
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as limit, aclosing(ws.watch(cursor)) as events:
                    deadline = asyncio.get_running_loop().time() + seconds
                    while not (newest and cursor >= known):
                        limit.reschedule(deadline if cursor >= known else None)
                        event = await anext(events)
                        cursor = event.cursor
                        if name in (None, event.name):
                            known = known if newest else ws.cursor
                            newest.pop((event.kind, event.name), None)
                            newest[event.kind, event.name] = event
        except EventsMissed:
            self._cursors[name] = ws.cursor
            return {"next": "Too much has changed to list. Read the tasks and cases again."}
        self._cursors[name] = cursor
        changes = [reply(kind=e.kind, name=e.name, action=e.action, by=e.author) for e in newest.values()]
        return {"changes": changes[-PAGE:], "total": len(changes)}

    async def get_context(self, question: str, cases: list[str] | None = None, budget: int = 2000) -> Reply:
        """Get what bears most on a question from these case files and your claimed tasks,
        within `budget` tokens."""
        sources: list[Any] = [(await self._cases.open(name))[0] for name in cases or ()]
        sources += [claim for claim in self._tasks.claims.values() if not claim.lost]
        if not sources:
            raise InvalidValue("You have no claimed task, so name `cases`. read_case lists them.")
        context = await self._ws.context(question, sources=sources, budget=budget)
        return {"text": context.text, "left_out": len(context.dropped)}


async def _answer(method: Method, /, *args: Any, **kwargs: Any) -> str:
    """Some frameworks hide an exception's text from the model, or repeat the call."""
    try:
        return dumps(await method(*args, **kwargs))
    except CoagentError as error:
        return dumps({"error": str(error)})


def describe(method: Method) -> str:
    return " ".join((method.__doc__ or "").split())


def _named_like(method: Method, function: Function) -> Function:
    """Frameworks read a tool's schema from these."""
    function.__name__ = function.__qualname__ = method.__name__
    function.__doc__ = describe(method)
    function.__annotations__ = {**method.__annotations__, "return": str}
    function.__dict__["__signature__"] = inspect.signature(method).replace(return_annotation=str)
    return function
