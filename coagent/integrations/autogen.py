"""AutoGen: shared memory in a case file, a model context on a thread, saved team state, and the tools."""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any, Protocol
from weakref import WeakKeyDictionary

from autogen_core import CancellationToken, FunctionCall
from autogen_core.memory import Memory, MemoryContent, MemoryMimeType, MemoryQueryResult, UpdateContextResult
from autogen_core.model_context import ChatCompletionContext, ChatCompletionContextState
from autogen_core.models import (
    AssistantMessage,
    FunctionExecutionResult,
    FunctionExecutionResultMessage,
    LLMMessage,
    SystemMessage,
    UserMessage,
)
from autogen_core.tools import FunctionTool
from pydantic import TypeAdapter

from coagent import Case, InvalidValue, Thread, Workspace, checks
from coagent.integrations import saves
from coagent.integrations.conversations import NO_RESULT, Conversation, paired
from coagent.integrations.saves import Save, StaleState
from coagent.loops import AnyWorkspace, Loop
from coagent.plain import dumps
from coagent.tools import Tools

__all__ = ["CoagentChatContext", "CoagentMemory", "CoagentTeamState", "StaleState", "tools"]

MEMORY_SOURCE = "shared_memory"
QUESTION_WITHIN = 50  # messages from a thread's end, so that a recall does not read it all

_ROLES = {
    "SystemMessage": "system",
    "UserMessage": "user",
    "AssistantMessage": "assistant",
    "FunctionExecutionResultMessage": "tool",
}
_TYPES = {role: type for type, role in _ROLES.items()}
_MESSAGE: TypeAdapter[LLMMessage] = TypeAdapter(LLMMessage)


class CoagentChatContext(ChatCompletionContext):
    """One agent's messages, in a thread. With `buffer_size`, the model gets only that many of the last."""

    def __init__(self, ws: AnyWorkspace, thread: str, *, buffer_size: int | None = None) -> None:
        super().__init__()
        self._conversation = Conversation(ws, thread)
        self._last = None if buffer_size is None else checks.integer(buffer_size, "buffer_size", minimum=1)
        self._recalled: dict[Memory, str] = {}

    async def add_message(self, message: LLMMessage) -> None:
        await self._conversation.append(_stored(message))

    async def get_messages(self) -> list[LLMMessage]:
        stored = await self._conversation.messages(self._last)
        messages = paired(map(_restored, stored), _call_ids, _answered_ids, _stand_ins)
        recalled = [
            UserMessage(content=text, source=MEMORY_SOURCE) for text in self._recalled.values() if text
        ]
        # Some models take system messages only at the very start.
        start = next((n for n, m in enumerate(messages) if not isinstance(m, SystemMessage)), len(messages))
        return [*messages[:start], *recalled, *messages[start:]]

    async def clear(self) -> None:
        self._recalled.clear()
        await self._conversation.clear()

    async def save_state(self) -> Mapping[str, Any]:
        history = await self._conversation.use(Thread.history)
        return ChatCompletionContextState(messages=[_restored(m.value) for m in history]).model_dump()

    async def load_state(self, state: Mapping[str, Any]) -> None:
        """Adds what the thread lacks. It takes nothing away: later messages may be another process's."""
        saved = [_stored(message) for message in ChatCompletionContextState.model_validate(state).messages]

        async def fill(thread: Thread) -> None:
            held = [_stored(_restored(message.value)) for message in await thread.history(0, len(saved))]
            if held != saved[: len(held)]:
                raise StaleState(
                    f"Thread {thread.name!r} holds another conversation than the state does. "
                    "Nothing was changed. Clear it first, or give this context another thread."
                )
            if missing := saved[len(held) :]:
                await thread.append(*missing, expect=len(held))

        await self._conversation.use(fill)


