"""Ending cleanly when a supervisor asks."""

import asyncio
import signal


def stop_on_terminate() -> None:
    """Make SIGTERM do what Ctrl-C does: cancel the command, so that it gives back what it holds."""
    task = asyncio.current_task()
    assert task
    task.get_loop().add_signal_handler(signal.SIGTERM, task.cancel)
