"""Every `python` block under docs/integrations is a whole program."""

import subprocess
import sys

from tests.manual import programs


def test_each_program_runs_in_an_empty_folder(page, tmp_path):
    sources = programs(page)
    assert sources or page.name == "README.md"

    for line, source in sources.items():
        (folder := tmp_path / str(line)).mkdir()
        (folder / "program.py").write_text(source)

        run = subprocess.run(
            [sys.executable, "program.py"], cwd=folder, capture_output=True, text=True, timeout=100
        )

        assert run.returncode == 0, f"{page.name}:{line}\n{run.stderr}"
        assert "never awaited" not in run.stderr
