import subprocess
import sys

from tests.manual import ROOT


def test_agents_of_two_frameworks_work_one_board():
    command = [sys.executable, "-m", "examples.two_frameworks"]

    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=110)

    assert run.stdout.splitlines() == [
        "Check invoice 881, by auditor (OpenAI Agents SDK): Charged twice.",
        "Answer the customer, by writer (AutoGen): Charged twice. We will refund 40.",
        "The case file has refund = 40, from auditor (OpenAI Agents SDK)",
    ], run.stderr
    assert run.returncode == 0
