from dataclasses import dataclass
from pathlib import Path

from coagent.limits import MIB


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """Settings that tests and simulations change. The defaults suit production."""

    compact_after: int = 4 * MIB  # of log, or half the snapshot's size if that is more
    merge_after: int = 200  # updates to one document
    forget_after: float = 7 * 86_400  # seconds of silence from a writer
    outbox: Path | None = None  # else $COAGENT_OUTBOX, else ~/.coagent/outbox
    seed: int | None = None  # never the same for two connections to one workspace
    threads: bool = True  # without, nothing happens while the event loop is blocked