class CoagentMemory(Memory):
    """A case file that agents share. Give each agent its own: it knows which facts its agent has read."""

    def __init__(self, ws: AnyWorkspace, case: str, *, budget: int = 2000) -> None:
        self._loop, self.name = Loop(ws), checks.name(case, "A case's name")
        self._budget = checks.integer(budget, "budget", minimum=1)
        self._case: Case | None = None

    async def _open(self, ws: Workspace) -> Case:
        opened = await ws.case(self.name)  # which brings the kept handle up to date too
        self._case = self._case or opened
        return self._case

    async def add(self, content: MemoryContent, cancellation_token: CancellationToken | None = None) -> None:
        """A note, or with `metadata={"field": name}` a fact."""
        value, metadata = content.content, dict(content.metadata or {})
        if not isinstance(value, str | dict):
            raise InvalidValue("A memory is text or a dict. Keep images and bytes in ws.artifacts.")
        field = metadata.pop("field", None)
        about = dumps(metadata) if metadata else None

        async def write(ws: Workspace) -> None:
            case = await self._open(ws)
            if field is None:
                case.note(" ".join(filter(None, [value if isinstance(value, str) else dumps(value), about])))
            else:
                case.set(field, value, source=about)
            await ws.flush()

        await self._loop.run(write)

    async def query(
        self, query: str | MemoryContent, cancellation_token: CancellationToken | None = None, **kwargs: Any
    ) -> MemoryQueryResult:
        """One result, or none: what bears most on the query, marked as data and with conflicts shown."""
        asked = query if isinstance(query, str) else query.content

        async def read(ws: Workspace) -> str:
            question = asked if isinstance(asked, str) else dumps(asked) if isinstance(asked, dict) else ""
            return (await ws.context(question, sources=[await self._open(ws)], budget=self._budget)).text

        text = await self._loop.run(read)
        found = [MemoryContent(content=text, mime_type=MemoryMimeType.TEXT)] if text else []
        return MemoryQueryResult(results=found)

    async def update_context(self, model_context: ChatCompletionContext) -> UpdateContextResult:
        if isinstance(model_context, CoagentChatContext):
            messages = [*map(_restored, await model_context._conversation.messages(QUESTION_WITHIN))]
        else:
            messages = await model_context.get_messages()
        said = [message for message in messages if isinstance(message, UserMessage)]
        question = next((m.content for m in reversed(said) if m.source != MEMORY_SOURCE), "")
        if not isinstance(question, str):
            question = " ".join(part for part in question if isinstance(part, str))
        memories = await self.query(question)
        text = "".join(str(memory.content) for memory in memories.results)
        if isinstance(model_context, CoagentChatContext):
            model_context._recalled[self] = text  # not stored, so a replaced fact leaves the prompt
        elif text and [text] != [m.content for m in said if m.source == MEMORY_SOURCE][-1:]:
            # Not a system message: these are other agents' words.
            await model_context.add_message(UserMessage(content=text, source=MEMORY_SOURCE))
        return UpdateContextResult(memories=memories)

    async def clear(self) -> None:
        """Erases the case file, for every agent."""

        async def erase(ws: Workspace) -> None:
            if self.name in await ws.cases(self.name):
                await ws.delete("case", self.name)
            self._case = None

        await self._loop.run(erase)

    async def close(self) -> None:
        """The workspace is the caller's, and stays open."""


class Stateful(Protocol):
    async def save_state(self) -> Mapping[str, Any]: ...
    async def load_state(self, state: Mapping[str, Any]) -> None: ...


class CoagentTeamState:
    """A team's or an agent's state, in the thread `name`."""

    def __init__(self, ws: AnyWorkspace, name: str) -> None:
        self._thread, self._lock = Conversation(ws, name), asyncio.Lock()
        self._seen: WeakKeyDictionary[Stateful, Save | None] = WeakKeyDictionary()

    async def load(self, team: Stateful) -> bool:
        """Put the last saved state into `team`, and return whether there was one."""
        async with self._lock:
            if found := await self._thread.use(saves.load):
                await team.load_state(found.copy_of_state())
            self._seen[team] = found
        return found is not None

    async def save(self, team: Stateful) -> None:
        """Raises `StaleState` if there is a save that `team` has neither loaded nor made."""
        async with self._lock:
            state, after = dict(await team.save_state()), self._seen.get(team)
            self._seen[team] = await self._thread.use(lambda thread: saves.save(thread, state, after))


def tools(ws: AnyWorkspace, *, skills: Iterable[str] = (), ttl: float = 30) -> list[Any]:
    """The board and case-file tools, for one agent. (`AssistantAgent` takes no `list[FunctionTool]`.)"""
    return [FunctionTool(each, each.__doc__ or "") for each in Tools(ws, skills=skills, ttl=ttl).functions()]


def _stored(message: LLMMessage) -> dict[str, Any]:
    """With a role, by which `ws.context` and other readers know who speaks."""
    return {"role": _ROLES[message.type], **message.model_dump(mode="json", exclude_none=True)}


def _restored(value: dict[str, Any] | str) -> LLMMessage:
    """A summary or a plain chat message has only a role and content."""
    fields = {"role": "user", "content": value} if isinstance(value, str) else value
    role = fields.get("role", "")
    return _MESSAGE.validate_python({"source": role, **fields, "type": _TYPES.get(role)})


def _calls(message: LLMMessage) -> list[FunctionCall]:
    is_call = isinstance(message, AssistantMessage) and not isinstance(message.content, str)
    return [part for part in message.content if isinstance(part, FunctionCall)] if is_call else []


def _call_ids(message: LLMMessage) -> list[str]:
    return [call.id for call in _calls(message)]


def _answered_ids(message: LLMMessage) -> list[str]:
    if not isinstance(message, FunctionExecutionResultMessage):
        return []
    return [result.call_id for result in message.content]


def _stand_ins(message: LLMMessage, ids: list[str]) -> list[LLMMessage]:
    results = [
        FunctionExecutionResult(content=NO_RESULT, name=call.name, call_id=call.id, is_error=True)
        for call in _calls(message)
        if call.id in ids
    ]
    return [FunctionExecutionResultMessage(content=results)]
