"""The `coagent` command. Whatever is slow to import is imported by the command that needs it."""

from coagent.cli import (  # noqa: F401  # each adds its commands to `main`
    artifacts,
    cases,
    claims,
    doctor,
    leases,
    records,
    runs,
    servers,
    status,
    tasks,
    threads,
    upkeep,
)
from coagent.cli.commands import main

__all__ = ["main"]
