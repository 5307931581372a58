"""The OpenAI Agents SDK: its conversation history on a thread, and the tools."""

from collections.abc import Iterable
from typing import Any

from agents import SessionSettings, Tool, TResponseInputItem, function_tool

from coagent.integrations.conversations import Conversation
from coagent.loops import AnyWorkspace
from coagent.tools import Tools


class CoagentSession:
    """The SDK's `Session`. Its items are the messages of the thread called `session_id`."""

    def __init__(
        self, ws: AnyWorkspace, session_id: str, *, session_settings: SessionSettings | None = None
    ) -> None:
        self.session_id, self.session_settings = session_id, session_settings
        self._conversation = Conversation(ws, session_id)

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        items: list[Any] = await self._conversation.messages(limit)
        return items

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        await self._conversation.append(*items)

    async def pop_item(self) -> TResponseInputItem | None:
        item: TResponseInputItem | None = await self._conversation.pop()
        return item

    async def clear_session(self) -> None:
        await self._conversation.clear()


def tools(ws: AnyWorkspace, *, skills: Iterable[str] = (), ttl: float = 30) -> list[Tool]:
    """The board and case-file tools, for one agent."""
    # Strict mode would make the model spell out every optional argument.
    return [function_tool(each, strict_mode=False) for each in Tools(ws, skills=skills, ttl=ttl).functions()]
