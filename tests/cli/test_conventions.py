"""What holds for every command."""

import json
import subprocess
import sys

import click
import pytest

from coagent.cli import main
from coagent_transports.local import LocalServer

AWKWARD = "a\x1b[2J\x9b\u202e\r[bold red]b[/]\nStatus  done"


def commands(group=main, path=()):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))
        else:
            yield " ".join((*path, name))


def test_every_command_has_help_and_json(cli):
    assert all("--json" in cli(command, "--help") for command in commands())


@pytest.mark.parametrize(
    "line",
    ["{} task add A", "task {} add A", "task add A {}", "--url wrong.db task add A {}"],
)
def test_global_options_go_anywhere_and_beat_the_environment(cli, tmp_path, line):
    options = "--url my.db --workspace ours --agent ann --json"
    added = cli(line.format(options), env={"COAGENT_URL": "wrong.db", "COAGENT_AGENT": "bob"})
    assert json.loads(added)["author"] == "ann"
    assert cli.json("task list --url my.db --workspace ours")["total"] == 1
    assert not (tmp_path / "wrong.db").exists()


@pytest.mark.parametrize(
    "line",
    ["task list", "task claim", "case get a b", "status", "watch", "doctor", "repair", "export copy.db"],
)
def test_a_mistyped_path_makes_no_workspace(cli, tmp_path, line):
    assert "no workspace file" in cli.error(line, "--url", "typo/state.db")
    assert [path.name for path in tmp_path.iterdir()] == [".git"]


@pytest.mark.parametrize(
    "line", ["--nope", "tsak", "task add", "case set a --jsno b", "task add A --delay soon"]
)
def test_a_usage_mistake_is_one_line(cli, line):
    assert "--help" in cli.error(line, code=2)


def test_a_failure_is_json_too(cli, ws):
    result = cli.run("task show nope --json")
    assert (result.exit_code, json.loads(result.stdout)["error"]) == (1, "NotFound")


def test_agents_text_stays_text(cli, ws):
    ws.board.add(AWKWARD, id=AWKWARD, payload=AWKWARD, needs=[AWKWARD])
    claim = ws.board.claim(skills=[AWKWARD])
    claim.fail(AWKWARD, retry=False)
    case = ws.case(AWKWARD)
    case.set(AWKWARD, AWKWARD, source=AWKWARD)
    case.note(AWKWARD)
    case.text(AWKWARD).append(AWKWARD)
    ws.records.put(AWKWARD, AWKWARD)
    ws.artifacts.put(AWKWARD, b"")
    ws.thread(AWKWARD).append({AWKWARD: AWKWARD})
    lines = [
        *([f"{kind} list"] for kind in ("task", "case", "record", "artifact", "thread")),
        *([line, AWKWARD] for line in ("task show", "case show", "record get", "thread show", "task claim")),
        ["case get", AWKWARD, AWKWARD],
        ["task show --json", AWKWARD],
        ["status"],
        ["watch --after 0 --count 1"],
    ]
    for line in lines:
        shown = cli.run(*line, color=True).output
        assert "[bold red]b[/]" in shown, line
        assert not any(raw in shown for raw in ("\x1b[2J", "\x9b", "\u202e", "\r", "\nStatus  done")), line


def test_credentials_come_from_flags_or_the_environment_and_are_never_echoed(cli, nats_binary, tmp_path):
    with LocalServer(
        tmp_path / "nats", config="authorization { user: ann, password: right-secret }"
    ) as server:
        given = {
            "COAGENT_URL": server.url,
            "COAGENT_NATS_USER": "ann",
            "COAGENT_NATS_PASSWORD": "right-secret",
        }
        in_url = server.url.replace("//", "//ann:right-secret@")
        shown = [
            cli("doctor", env=given),
            cli("doctor --json --url", in_url),
            cli("--help", env=given),
            cli.error("status --nats-password wrong-secret", env=given),
            cli.error("status --url", in_url.replace("right", "wrong")),
        ]
    assert "secret" not in "".join(shown)


def test_an_everyday_command_imports_nothing_heavy(cli):
    cli("task add A")
    command = [sys.executable, "-X", "importtime", "-m", "coagent", "task", "list"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "click" in imported
    assert not imported & {"rich", "mcp", "pydantic", "nats", "coagent.ui", "coagent.context"}


@pytest.mark.parametrize("extra", ["mcp", "ui"])
def test_a_missing_extra_is_named(cli, ws, monkeypatch, extra):
    monkeypatch.setitem(sys.modules, f"coagent.{extra}", None)
    assert f"pip install '.[{extra}]'" in cli.error(extra)


@pytest.mark.parametrize("line", ["status URL", "URL status", "restore URL --json", "export URL"])
def test_a_misplaced_url_does_not_show_its_password(cli, ws, line):
    result = cli.run(line.replace("URL", "nats://ann:hunter2@127.0.0.1:4222"))
    assert result.exit_code and "Error" in result.stderr and "hunter2" not in result.output


def test_a_login_without_a_url_is_refused_and_a_named_file_still_opens(cli, monkeypatch):
    monkeypatch.setenv("COAGENT_NATS_TOKEN", "sesame")
    for line in ("task add A", "status"):
        assert "local file" in cli.error(line)
    assert "is ready" in cli("task add A --url here.db")


@pytest.mark.parametrize("type", [None, bool])
def test_no_refusal_in_words_passes_for_a_yes(cli, ws, type):
    def handle(claim):
        with claim.run() as run:
            return run.ask("approve", "Refund?", type=type)

    ws.board.add("Refund", id="refund")
    ws.board.work(handle, until_idle=True)
    assert ("true or false" in cli("run questions")) is (type is bool)

    for words in ("deny", "Rejected", "No, do not refund"):
        assert "false" in cli.error("run answer refund approve", words, code=2)
    if type is bool:
        assert "takes true or false" in cli.error("run answer refund approve yes")
    cli("run answer refund approve false")
    ws.board.work(handle, until_idle=True)
    assert ws.board.wait("refund") is False
