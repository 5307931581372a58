"""Semantic Kernel: an agent thread, and the tools as a plugin."""

import inspect
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from typing import Any

from pydantic import ConfigDict, TypeAdapter, validate_call
from semantic_kernel.agents import ChatHistoryAgentThread
from semantic_kernel.contents import (
    AuthorRole,
    ChatMessageContent,
    FunctionCallContent,
    FunctionResultContent,
)
from semantic_kernel.contents.kernel_content import KernelContent
from semantic_kernel.exceptions.agent_exceptions import AgentThreadOperationException
from semantic_kernel.functions import (
    KernelFunctionFromMethod,
    KernelParameterMetadata,
    KernelPlugin,
    kernel_function,
)

from coagent import InvalidValue, checks, values
from coagent.integrations.conversations import NO_RESULT, Conversation, paired
from coagent.loops import AnyWorkspace
from coagent.tools import Tools

# A tool result's metadata has every kernel argument, also those that were never meant for the model.
_PRIVATE = ("arguments", "used_arguments")


class CoagentAgentThread(ChatHistoryAgentThread):
    """The thread called `thread_id`. With `last`, the agent gets only that many of the last messages."""

    def __init__(self, ws: AnyWorkspace, thread_id: str, *, last: int | None = None) -> None:
        super().__init__(thread_id=thread_id)
        self._conversation, self._length = Conversation(ws, thread_id), 0
        self._last = None if last is None else checks.integer(last, "last", minimum=1)

    def __len__(self) -> int:
        """As of the last read or write."""
        return self._length

    def __bool__(self) -> bool:
        return True  # or `thread or ChatHistoryAgentThread()` would drop one that is not read yet

    async def get_messages(self) -> AsyncIterable[ChatMessageContent]:
        if self._is_deleted:
            raise AgentThreadOperationException(f"Thread {self._conversation.name!r} has been deleted.")
        messages = [ChatMessageContent(**fields) for fields in await self._conversation.messages(self._last)]
        self._length = (await self._conversation.use(lambda thread: thread.info(fresh=False))).length
        # A caller that invokes functions by hand is about to answer the last message's calls.
        unanswered = [messages.pop()] if messages and _call_ids(messages[-1]) else []
        for message in paired(messages, _call_ids, _answered_ids, _stand_ins) + unanswered:
            yield message

    async def _on_new_message(self, new_message: str | ChatMessageContent) -> None:
        if isinstance(new_message, str):
            new_message = ChatMessageContent(role=AuthorRole.USER, content=new_message)
        if new_message.metadata.get("thread_id") != self.id:  # which marks one that the thread has already
            stored = _stored(new_message)
            self._length = await self._conversation.use(lambda thread: thread.append(stored))

    async def _delete(self) -> None:
        await self._conversation.clear()
        self._length = 0


def plugin(
    ws: AnyWorkspace, *, name: str = "coagent", skills: Iterable[str] = (), ttl: float = 30
) -> KernelPlugin:
    """The board and case-file tools, for one agent."""
    functions = [_function(each, name) for each in Tools(ws, skills=skills, ttl=ttl).functions()]
    return KernelPlugin(name, "A task board and case files, shared with other agents.", [*functions])


def _function(function: Callable[..., Awaitable[str]], plugin_name: str) -> KernelFunctionFromMethod:
    """The kernel's own reading of a signature fails on a `Literal`, and turns a null into "None"."""
    parameters = [
        KernelParameterMetadata(
            name=name,
            is_required=parameter.default is parameter.empty,
            schema_data=TypeAdapter(parameter.annotation).json_schema(),
        )
        for name, parameter in inspect.signature(function).parameters.items()
    ]
    checked = validate_call(config=ConfigDict(coerce_numbers_to_str=True))(function)
    return KernelFunctionFromMethod(kernel_function(checked), plugin_name, parameters=parameters)


def _stored(message: ChatMessageContent) -> dict[str, Any]:
    """Plain text is stored as a plain chat message, which `ws.context` and other readers understand."""
    fields = _fields(message, without={"items", "content_type", "choice_index", "function_invoke_attempt"})
    items = [_fields(item, without={"choice_index"}) for item in message.items]
    if [item["content_type"] for item in items] == ["text"] and message.content:
        return fields | {"content": message.content}
    return fields | {"items": items}


def _fields(content: KernelContent, without: set[str]) -> dict[str, Any]:
    fields = content.model_dump(mode="json", exclude={"metadata", *without}, exclude_none=True)
    if fields.get("data_uri") and isinstance(getattr(content, "uri", None), str):
        del fields["uri"]  # a path on this machine, which a reader on another would refuse
    metadata = {k: v for k, v in content.metadata.items() if k not in _PRIVATE and _is_storable(v)}
    return fields | ({"metadata": metadata} if metadata else {})


def _is_storable(value: object) -> bool:
    """Connectors put their clients' own objects into metadata."""
    try:
        values.encode(value)
    except InvalidValue:
        return False
    return True


def _call_ids(message: ChatMessageContent) -> list[str]:
    return [item.id for item in message.items if isinstance(item, FunctionCallContent) and item.id]


def _answered_ids(message: ChatMessageContent) -> list[str]:
    ids = [item.id for item in message.items if isinstance(item, FunctionResultContent)]
    return [id for id in ids if id and id != "unknown"]  # the kernel's name for a call that had no id


def _stand_ins(message: ChatMessageContent, ids: list[str]) -> list[ChatMessageContent]:
    return [
        FunctionResultContent.from_function_call_content_and_result(call, NO_RESULT).to_chat_message_content()
        for call in message.items
        if isinstance(call, FunctionCallContent) and call.id in ids
    ]
