import asyncio
import subprocess
import sys
import traceback

import pytest

from coagent_transports import BadAddress, NatsOptions, open_transport, resolve_url
from coagent_transports.address import parse_servers
from coagent_transports.conformance import read_log


@pytest.mark.parametrize(
    "address",
    [
        *("", " ", ".", "folder/", "a\0b", "/dev/null", "memory://", "memory:x", "sqlite:///a.db"),
        *("localhost:4222", "nats:/host", "nats//host", " nats:host", "nats://", "nats://host:port"),
        *("nats://host:99999", "nats://host/path", "nats://a,", "nats://a,b", "nats://a b", "nats://[::1"),
        *("http://me:hunter2@host", "nats://me:hunter2/x@host", "nats://me:hunter2", "me:hunter2@host"),
    ],
)
async def test_a_malformed_url_is_refused_unquoted_and_makes_no_file(address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadAddress) as caught:
        await open_transport(address, "default")
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert list(tmp_path.iterdir()) == []


def test_urls_carry_logins_that_no_repr_shows():
    servers = parse_servers("nats://me:hunter2%2F@a, tls://hunter2@[::1]:5")
    assert [(str(server), server.user, server.password) for server in servers] == [
        ("nats://a:4222", "me", "hunter2/"),
        ("tls://[::1]:5", "hunter2", None),
    ]
    options = NatsOptions(user="me", password="hunter2"), NatsOptions(token="hunter2", credentials="hunter2")
    assert "hunter2" not in repr((servers, options))


@pytest.mark.parametrize(
    "options", [{"user": "me"}, {"token": b"x"}, {"replicas": 0}, {"replicas": "3"}, {"tls_key": "key.pem"}]
)
def test_options_that_cannot_work_are_refused(options):
    with pytest.raises(BadAddress):
        NatsOptions(**options)


@pytest.mark.parametrize("name", ["", "x" * 1025])
async def test_an_empty_or_overlong_workspace_name_is_refused(name):
    with pytest.raises(BadAddress, match="1024"):
        await open_transport("memory://names", name)


def test_paths_become_absolute_and_urls_stay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert resolve_url("./a:b.db") == str(tmp_path / "a:b.db")
    assert resolve_url("~/a.db") == str(tmp_path / "home/a.db")
    assert resolve_url("nats://host") == "nats://host"


def test_drivers_are_imported_only_when_used():
    code = "import sys, coagent_transports.local; print({'nats', 'sqlite3', 'coagent'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


async def test_loops_in_several_threads_share_one_log(url, workspace):
    async def write_and_follow():
        transport = await open_transport(url, workspace)
        try:
            following = asyncio.create_task(read_log(transport, 75))
            for _ in range(25):
                await transport.append(b"x")
            return await following
        finally:
            await transport.close()

    logs = await asyncio.gather(*(asyncio.to_thread(asyncio.run, write_and_follow()) for _ in range(3)))
    assert logs[0] == logs[1] == logs[2]
    assert [entry.position for entry in logs[0]] == list(range(1, 76))
