import uuid

import pytest

import coagent
from tests.runs.outside import Outside


@pytest.fixture
def place():
    return f"memory://{uuid.uuid4().hex}"


@pytest.fixture
async def ws(place):
    async with coagent.connect(place, agent="ada") as ws:
        yield ws


@pytest.fixture
async def other(place):
    async with coagent.connect(place, agent="bob") as ws:
        yield ws


@pytest.fixture
def outside():
    return Outside()
