"""Continues the engine's trace, where OpenTelemetry is installed."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache

from durable_pools.wire.messages import Head

Span = Callable[[Head, str], AbstractContextManager[object]]


@cache
def span_maker() -> Span:
    try:
        from opentelemetry import trace
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
    except ImportError:
        return lambda _head, _traceparent: nullcontext()

    def span(head: Head, traceparent: str) -> AbstractContextManager[object]:
        return trace.get_tracer("durable_pools").start_as_current_span(
            head.name,
            TraceContextTextMapPropagator().extract({"traceparent": traceparent}),
            trace.SpanKind.CONSUMER,
            {"durable.run_id": head.run_id, "durable.step_id": head.step_id or ""},
        )

    return span
