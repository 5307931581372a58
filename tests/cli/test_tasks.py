import json

import pytest


def test_a_task_goes_from_added_to_done(cli):
    cli("task add 'Look up' --id look")
    cli("task add Refund --id refund --after look --priority -1 --timeout 5m --payload", '{"order": 7}')
    first = cli.json("task claim --agent ann")
    assert (first["task"]["id"], first["task"]["holder"]) == ("look", "ann")
    cli("task complete --result 40 --token", first["token"])

    second = cli.json("task claim")
    assert second["inputs"] == {"look": 40}
    assert [second["task"][name] for name in ("payload", "priority", "timeout")] == [{"order": 7}, -1, 300]


def test_a_claim_outlives_its_process_and_has_one_winner(cli, start, shared_url, workspace, monkeypatch):
    monkeypatch.setenv("COAGENT_URL", shared_url)
    monkeypatch.setenv("COAGENT_WORKSPACE", workspace)
    cli("task add Only --id only")
    racers = [start("task claim --json") for _ in range(2)]
    answers = [json.loads(racer.communicate()[0]) for racer in racers]
    assert sorted(racer.returncode for racer in racers) == [0, 3]
    [token] = [answer["token"] for answer in answers if "token" in answer]
    assert cli.json("task complete --token", token)["status"] == "done"


def test_show_follows_the_waits_to_their_cause(cli):
    cli("task add A --id a")
    cli("task add B --id b --after a")
    cli("task add C --id c")
    cli("task link c --after b")
    cli("task fail --no-retry --error 'disk full' --token", cli.json("task claim")["token"])
    shown = cli("task show c")
    assert "waits for 'b' (blocked)" in shown
    assert "disk full" in shown
    assert cli.json("task show c")["held_up_by"] == ["a"]
    assert cli.json("task retry a")["status"] == "ready"


def test_a_token_that_has_ended_changes_nothing(cli):
    cli("task add A --id a")
    token = cli.json("task claim")["token"]
    cli("task cancel a")
    assert "has ended" in cli.error("task complete --token", token)
    assert cli.json("task show a")["status"] == "cancelled"


def test_a_token_is_checked_against_the_id_beside_it(cli):
    cli("task add A --id a")
    assert "is for task 'a'" in cli.error("task complete b --token", cli.json("task claim")["token"])


def test_renewing_moves_the_expiry_and_releasing_costs_no_attempt(cli):
    cli("task add A")
    claim = cli.json("task claim --ttl 1m")
    assert cli.json("task renew --ttl 2h --token", claim["token"])["expires"] > claim["task"]["expires"]
    task = cli.json("task release --token", claim["token"])
    assert (task["status"], task["attempts"]) == ("ready", [])


def test_claim_says_why_there_is_nothing(cli):
    cli("task add A --id a --needs billing")
    cli("task add B --id b --after a")
    assert "--skill for: billing" in cli.error("task claim", code=3)
    assert "waits for 'a'" in cli.error("task claim b", code=3)
    cli("task claim --skill billing --agent ann")
    assert "held by 'ann'" in cli.error("task claim a")


@pytest.mark.parametrize(
    "path", ["src/app.py", "./src//app.py", "src/../src/app.py", "src\\app.py", "src", "link"]
)
def test_every_spelling_of_a_path_meets_its_reservation(cli, tmp_path, monkeypatch, path):
    (tmp_path / "src").mkdir()
    (tmp_path / "link").symlink_to("src/app.py")
    monkeypatch.setenv("COAGENT_URL", str(tmp_path / "state.db"))
    cli("task add A --id a")
    cli("task add B --id b")
    monkeypatch.chdir("src")
    claim = cli.json("task claim a --agent ann --reserve app.py")
    assert claim["reserved"] == ["src/app.py"]

    monkeypatch.chdir(tmp_path)
    assert "held by 'ann'" in cli.error("task claim b --reserve", path)
    assert cli.json("task show b")["status"] == "ready"
    cli("task complete --token", claim["token"])
    cli("task reserve --token", cli.json("task claim b")["token"], path)
    assert cli.json("task show b")["reserved"] in (["src/app.py"], ["src/"])


@pytest.mark.parametrize(
    ("path", "cause"), [("src/*.py", "pattern"), (".", "whole project"), ("", "not a path")]
)
def test_a_path_that_would_guard_nothing_is_refused(cli, path, cause):
    cli("task add A")
    assert cause in cli.error("task claim --reserve", path)


@pytest.mark.parametrize("path", ["~$report.docx", "loop", "x" * 300, "pages/[id].tsx"])
def test_an_odd_file_name_is_reserved_as_it_is(cli, tmp_path, path):
    (tmp_path / "loop").symlink_to("loop")
    cli("task add A")
    assert cli.json("task claim --reserve", path)["reserved"] == [path]


def test_one_long_cell_does_not_widen_every_row(cli, ws):
    ws.board.add("T" * 5000, id="i" * 1000)
    ws.board.add("Short", id="short")
    _, long, short = cli("task list").splitlines()
    assert ("i" * 1000 in long, long.endswith("T…"), len(short) < 200) == (True, True, True)


def test_a_list_says_when_it_is_only_a_page(cli, ws):
    ws.board.add_many([{"title": f"Task {number}"} for number in range(120)])
    assert "100 of 120" in cli("task list")
    page = cli.json("task list --offset 118")
    assert (page["total"], [task["title"] for task in page["tasks"]]) == (120, ["Task 118", "Task 119"])
    assert len(cli("task list --limit 0").splitlines()) == 121


@pytest.mark.parametrize("layout", ["no checkout", "submodule", "clone", "from outside"])
def test_one_file_has_one_name_wherever_its_agents_stand(cli, tmp_path, monkeypatch, layout):
    (tmp_path / ".git").rmdir()
    (inner := tmp_path / "project" / "inner").mkdir(parents=True)
    if layout != "no checkout":
        (inner.parent / ".git").mkdir()
    if layout == "submodule":
        (inner / ".git").write_text("gitdir: ../.git/modules/inner\n")
    if layout == "clone":
        (inner / ".git").mkdir()
    monkeypatch.setenv("COAGENT_URL", str(tmp_path / "state.db"))
    for id in "ab":
        cli("task add Edit --id", id)

    monkeypatch.chdir(inner)
    cli("task claim a --agent ann --reserve app.py")
    monkeypatch.chdir(tmp_path if layout == "from outside" else inner.parent)
    assert "held by 'ann'" in cli.error("task claim b --reserve", inner / "app.py")


def test_a_worktree_names_its_files_as_the_checkout_does(cli, tmp_path):
    (gitdir := tmp_path / ".git/worktrees/side").mkdir(parents=True)
    (gitdir / "commondir").write_text("../..\n")
    (tmp_path / "side").mkdir()
    (tmp_path / "side/.git").write_text(f"gitdir: {gitdir}\n")
    cli("task add Edit")
    assert cli.json("task claim --reserve side/app.py")["reserved"] == ["app.py"]
