"""Child processes for the examples."""

import asyncio
from asyncio.subprocess import Process
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any


@asynccontextmanager
async def running(*command: str, **options: Any) -> AsyncIterator[Process]:
    """Leaving the block kills the process. It has a session of its own, so Ctrl-C reaches only us."""
    process = await asyncio.create_subprocess_exec(*command, start_new_session=True, **options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
