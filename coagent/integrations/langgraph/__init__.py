"""LangGraph's checkpoints and long-term memory in a workspace."""

from coagent.integrations.langgraph.saver import CoagentSaver
from coagent.integrations.langgraph.store import CoagentStore

__all__ = ["CoagentSaver", "CoagentStore"]
