import asyncio
import functools
import inspect
import uuid

import pytest

import coagent
from tests.support import Wire
from tests.support.waiting import PATIENCE


@pytest.fixture
def store():
    return f"memory://{uuid.uuid4().hex}"


@pytest.fixture
def wire(store):
    """What `ws` is connected through."""
    return Wire(store)


@pytest.fixture
async def ws(wire):
    async with coagent.connect(wire, agent="ann") as ws:
        yield ws


@pytest.fixture
async def other(store):
    async with coagent.connect(store, agent="bob") as ws:
        yield ws


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    """A test that hangs is cancelled where it waits. The suite's own timeout would leave it running."""
    test = pyfuncitem.obj

    @functools.wraps(test)
    async def bounded(**fixtures):
        async with asyncio.timeout(PATIENCE):
            await test(**fixtures)

    if inspect.iscoroutinefunction(test):
        pyfuncitem.obj = bounded
    return (yield)
