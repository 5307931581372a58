"""Providers are global, so each case runs in a process of its own."""

import json
import subprocess
import sys

SET_UP = """
import asyncio, json, sys, coagent
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

spans, reader, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)
metrics.set_meter_provider(MeterProvider([reader]))
tracer = trace.get_tracer("app")
"""
REPORT = """
scopes = reader.get_metrics_data().resource_metrics[0].scope_metrics
print(json.dumps({
    "spans": [
        {"name": s.name, "trace": s.context.trace_id, "id": s.context.span_id,
         "parent": s.parent and s.parent.span_id, "ok": s.status.is_ok, **s.attributes}
        for s in spans.get_finished_spans()
    ],
    "counts": {m.name: {p.attributes.get("coagent.outcome", ""): p.count for p in m.data.data_points}
               for scope in scopes for m in scope.metrics},
}))
"""
PLANNER = """
with coagent.sync.connect(sys.argv[1]) as ws, tracer.start_as_current_span("request"):
    ws.board.add("One", id="added", backoff=0)
    ws.board.add_nowait("Two", id="merged")
    with ws.transaction() as tx:
        tx.add_task("Three", id="committed")
"""
WORKER = """
def handle(claim):
    with claim.run() as run, tracer.start_as_current_span("handler"):
        run.step("think", int)
    if claim.task.id == "added" and claim.attempt == 1:
        raise ValueError("first try")

with coagent.sync.connect(sys.argv[1]) as ws:
    ws.board.work(handle, until_idle=True)
"""


def run(program, *arguments):
    return subprocess.run(
        [sys.executable, "-c", program, *arguments], stdout=subprocess.PIPE, check=True
    ).stdout


def named(report, name):
    return [span for span in report["spans"] if span["name"] == name]


def test_a_trace_goes_from_the_add_to_the_handler_in_another_process(tmp_path):
    planner = json.loads(run(SET_UP + PLANNER + REPORT, tmp_path / "state.db"))
    worker = json.loads(run(SET_UP + WORKER + REPORT, tmp_path / "state.db"))

    [request], [add] = named(planner, "request"), named(planner, "coagent.add")
    attempts = named(worker, "coagent.attempt")
    assert {span["trace"] for span in worker["spans"]} == {request["trace"]}
    assert sorted((s["coagent.task.id"], s["parent"], s["ok"]) for s in attempts) == [
        ("added", add["id"], False),
        ("added", add["id"], True),
        ("committed", request["id"], True),
        ("merged", request["id"], True),
    ]
    assert {span["parent"] for span in named(worker, "handler")} == {span["id"] for span in attempts}
    assert [span["coagent.step.name"] for span in named(worker, "coagent.step")] == ["think"] * 3
    assert worker["counts"]["coagent.attempt.duration"] == {"failed": 1, "returned": 3}
    assert planner["counts"]["coagent.commit.duration"][""] >= 3


def test_unused_it_is_not_even_imported():
    program = """
import sys, coagent
with coagent.sync.connect("memory://quiet") as ws:
    ws.board.add("One")
    ws.board.work(lambda claim: None, until_idle=True)
print([name for name in sys.modules if name.startswith("opentelemetry")])
"""
    assert run(program).strip() == b"[]"
