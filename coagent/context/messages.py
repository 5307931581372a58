"""Reading a thread's values as OpenAI chat messages. Responses items and Anthropic blocks are understood."""

from __future__ import annotations

import json
from datetime import date, timedelta
from typing import Any

from coagent.context.items import ChatMessage

_ROLES = {"assistant": "assistant", "ai": "assistant", "model": "assistant", "system": "system",
          "developer": "system"}  # fmt: skip


def plain(value: Any) -> str:
    """Any stored value as text."""
    if isinstance(value, str):
        return value
    simple = _simplified(value)
    return simple if isinstance(simple, str) else json.dumps(simple, ensure_ascii=False)


def _simplified(value: Any) -> Any:
    match value:
        case None | str() | int() | float():
            return value
        case dict():
            return {plain(key): _simplified(each) for key, each in value.items()}
        case list() | tuple():
            return [_simplified(each) for each in value]
        case set() | frozenset():
            return [_simplified(each) for each in sorted(value, key=plain)]
        case bytes():
            return f"[{len(value):,} bytes]"
        case date():
            return value.isoformat()
        case timedelta():
            return f"{value.total_seconds():.15g} seconds"
    return str(value)


def chat_messages(value: Any) -> list[ChatMessage]:
    """New dicts with text for content, and only the keys that the chat API takes."""
    match value:
        case {"type": "function_call", "call_id": id, "name": name, **rest}:
            calls = [_call(id, name, rest.get("arguments"))]
            return [{"role": "assistant", "content": None, "tool_calls": calls}]
        case {"type": "function_call_output", "call_id": id, **rest}:
            return [_result(id, rest.get("output"))]
        case {"role": "tool", **rest} | {"type": "tool", **rest}:
            return [_result(rest.get("tool_call_id"), rest.get("content"))]
        case {"role": str(role)} | {"type": "human" | "ai" | "system" as role} if (
            "content" in value or "tool_calls" in value
        ):
            return _spoken(_ROLES.get(role, "user"), value)
    return [{"role": "user", "content": plain(value)}]


def _spoken(role: str, value: dict[str, Any]) -> list[ChatMessage]:
    content, listed = value.get("content"), value.get("tool_calls")
    results, calls, parts = [], [], []
    for part in content if isinstance(content, list) else [content]:
        match part:
            case {"type": "tool_use", "id": id, "name": name, **rest}:
                calls.append(_call(id, name, rest.get("input")))
            case {"type": "tool_result", "tool_use_id": id, **rest}:
                results.append(_result(id, rest.get("content")))
            case _:
                parts.append(part)
    for call in listed if isinstance(listed, list | tuple) else ():
        match call:
            case {"id": id, "function": {"name": name} as function}:
                calls.append(_call(id, name, function.get("arguments")))
            case {"id": id, "name": name} if all(known["id"] != id for known in calls):
                calls.append(_call(id, name, call.get("args")))
    message: ChatMessage = {"role": role, "content": _text(parts)}
    if isinstance(value.get("name"), str):
        message["name"] = value["name"]
    if calls:
        message |= {"role": "assistant", "content": message["content"] or None, "tool_calls": calls}
    return [*results, message] if parts or calls or not results else results


def _call(id: Any, name: Any, arguments: Any) -> dict[str, Any]:
    function = {"name": plain(name), "arguments": "{}" if arguments is None else plain(arguments)}
    return {"id": plain(id), "type": "function", "function": function}


def _result(id: Any, content: Any) -> ChatMessage:
    return {"role": "tool", "tool_call_id": plain(id), "content": _text(content)}


def _text(content: Any) -> str:
    match content:
        case None | []:
            return ""
        case {"type": "text" | "input_text" | "output_text", "text": str(text)}:
            return text
        case {"type": "image" | "image_url" | "input_image" | "input_audio" | "file" | "input_file" as kind}:
            return f"[{kind} left out]"  # no count of text can tell what it would cost
        case [*parts] if all(part is None or isinstance(part, str) or _is_part(part) for part in parts):
            return "\n".join(map(_text, parts))
    return plain(content)


def _is_part(value: Any) -> bool:
    return isinstance(value, dict) and "type" in value


def spelled_out(message: ChatMessage) -> str:
    """A message's content and tool calls."""
    calls = [f"calls {c['function']['name']}({c['function']['arguments']})" for c in tool_calls(message)]
    return "\n".join([message["content"], *calls] if message["content"] else calls)


def tool_calls(message: ChatMessage) -> list[dict[str, Any]]:
    calls: list[dict[str, Any]] = message.get("tool_calls", [])
    return calls
