import re
import subprocess
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "examples/coding_agents/run.sh"


def test_two_agents_take_turns_on_one_file_and_lose_no_edit():
    story = subprocess.run([SCRIPT], capture_output=True, text=True, timeout=110)

    assert story.returncode == 0, story.stdout + story.stderr
    assert re.findall(r"(holds|has edited) \S*calc.py", story.stdout) == ["holds", "has edited"] * 2
    assert story.stdout.endswith("(2 + 4) * 7 = 42\n")
