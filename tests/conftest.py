"""Fixtures for the whole suite. NATS tests run on a real server, and never skip."""

import asyncio
import functools
import inspect
import os
import signal
import subprocess
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, is_hypothesis_test, settings

ROOT = Path(__file__).parent.parent

# A shell starts a background job with Ctrl-C ignored, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def private_environment(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("COAGENT_OUTBOX", str(tmp_path_factory.getbasetemp() / "outboxes" / uuid.uuid4().hex))
    for name in ("URL", "WORKSPACE", "AGENT"):
        monkeypatch.delenv(f"COAGENT_{name}", raising=False)


@pytest.fixture(scope="session")
def nats_binary():
    """Ask for this before starting a `LocalServer` or `LocalCluster` of your own."""
    if not os.environ.get("COAGENT_NATS_SERVER"):
        found = subprocess.run([ROOT / "scripts/find_nats_server.sh"], capture_output=True, text=True)
        if found.returncode:
            pytest.fail(found.stderr, pytrace=False)
        os.environ["COAGENT_NATS_SERVER"] = found.stdout.strip()
    return os.environ["COAGENT_NATS_SERVER"]


@pytest.fixture(scope="session")
def nats_server(nats_binary, tmp_path_factory):
    """One server for all tests, so never stop it, and keep to your own `workspace`."""
    from coagent_transports.local import LocalServer

    with LocalServer(tmp_path_factory.mktemp("nats")) as server:
        yield server


@pytest.fixture
def workspace():
    return f"test-{uuid.uuid4().hex}"


def fresh_url(request):
    if request.param == "nats":
        return request.getfixturevalue("nats_server").url
    if request.param == "sqlite":
        return str(request.getfixturevalue("tmp_path") / "state.db")
    return f"memory://{uuid.uuid4().hex}"


@pytest.fixture(params=["memory", "sqlite", "nats"])
def url(request):
    """A store in which `workspace` is empty."""
    return fresh_url(request)


@pytest.fixture(params=["sqlite", "nats"])
def shared_url(request):
    """A store in which `workspace` is empty, and which other processes can open."""
    return fresh_url(request)


@pytest.fixture(scope="session")
def shared_data():
    path = ROOT.parent / "shared" / "data"
    if not path.is_dir():
        pytest.skip("the data sets in ../shared/data are absent")
    return path


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    """A test that hangs is cancelled where it waits. pytest-timeout alone would leave it running."""
    test, marker = pyfuncitem.obj, pyfuncitem.get_closest_marker("timeout")
    limit = float(marker.args[0] if marker and marker.args else pyfuncitem.config.getini("timeout"))

    @functools.wraps(test)
    async def bounded(**fixtures):
        async with asyncio.timeout(0.9 * limit or None):
            await test(**fixtures)

    if inspect.iscoroutinefunction(test) and not is_hypothesis_test(test):
        pyfuncitem.obj = bounded
    return (yield)
