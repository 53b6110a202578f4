from opentelemetry import trace

from durable_pools import Worker

worker = Worker()


def trace_id():
    return trace.get_current_span().get_span_context().trace_id


worker.step("single")(trace_id)
worker.batch("batched", max_size=2, max_wait=30)(lambda values: [trace_id()] * len(values))
