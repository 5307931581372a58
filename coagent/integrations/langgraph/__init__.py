"""LangGraph's checkpoints and long-term memory in a workspace."""

from coagent.integrations.langgraph.saver import CoagentSaver

__all__ = ["CoagentSaver"]
