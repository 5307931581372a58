"""Running a command so that all that it starts can be stopped."""

import asyncio
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

STOP_SECONDS = 2.0
POLL_SECONDS = 0.02
STDIN = 0


async def run_in_group(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Gives the command's return code. If cancelled, it first stops the command's process group."""
    with ExitStack() as undo:
        if interactive := _has_terminal():
            # SIGTTOU would stop us as we take the terminal back. The command inherits the deafness to
            # Ctrl-Z, which would otherwise leave the terminal to a stopped group that no shell knows of.
            for number in (signal.SIGTTOU, signal.SIGTSTP):
                undo.callback(signal.signal, number, signal.signal(number, signal.SIG_IGN))
        process = await asyncio.create_subprocess_exec(
            *command,
            env=environment,
            process_group=0 if interactive else None,
            start_new_session=not interactive,
        )
        try:
            if interactive:
                undo.callback(_give_terminal, os.getpgrp())
                _give_terminal(process.pid)
                _send(process.pid, signal.SIGCONT)  # in case it has tried to read already
            return await process.wait()
        except BaseException:
            await _stop(process)
            raise


def _has_terminal() -> bool:
    try:
        return os.tcgetpgrp(STDIN) == os.getpgrp()
    except OSError:
        return False


def _give_terminal(group: int) -> None:
    with suppress(OSError):  # the group has ended, or the terminal has closed
        os.tcsetpgrp(STDIN, group)


def _send(group: int, number: int) -> bool:
    """Says whether anyone was there."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


async def _stop(process: asyncio.subprocess.Process) -> None:
    _send(process.pid, signal.SIGTERM)
    try:
        for _ in range(int(STOP_SECONDS / POLL_SECONDS)):
            if not _send(process.pid, 0):
                break
            await asyncio.sleep(POLL_SECONDS)
    finally:
        _send(process.pid, signal.SIGKILL)
    await process.wait()
