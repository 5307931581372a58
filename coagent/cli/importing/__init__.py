"""Importing tasks: a file becomes rows, each row a task, and the tasks one write."""

from coagent.cli.importing.plan import Plan
from coagent.cli.importing.rows import read_rows

__all__ = ["Plan", "read_rows"]
