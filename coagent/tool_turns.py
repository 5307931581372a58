"""Finding where a conversation can be cut without parting a tool call from its results."""

from collections.abc import Sequence
from typing import Any


def _count(message: Any, item: str, block: str) -> int:
    """Tool calls or results, as the Responses API's items or Anthropic's content blocks have them."""
    content = message.get("content")
    blocks = [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []
    return int(message.get("type") == item) + sum(part.get("type") == block for part in blocks)


def cut_between_turns(messages: Sequence[Any], latest: int) -> int:
    """The last index up to `latest` before which every tool call has its result."""
    cut = unanswered = 0
    for index, message in enumerate(messages[:latest], 1):
        if isinstance(message, dict):
            listed = message.get("tool_calls")
            calls = (len(listed) if isinstance(listed, list) else 0) + _count(
                message, "function_call", "tool_use"
            )
            results = (message.get("role") == "tool") + _count(message, "function_call_output", "tool_result")
            # A turn that is neither shows that the conversation has gone on without the missing results.
            unanswered = max(unanswered + calls - results, 0) if calls or results else 0
        if not unanswered:
            cut = index
    return cut
