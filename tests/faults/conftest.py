import pytest

import coagent


@pytest.fixture
def place(shared_url, workspace):
    """The first arguments of `connect`, for a workspace that other processes can open."""
    return shared_url, workspace


@pytest.fixture
async def ws(place):
    async with coagent.connect(*place, agent="rival") as ws:
        yield ws
