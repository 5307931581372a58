import os
import subprocess
import sys

from coagent_transports.local import LocalServer

STUBBORN = "import signal, time; signal.signal(15, signal.SIG_IGN); print('up', flush=True); time.sleep(600)"


def test_all_that_a_command_started_is_stopped_when_its_lease_is_lost(start, nats_binary, tmp_path):
    with LocalServer(tmp_path / "nats") as server:
        line = f"lease run deploy --ttl 1 --log-timeout 5 --url {server.url} --"
        process = start(line, "sh", "-c", '"$0" -c "$1" & wait', sys.executable, STUBBORN)
        assert process.stdout.readline() == "up\n"
        server.kill()
        _, errors = process.communicate(timeout=60)  # the pipes close only when the grandchild has gone
    assert "has ended" in errors


def test_on_a_terminal_the_command_reads_keys_and_ctrl_c_ends_it(ws):
    keyboard, terminal = os.openpty()
    login = "import os, sys; os.login_tty(int(sys.argv[1])); os.execv(sys.executable, sys.argv[2:])"
    command = [sys.executable, "-m", "coagent", "lease", "run", "deploy", "--", "sed", "s/ping/pong/"]
    with subprocess.Popen(
        [sys.executable, "-c", login, str(terminal), *command], pass_fds=[terminal]
    ) as process:
        os.close(terminal)
        with open(keyboard, "r+b", buffering=0) as screen:
            screen.write(b"ping\n")
            assert b"pong\r\n" in screen
            screen.write(b"\x03")
            assert process.wait(60) == 130
    assert ws.leases() == []
