"""Stand-ins for the world that effects act on."""

import json
import os


class Crash(BaseException):
    """Leaves a run as a dying process would: nothing more is recorded."""


class Outside:
    """Its functions note each call, so that a test can see what ran, and in which order."""

    def __init__(self):
        self.calls = []

    def does(self, name, result=None):
        async def call(*arguments):
            self.calls.append((name, *arguments) if arguments else name)
            if isinstance(result, BaseException):
                raise result
            return result

        return call

    def book(self, run, name, result=None):
        return run.effect(name, self.does(name, result), undo=self.does(f"undo {name}"))


class Ledger:
    """A file that any process adds lines to. It keeps every repeat."""

    def __init__(self, path):
        self.path = path
        path.touch()

    def write(self, *fields):
        file = os.open(self.path, os.O_WRONLY | os.O_APPEND)
        os.write(file, json.dumps(fields).encode() + b"\n")
        os.close(file)

    def lines(self):
        return [tuple(json.loads(line)) for line in self.path.read_text().splitlines()]


async def statuses(ws, id):
    return {step.name: step.status for step in (await ws.runs.get(id)).steps}
