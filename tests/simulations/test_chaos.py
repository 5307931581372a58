import os
import signal
import subprocess
import sys
import time

import pytest

import coagent
from coagent_simulations.chaos.setups import SETUPS
from coagent_simulations.chaos.storm import run_chaos
from coagent_transports.local import LocalCluster


@pytest.mark.timeout(300)
@pytest.mark.parametrize("setup", SETUPS)
def test_a_short_storm_breaks_no_rule(setup, nats_binary):
    result = run_chaos(setup, duration=4)
    assert result.violations == []
    assert result.history.find("fault")
    assert result.history.last_result("cases.view") and result.history.succeeded("records.write")


def test_an_interrupted_run_leaves_no_process_and_no_file(nats_binary, tmp_path):
    def processes():
        listing = subprocess.run(["ps", "-ww", "-eo", "args"], capture_output=True, text=True).stdout
        return [line for line in listing.splitlines() if f"{tmp_path}/coagent-chaos" in line]

    command = [sys.executable, "-m", "coagent_simulations", "chaos", "--setup=nats", "--duration=100"]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}) as run:
        try:
            while not list(tmp_path.glob("*/*.ready")):
                assert run.poll() is None
                time.sleep(0.05)
            assert processes()
        finally:
            run.terminate()
    assert run.returncode == 128 + signal.SIGTERM
    assert processes() == [] and list(tmp_path.iterdir()) == []


async def test_c10_a_write_through_one_node_is_read_through_another(nats_binary, tmp_path):
    with LocalCluster(tmp_path, cuttable=False) as cluster:
        one, two, three = (coagent.connect(node.url) for node in cluster.nodes)
        async with one as first, two as second, three as third:
            workspaces = [first, second, third]
            for number in range(60):
                total = await workspaces[number % 3].records.increment("count")
                assert (await workspaces[(number + 1 + number % 2) % 3].records.get("count")).value == total
