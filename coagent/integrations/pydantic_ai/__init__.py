"""Pydantic AI's conversations in a workspace, and its agents as durable runs."""

from coagent.integrations.pydantic_ai.conversations import CoagentConversationStore
from coagent.integrations.pydantic_ai.durability import CoagentDurability
from coagent.integrations.pydantic_ai.events import fail_external_event, resolve_external_event
from coagent.integrations.pydantic_ai.recording import durable

__all__ = [
    "CoagentConversationStore",
    "CoagentDurability",
    "durable",
    "fail_external_event",
    "resolve_external_event",
]
