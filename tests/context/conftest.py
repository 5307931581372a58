import json

import pytest

import coagent


@pytest.fixture
def store(workspace):
    return f"memory://{workspace}"


@pytest.fixture
async def ws(store):
    async with coagent.connect(store, agent="me") as ws:
        yield ws


@pytest.fixture
async def other(store):
    async with coagent.connect(store, agent="rival") as ws:
        yield ws


@pytest.fixture
async def thread(ws):
    return await ws.thread("chat")


@pytest.fixture
def locomo(shared_data):
    return json.loads((shared_data / "locomo/locomo5.json").read_text(encoding="utf-8"))
