"""Finding where a conversation can be cut without parting a tool call from its results."""

from collections.abc import Sequence
from typing import Any


def _fields(message: Any) -> dict[str, Any]:
    return message if isinstance(message, dict) else {}


def _blocks(message: dict[str, Any], kind: str) -> int:
    content = message.get("content")
    return sum(_fields(part).get("type") == kind for part in content) if isinstance(content, list) else 0


def _calls(message: dict[str, Any]) -> int:
    """As Chat Completions, the Responses API and Anthropic write them."""
    listed = message.get("tool_calls")
    is_item = str(message.get("type")).endswith("_call") and "call_id" in message
    return (len(listed) if isinstance(listed, list) else 0) + is_item + _blocks(message, "tool_use")


def _results(message: dict[str, Any]) -> int:
    is_item = message.get("role") == "tool" or str(message.get("type")).endswith("_call_output")
    return is_item + _blocks(message, "tool_result")


def cut_between_turns(messages: Sequence[Any], latest: int) -> int:
    """The last index up to `latest` before which every tool call has its result."""
    cut = unanswered = 0
    for index, message in enumerate(map(_fields, messages[:latest]), 1):
        calls, results = _calls(message), _results(message)
        # A turn that is neither shows that the conversation has gone on without the missing results.
        unanswered = max(unanswered + calls - results, 0) if calls or results else 0
        # Frameworks have calls of their own shape, but a result always follows one.
        result_follows = index < len(messages) and _results(_fields(messages[index]))
        if not (unanswered or result_follows or message.get("type") == "reasoning"):
            cut = index
    return cut
