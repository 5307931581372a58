import uuid

import pytest

import coagent
from tests.support import Wire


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
