"""A write and its read through each framework's adapter. One row, since the frameworks are slow to import."""

import os
import subprocess
from dataclasses import replace

import msgspec

from benchmarks.frameworks import ADAPTERS, Load, Request
from benchmarks.processes import JobFailed, alone
from benchmarks.programs import ROOT, MissingProgram
from benchmarks.rows import Row, Sample, Trial
from benchmarks.workloads.growth import with_tasks

OFFLINE = {"CREWAI_DISABLE_TELEMETRY": "true", "OTEL_SDK_DISABLED": "true"}


def time_in(environment: str, trial: Trial, loads: list[Load]) -> list[Sample]:
    if not (python := ROOT / environment / "bin/python").exists():
        raise MissingProgram(f"there is no {environment}. `make bench` builds it.")
    output = trial.directory / "adapters.json"
    request = msgspec.json.encode(Request(trial.url, environment, loads, trial.rounds, str(output)))
    command = [str(python), "-m", "benchmarks.frameworks"]
    done = subprocess.run(command, input=request, cwd=ROOT, env=os.environ | OFFLINE, capture_output=True)
    if done.returncode:
        raise JobFailed(done.stderr.decode())
    return msgspec.json.decode(output.read_bytes(), type=list[Sample])


def measure(trial: Trial) -> list[Sample]:
    loads = []
    for number, (label, size, tasks, calls) in enumerate(LOADS):
        own = replace(trial, name=f"{trial.name}-{number}")
        alone(with_tasks, own, trial.count(tasks))
        loads.append(Load(label, own.workspace(), trial.count(size, least=100), trial.count(calls, least=1)))
    parts = [time_in(environment, trial, loads) for environment in ADAPTERS]
    return [first | second for first, second in zip(*parts, strict=True)]


LOADS = [  # label, bytes, tasks in the workspace, calls in a round
    ("100 B", 100, 1_000, 20),
    ("100 kB", 100_000, 1_000, 5),
    ("10 MB", 10_000_000, 1_000, 1),
    ("100 B among 100,000 tasks", 100, 100_000, 20),
]
ROWS = [Row("write-read", "A write and its read", measure, once=True)]
