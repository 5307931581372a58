import json
import re
from collections import defaultdict
from functools import partial
from math import inf

from coagent_simulations.linearizability import ILLEGAL, Call, check


def write(value, state):
    return value


def read(value, state):
    return state if state == value else ILLEGAL


def swap(old, new, state):
    return new if state == old else ILLEGAL


def fail_to_swap(old, state):
    return ILLEGAL if state == old else state


def append(value, state):
    return state + value


def register_history(text):
    calls, waiting = [], {}

    def add(start, end, kind, verb, value):
        if verb == "read":
            if kind == "ok":
                calls.append(Call(start, end, partial(read, value[0]), reads_only=True))
        elif kind == "fail":
            calls.append(Call(start, end, partial(fail_to_swap, value[0]), reads_only=True))
        else:
            calls.append(Call(start, end, partial(write if verb == "write" else swap, *value)))

    for time, (process, kind, verb, rest) in enumerate(re.findall(r"- (\d+)\s+:(\w+)\s+:(\w+)\s+(.*)", text)):
        value = re.findall(r"\d+|nil", rest)
        if kind == "invoke":
            waiting[process] = (time, verb, value)
        else:
            start, _, sent = waiting.pop(process)
            add(start, inf if kind == "info" else time, kind, verb, value if verb == "read" else sent)
    for start, verb, value in waiting.values():
        add(start, inf, "info", verb, value)
    return [calls], "nil"


def key_value_history(text):
    calls, waiting = defaultdict(list), {}
    line = r':process (\d+), :type :(\w+), :f :(\w+), :key "(.*?)", :value (?:nil|"(.*?)")'
    for time, (process, kind, verb, key, value) in enumerate(re.findall(line, text)):
        if kind == "invoke":
            waiting[process] = time
        else:
            step = partial({"get": read, "put": write, "append": append}[verb], value)
            calls[key].append(Call(waiting.pop(process), time, step, reads_only=verb == "get"))
    assert not waiting
    return calls.values(), ""


def test_all_108_published_verdicts_are_reproduced(shared_data):
    folder = shared_data / "histories"
    published = json.loads((folder / "verdicts.json").read_text())
    answers = {}
    for name in published:
        parse = register_history if name.startswith("jepsen") else key_value_history
        answers[name] = check(*parse((folder / name).read_text())).answer
    assert len(answers) == 108
    assert answers == {name: "linearizable" if verdict else "violated" for name, verdict in published.items()}


def test_a_stale_read_is_blamed():
    stale = Call(3, 4, partial(read, 0), reads_only=True)
    assert check([[Call(1, 2, partial(write, 1)), stale]], 0) == ("violated", stale)


def test_a_write_with_an_unknown_outcome_may_happen_late_or_never_but_not_twice():
    unknown = Call(1, inf, partial(write, 1))

    def answer(*seen):
        reads = [Call(10 * n, 10 * n + 1, partial(read, value), True) for n, value in enumerate(seen, 1)]
        return check([[unknown, Call(25, 26, partial(write, 0)), *reads]], 0).answer

    assert answer(0, 0, 0) == answer(0, 1, 0) == answer(0, 0, 1) == "linearizable"
    assert answer(0, 1, 1) == "violated"


def test_a_search_that_runs_out_of_steps_says_unknown():
    calls = [Call(0, 1, partial(append, letter)) for letter in "abcdefghijkl"]
    assert check([[*calls, Call(2, 3, partial(read, "never"), True)]], "", steps=2000).answer == "unknown"
