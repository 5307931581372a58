"""Journals in files, one for each process, so that kill -9 loses no line that was written."""

import json
import os
import time
from pathlib import Path

from coagent_simulations.history import Event, History, Journal


def open_journal(folder: Path, process: str, origin: float) -> Journal:
    """All processes of one machine share the monotonic clock, so their events can be put in one order."""

    def write(event: Event) -> None:
        with open(folder / f"{os.getpid()}-{process}.jsonl", "a") as file:
            file.write(json.dumps(event) + "\n")

    return Journal(process, lambda: time.monotonic() - origin, write)


def read_history(folder: Path) -> History:
    events = []
    for path in sorted(folder.glob("*.jsonl")):
        with path.open() as file:
            events += [Event(*json.loads(line)) for line in file if line.endswith("\n")]
    return History(sorted(events, key=lambda event: event.time))
