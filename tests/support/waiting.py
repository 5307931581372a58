import asyncio
import inspect

PATIENCE = 60


async def eventually(condition):
    """The first true result of `condition()`, which may be async. For what no event announces."""
    async with asyncio.timeout(PATIENCE):
        while True:
            result = condition()
            if result := (await result if inspect.isawaitable(result) else result):
                return result
            await asyncio.sleep(0.005)
