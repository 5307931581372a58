import socket
import subprocess
import sys

import pytest

from coagent_transports.local import LocalServer, ServerError, find_server


def test_a_local_server_syncs_every_write(nats_server):
    assert nats_server.monitor("varz")["jetstream"]["config"]["sync_always"] is True


def test_a_paused_server_answers_again_once_resumed(own_server):
    own_server.pause()
    with pytest.raises(TimeoutError):
        own_server.monitor("varz", timeout=0.1)
    own_server.resume()
    assert own_server.monitor("varz")["port"] == own_server.port


def test_a_server_that_cannot_start_says_why(nats_server, tmp_path):
    with pytest.raises(ServerError, match="address already in use"):
        LocalServer(tmp_path, port=nats_server.port).start()


def test_a_server_dies_with_its_killed_parent(nats_binary, tmp_path):
    code = (
        "import sys; from coagent_transports.local import LocalServer\n"
        "with LocalServer(sys.argv[1]) as server:\n"
        "    print(server.port, flush=True); input()"
    )
    pipe = subprocess.PIPE
    with (
        subprocess.Popen([sys.executable, "-c", code, tmp_path], stdin=pipe, stdout=pipe) as parent,
        socket.create_connection(("127.0.0.1", int(parent.stdout.readline())), timeout=60) as client,
        client.makefile("rb") as stream,
    ):
        assert stream.readline().startswith(b"INFO")
        parent.kill()
        assert stream.read().replace(b"PING\r\n", b"") == b""


def test_an_old_server_on_path_is_passed_over(tmp_path, monkeypatch):
    old = tmp_path / "nats-server"
    old.write_text("#!/bin/sh\necho nats-server: v2.9.10\n")
    old.chmod(0o700)
    monkeypatch.delenv("COAGENT_NATS_SERVER", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ServerError, match="Install one"):
        find_server()
    old.write_text("#!/bin/sh\necho nats-server: v2.11.0\n")
    assert find_server() == str(old)
