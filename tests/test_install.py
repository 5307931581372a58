"""The README's quickstart runs from an installed copy, away from the checkout. Needs a package index."""

import subprocess
import sys

import pytest

from tests.manual import ROOT, programs

pytestmark = [pytest.mark.install, pytest.mark.timeout(600)]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def built_wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, cwd=folder)
    (wheel,) = folder.glob("coagent_state-*.whl")
    return wheel


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_the_quickstart_runs_once_installed(source, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    python = tmp_path / "env/bin/python"
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    run(python, "-m", "pip", "install", source(tmp_path), cwd=tmp_path)
    quickstart, *_ = programs(ROOT / "README.md").values()
    (tmp_path / "quickstart.py").write_text(quickstart)

    assert run(python, "quickstart.py", cwd=tmp_path) == "refunded\n[40, 45]\n"

    packages = "import coagent, coagent_simulations, coagent_transports; print(coagent.__file__)"
    assert run(python, "-c", packages, cwd=tmp_path).startswith(str(tmp_path / "env"))
