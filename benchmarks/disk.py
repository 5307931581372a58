"""How long a sync takes, and a simulated disk on which it takes 5 ms more."""

import os
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks import programs

DELAY_MS = 5


def sync_ms(directory: Path) -> float:
    times = []
    with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
        for _ in range(25):
            file.write(bytes(4096))
            start = time.perf_counter()
            os.fsync(file.fileno())
            times.append(time.perf_counter() - start)
    return median(times) * 1000


def slowed(command: list[str]) -> list[str]:
    """Delays the system calls of the command and all its descendants, so Go, C and Python fare alike."""
    return [
        str(programs.find("strace")),
        "--follow-forks",
        "--seccomp-bpf",
        "--output=/dev/null",
        # strace stops a new thread at every system call until it has made a traced one. The threads of
        # glibc begin with set_robust_list and those of Go with sigaltstack, so tracing these frees them.
        "--trace=fsync,fdatasync,set_robust_list,sigaltstack",
        f"--inject=fsync,fdatasync:delay_exit={DELAY_MS * 1000}",
        *command,
    ]
