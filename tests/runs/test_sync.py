import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

import coagent
from tests.runs.outside import Crash


@dataclass
class Plan:
    thread: int


def plan() -> Plan:
    return Plan(threading.get_ident())


@pytest.fixture
def ws(place):
    with coagent.sync.connect(place, agent="ada") as ws:
        yield ws


def test_a_run_resumes_and_its_functions_run_in_the_callers_thread(url, workspace):
    calls = []

    def book(tx):
        tx.put("seat", tx.get("seat") or 1)
        tx.append("chat", "booked")

    for _ in range(2):
        with coagent.sync.connect(url, workspace) as ws, ws.run("r") as run:
            assert run.step("plan", plan) == plan()
            run.transaction("book", book)
            run.effect("charge", calls.append, run.key("charge"), undo=lambda key: calls.append("undo"))
            run.sleep("nap", 0.01)
            run.compensate()
            assert (calls, ws.thread("chat").messages()) == ([run.key("charge"), "undo"], ["booked"])


@pytest.mark.parametrize("ending", [Crash, KeyboardInterrupt])
def test_an_interrupted_effect_is_resolved_and_forked(ws, ending):
    def mail():
        raise ending

    def go(id, function):
        with ws.run(id) as run:
            return run.effect("mail", function)

    with pytest.raises(ending):
        go("r", mail)
    with pytest.raises(coagent.OutcomeUnknown):
        go("r", mail)
    ws.runs.resolve("r", "mail", result="found")
    ws.runs.fork("r", "f", before="mail")

    assert [go("r", mail), go("f", lambda: "sent")] == ["found", "sent"]


def test_steps_run_side_by_side_in_a_pool(ws):
    barrier = threading.Barrier(3)
    with ws.run("r") as run, ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda name: run.step(name, barrier.wait), "abc"))

    assert {step.name: step.result for step in ws.runs.get("r").steps} == dict(zip("abc", found, strict=True))


@pytest.mark.parametrize("nested", [False, True], ids=["asked directly", "asked inside a step"])
def test_a_plain_handler_is_parked_answered_and_cancelled(ws, nested):
    calls = []

    def handler(claim):
        with claim.run() as run:
            run.effect("hold", calls.append, run.id, undo=lambda id: calls.append(f"undo {id}"))
            return run.step("outer", run.ask, "q", "Go?") if nested else run.ask("q", "Go?")

    ws.board.add_many([{"title": id, "id": id, "max_attempts": 1} for id in "ab"])
    ws.board.work(handler, until_idle=True)
    assert [question.run for question in ws.runs.questions()] == ["a", "b"]
    ws.runs.answer("a", "q", "yes")
    ws.board.cancel("b")
    ws.board.work(handler, until_idle=True)

    assert (ws.board.wait("a"), ws.board.get("b").status, calls) == ("yes", "cancelled", ["a", "b", "undo b"])


def test_a_thread_takes_a_message_from_inside_its_summarizer(ws):
    thread = ws.thread("chat")
    thread.append("a", "b")
    thread.summarize(lambda messages: thread.append("c") and "".join(messages), keep=0)

    assert (thread.messages(), thread.info().length, thread.pop()) == (["ab", "c"], 3, "c")
    thread.clear()
    assert thread.history() == []
