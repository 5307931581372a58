"""The two ways in which people run steps side by side."""

import asyncio

import pytest


async def task_group(*branches):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(branch) for branch in branches]
    return [task.result() for task in tasks]


either_way = pytest.mark.parametrize("together", [asyncio.gather, task_group], ids=["gather", "TaskGroup"])
