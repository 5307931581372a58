"""OpenTelemetry spans and metrics, through its API package alone.

Until the program has imported that package and set a provider, each hook is one dictionary look-up.
"""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opentelemetry.metrics import Histogram
    from opentelemetry.trace import Tracer

_NO_SPAN = nullcontext()
_DURATIONS = {
    "coagent.attempt.duration": "From entering a claim to leaving it",
    "coagent.commit.duration": "From first sending a batch to folding it",
}
_BUCKETS = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10, 60, 300, 1800]


def _tracer() -> Tracer | None:
    api = sys.modules.get("opentelemetry.trace")
    if api is None or not hasattr(api, "get_tracer_provider"):  # another thread may be importing it
        return None
    if isinstance(provider := api.get_tracer_provider(), api.ProxyTracerProvider):
        return None
    return _tracer_of(provider)


@cache
def _tracer_of(provider: Any) -> Tracer:
    tracer: Tracer = provider.get_tracer("coagent")
    return tracer


def span(name: str, kind: str = "INTERNAL", **attributes: str | int) -> AbstractContextManager[object]:
    if (tracer := _tracer()) is None:
        return _NO_SPAN
    from opentelemetry.trace import SpanKind

    return tracer.start_as_current_span(name, kind=SpanKind[kind], attributes=_named(attributes))


def _named(attributes: dict[str, str | int]) -> dict[str, str | int]:
    return {f"coagent.{name.replace('_', '.')}": value for name, value in attributes.items()}


def current_trace() -> str | None:
    """As a W3C `traceparent`, to store with a task."""
    if _tracer() is None:
        return None
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier)
    return carrier.get("traceparent")


class AttemptSpan:
    """Goes on from the trace in which the task was added."""

    def __init__(
        self, tracer: Tracer, trace: str | None, attach: bool, attributes: dict[str, str | int]
    ) -> None:
        from opentelemetry import context
        from opentelemetry.trace import SpanKind, set_span_in_context
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        parent = TraceContextTextMapPropagator().extract({"traceparent": trace}) if trace else None
        self._span = tracer.start_span("coagent.attempt", parent, SpanKind.CONSUMER, _named(attributes))
        self._attached = context.attach(set_span_in_context(self._span)) if attach else None

    def end(self, outcome: str, error: BaseException | None) -> None:
        from opentelemetry import context
        from opentelemetry.trace import StatusCode

        if self._attached:
            context.detach(self._attached)
        self._span.set_attribute("coagent.outcome", outcome)
        if outcome in ("failed", "lost"):
            self._span.set_status(StatusCode.ERROR)
        if isinstance(error, Exception):
            self._span.record_exception(error)
        self._span.end()


def attempt(trace: str | None, attach: bool, task_id: str, number: int) -> AttemptSpan | None:
    tracer = _tracer()
    return AttemptSpan(tracer, trace, attach, {"task_id": task_id, "attempt": number}) if tracer else None


def is_metered() -> bool:
    api = sys.modules.get("opentelemetry.metrics")
    return api is not None and hasattr(api, "get_meter")


def measure(name: str, seconds: float, **attributes: str | int) -> None:
    _histogram(name).record(seconds, _named(attributes))


@cache
def _histogram(name: str) -> Histogram:
    from opentelemetry.metrics import get_meter

    return get_meter("coagent").create_histogram(
        name, "s", _DURATIONS[name], explicit_bucket_boundaries_advisory=_BUCKETS
    )
