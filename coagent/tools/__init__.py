"""A workspace as tools for a model: plain typed functions, which `coagent mcp` serves too."""

from coagent.tools.toolbox import Tools

__all__ = ["Tools"]
