"""Records, leases, runs, threads and artifacts."""

import json
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import coagent


def test_a_record_is_never_overwritten_blindly(cli):
    version = cli.json("record put account 100")["version"]
    assert f"at version {version}" in cli.error("record put account 60")
    version = cli.json("record put account 60 --version", version)["version"]
    assert cli.json("record get account")["value"] == 60
    cli("record delete account --version", version)
    assert "no record 'account'" in cli.error("record get account")


def test_an_increment_stops_at_its_maximum(cli):
    assert cli("record increment spent 7 --maximum 10") == "7\n"
    assert "maximum" in cli.error("record increment spent 7 --maximum 10")
    assert cli.json("record increment spent -2")["value"] == 5


def test_a_write_under_a_claim_that_has_ended_is_refused(cli):
    cli("task add A --id a")
    token = cli.json("task claim")["token"]
    cli("task cancel a")
    assert "has ended" in cli.error("record put account 1 --token", token)


def test_records_are_listed_by_page(cli, ws):
    for key in "abc":
        ws.records.put(key, 1)
    pages = cli.json("record list --limit 2"), cli.json("record list --limit 2 --after b")
    assert [([r["key"] for r in page["records"]], page["more"]) for page in pages] == [
        (["a", "b"], True),
        (["c"], False),
    ]


def test_a_lease_is_held_for_as_long_as_a_command_runs(cli, ws, start):
    program = "import os; print(os.environ['COAGENT_LEASE_TOKEN'], flush=True); input(); raise SystemExit(7)"
    process = start("lease run deploy --agent ann --", sys.executable, "-c", program)
    token = int(process.stdout.readline())
    assert [(one["holder"], one["token"]) for one in cli.json("lease list")] == [("ann", token)]
    assert "deploy" in cli("status")
    assert "held by 'ann'" in cli.error("lease run deploy --wait 0 -- true")
    process.communicate("\n")
    assert (process.returncode, ws.leases()) == (7, [])


def test_a_person_answers_a_question_once(cli, ws):
    def ask():
        with ws.run("refund") as run:
            return run.ask("approve", "Refund $40?", timeout=60)

    with ThreadPoolExecutor() as pool:
        events, answer = ws.watch(), pool.submit(ask)
        next(event for event in events if ws.runs.questions())
        events.close()
        assert "Refund $40?" in cli("run questions")
        assert "Refund $40?" in cli("status")
        assert "Give false" in cli.error("run answer refund approve No", code=2)
        cli("run answer refund approve false --agent ann")
        assert answer.result() is False
    assert "ann answered first" in cli.error("run answer refund approve true")


def test_a_question_says_how_to_answer_it_and_why_an_answer_was_put_aside(cli, ws):
    id, name = "-a run's $(id)", "how many"

    def work():
        with suppress(coagent.Suspended), ws.board.claim(id) as claim, claim.run() as run:
            run.ask(name, "How many?", type=int)

    ws.board.add("Count", id=id)
    work()
    assert "It asks 'how many'" in cli.error("run answer --", id, "how", 3)
    command = shlex.split(cli("run questions").partition("To answer")[2])
    assert command == ["coagent", "run", "answer", "--", id, name, "ANSWER"]
    cli("", *command[1:-1], "three")
    work()
    [question] = ws.runs.questions()
    assert question.rejected in cli("run questions")


def test_cancel_says_what_became_of_the_task(cli, ws):
    ws.board.add("Pay", id="pay")
    with suppress(coagent.Suspended), ws.board.claim("pay") as claim, claim.run() as run:
        run.effect("charge", lambda: 1, undo=lambda: None)
        run.ask("approve", "Go on?")
    assert cli("task cancel pay") == "Task pay will be cancelled once a worker has undone its effects.\n"
    assert "will be cancelled" in cli("task show pay")
    assert cli.json("task show pay")["cancelling"]

    ws.board.add("Done", id="done")
    cli("task complete --token", cli.json("task claim done")["token"])
    assert "Nothing was cancelled" in cli.error("task cancel done")


def test_an_earlier_error_is_not_shown_as_the_present_one(cli):
    cli("task add A --id a --backoff 0")
    cli("task fail --error timeout --token", cli.json("task claim")["token"])
    assert "Last error" in cli("task show a")
    cli("task complete --token", cli.json("task claim")["token"])
    assert "timeout" not in cli("task list")


def test_adding_a_known_id_with_other_content_is_not_silent(cli):
    cli("task add A --id a --payload 1")
    assert cli.run("task add A --id a --payload 1").stderr == ""
    assert "Nothing was added" in cli.run("task add A --id a --payload 2").stderr


def test_status_of_a_mistyped_workspace_says_that_it_is_empty(cli):
    cli("task add A")
    shown = cli("status --workspace defualt --agent ann")
    assert ("It is empty" in shown, "ann" in shown) == (True, False)


def test_a_person_settles_a_failed_effect(cli, ws):
    def send():
        raise ConnectionError("no answer")

    def refund(id):
        with ws.run(id) as run:
            run.step("plan", lambda: "mail them")
            return run.effect("mail", send)

    with pytest.raises(coagent.EffectFailed):
        refund("refund")
    assert "no answer" in cli("run show refund")
    assert [run["id"] for run in cli.json("run list")["runs"]] == ["refund"]
    assert "either --result" in cli.error("run resolve refund mail", code=2)
    cli("run resolve refund mail --result sent")
    assert refund("refund") == "sent"
    assert [step["name"] for step in cli.json("run fork refund again --before mail")["steps"]] == ["plan"]


def test_a_thread_shows_its_last_messages(cli, ws):
    ws.thread("chat").append(*({"role": "user", "content": word} for word in ("one", "two", "three")))
    shown = cli.json("thread show chat --limit 2")
    assert (shown["length"], [m["value"]["content"] for m in shown["messages"]]) == (3, ["two", "three"])
    assert "no thread" in cli.error("thread show chta")


def test_an_artifact_comes_back_whole_and_overwrites_nothing(cli, tmp_path):
    data = bytes(range(256))
    (tmp_path / "in.bin").write_bytes(data)
    cli("artifact put report in.bin")
    cli("artifact get report out.bin")
    assert (tmp_path / "out.bin").read_bytes() == cli.run("artifact get report -").stdout_bytes == data
    assert "exists already" in cli.error("artifact get report out.bin")
    assert [version["size"] for version in cli.json("artifact versions report")] == [256]


def test_watch_prints_each_change_as_it_happens(ws, start):
    process = start("watch --kind task --json")
    assert "Watching" in process.stderr.readline()
    ws.records.put("other", 1)
    ws.board.add("A", id="a")
    event = json.loads(process.stdout.readline())
    assert (event["name"], event["action"], event["author"]) == ("a", "added", "library")
    process.terminate()
    assert process.communicate() == ("", "")
