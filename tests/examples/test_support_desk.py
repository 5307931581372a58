import io
import re

import pytest
from rich.console import Console

import coagent
from examples.support_desk.desk import report


@pytest.mark.parametrize("store", [[], ["--nats"]], ids=["embedded", "nats"])
def test_the_demo_tells_its_story_and_passes_its_audit(run_example, store, nats_binary, tmp_path):
    demo = run_example("support_desk", "--pace", "0.2", *store)

    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert (tmp_path / ".coagent/state.db").exists() == (not store)
    (victim,) = re.findall(r"(\S+) +T4 +is KILLED", demo.stdout)
    assert f"takes over from {victim}" in demo.stdout
    assert "$60 vs $45" in demo.stdout
    assert demo.stdout.count("order-17 books a refund of $40") == 1
    holders = re.findall(r"(\S+) +order-17 acquired", demo.stdout)
    assert holders == re.findall(r"(\S+) +order-17 released", demo.stdout)
    assert demo.stdout.count("PASS") == 4
    assert "\x1b" not in demo.stdout


async def test_each_check_fails_on_a_day_that_went_wrong(tmp_path):
    url, screen = str(tmp_path / "state.db"), io.StringIO()
    async with coagent.connect(url) as ws:
        await ws.board.add("Billing for T4", id="T4/billing")
        (await ws.case("T3")).set("amount", 45)
        for refund, amount in {"17/T1": 40, "17/T2": 40, "23/T3": 45, "31/T4": 25}.items():
            await ws.records.put(f"refunds/order-{refund}", {"amount": amount})

    assert not await report(url, "default", Console(file=screen))
    assert screen.getvalue().count("FAIL") == 4


def test_a_file_that_is_not_ours_ends_the_demo_with_the_cause(run_example, tmp_path):
    (tmp_path / "notes.txt").write_text("Buy milk. " * 100)

    demo = run_example("support_desk", "--url", "notes.txt")

    assert demo.returncode == 1
    assert "notes.txt" in demo.stderr
    assert "Traceback" not in demo.stderr
