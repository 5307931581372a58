import json
import os
import shlex
import subprocess
import sys

import pytest
from click.testing import CliRunner

import coagent
from coagent.cli import main


class Cli:
    """Runs a command line in this process. `arguments` are added as they are, with no splitting."""

    def run(self, line, *arguments, **options):
        words = [*shlex.split(line), *map(str, arguments)]
        return CliRunner().invoke(main, words, catch_exceptions=False, **options)

    def __call__(self, line, *arguments, **options):
        result = self.run(line, *arguments, **options)
        assert result.exit_code == 0, result.stderr
        return result.stdout

    def json(self, line, *arguments, **options):
        return json.loads(self(line, *arguments, "--json", **options))

    def error(self, line, *arguments, code=1, **options):
        result = self.run(line, *arguments, **options)
        assert result.exit_code == code, result.output
        [cause] = result.stderr.splitlines()
        return cause


@pytest.fixture
def cli(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("COAGENT_")]:
        if name not in ("COAGENT_OUTBOX", "COAGENT_NATS_SERVER"):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".git").mkdir()
    return Cli()


@pytest.fixture
def ws(cli):
    """The workspace that commands use by default."""
    with coagent.sync.connect(agent="library") as ws:
        yield ws


@pytest.fixture
def start(cli):
    """Starts a command as a real process."""
    processes = []

    def start(line, *arguments):
        command = [sys.executable, "-m", "coagent", *shlex.split(line), *map(str, arguments)]
        pipe = subprocess.PIPE
        processes.append(subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()
