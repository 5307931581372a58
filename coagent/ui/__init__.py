"""The live dashboard. It needs the `ui` extra."""

from coagent.ui.server import serve

__all__ = ["serve"]
