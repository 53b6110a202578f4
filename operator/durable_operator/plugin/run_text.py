"""How `kubectl durable run` and `failures` show steps and records to a person. Pure."""

import json
import shlex
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from durable_operator.plugin.kubectl import Json
from durable_operator.plugin.run_search import RunReport
from durable_pools.queues.lease_tokens import FOREIGN_HOLDER
from durable_pools.wire.durations import format_duration
from durable_pools.wire.failures import FailureRecord
from durable_pools.wire.runs import LiveStep, StepState

_SHOWN_LINES = 10  # of a running step's log
_SHOWN_CHARACTERS = 500  # of a value or a message


def printable(lines: Iterable[str]) -> str:
    """What steps write may have anything in it, and must not be able to drive a terminal."""
    escaped = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)
    return "\n".join(escaped)


def shortened(text: str, most: int = _SHOWN_CHARACTERS) -> str:
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most - 3]}..."


def moment(at_ms: int, now: float) -> str:
    seconds = at_ms / 1000 - now
    if not 0 <= at_ms < 10**14:  # whoever queues a job can give it any time
        return "no real time"
    distance = format_duration(round(abs(seconds)))
    relative = f"in {distance}" if seconds > 0 else f"{distance} ago"
    return f"{datetime.fromtimestamp(at_ms / 1000, UTC):%Y-%m-%d %H:%M:%S} UTC, {relative}"


def record_command(pool: Json, record: FailureRecord) -> str:
    metadata = pool["metadata"]
    words = "failures", metadata["name"], "-n", metadata["namespace"], "--record", record.id
    return f"kubectl durable {shlex.join(words)}"


def describe_run(report: RunReport, now: float) -> Iterator[str]:
    yield f"Run {report.run_id}"
    for pool, record in report.failures:
        yield from ("", f"{_title(record.step, record.step_id, pool)}: failed")
        yield from describe_failure(record, now)
        yield _field("Record", record_command(pool, record))
    for owner, step in report.steps:
        yield from ("", f"{_title(step.step, step.step_id, owner)}: {step.state}")
        yield from _describe_step(step, now)
    if not (report.steps or report.failures):
        yield ""
        yield "No step of it was found waiting, running or failed. Steps that succeed leave no"
        yield "record, so it may have ended, or be waiting in the engine, as for a signal."
    if report.gaps or report.skipped:
        yield ""
    yield from report.gaps
    if report.skipped:
        yield (
            "Not searched, since they have no pod, no job and no recent failure (--pool overrides "
            f"that): {shortened(', '.join(report.skipped))}"
        )


def describe_failure(record: FailureRecord, now: float) -> Iterator[str]:
    message = record.message.removeprefix(f"{record.error_type}: ")
    yield _field("Error", f"{record.error_type}: {shortened(message)}")
    yield _field("When", moment(record.failed_at, now))
    untold = "" if record.published else ". The engine was not told, since the job was to run again"
    yield _field("Attempt", f"{record.attempt or 'not known'}{untold}")
    yield from _where(record.pod, record.image)


def describe_record(record: FailureRecord, now: float) -> Iterator[str]:
    yield f"Record {record.id}: {record.step} of run {record.run_id}"
    yield from describe_failure(record, now)
    if record.task is None:
        yield _field("Input", f"left out: {record.left_out}")
    elif "input" in record.task:
        yield _field("Input", _value(record.task["input"]))
    if record.checkpoint is not None:
        yield _field("Saved", _value(record.checkpoint))
    yield from _block("Log", record.log)
    if record.traceback:
        yield from ("", *record.traceback.rstrip().split("\n"))


def _describe_step(step: LiveStep, now: float) -> Iterator[str]:
    if step.place:
        yield _field("Queue", f"{step.queue}, place {step.place:,}")
    if step.state is StepState.WAITING and step.queued_at:
        yield _field("Queued", moment(step.queued_at, now))
    if step.started_at:
        yield _field("Started", moment(step.started_at, now))
    if step.until is not None:
        yield _field("Until", moment(step.until, now))
    if step.why:
        yield _field("Why", step.why)
    yield from _where("not one of a pool" if step.pod == FOREIGN_HOLDER else step.pod, step.image)
    if step.progress is not None:
        yield _field("Progress", _value(step.progress))
    yield from _block("Log", step.log[-_SHOWN_LINES:])


def _title(step: str, step_id: str | None, pool: Json | None) -> str:
    where = f" in pool {pool['metadata']['name']}" if pool else ""
    return f"{step} ({step_id or 'a turn'}){where}"


def _where(pod: str | None, image: str | None) -> Iterator[str]:
    return (_field(name, text) for name, text in (("Pod", pod), ("Image", image)) if text)


def _value(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."


def _block(name: str, lines: Iterable[str]) -> Iterator[str]:
    return (_field("" if number else name, line) for number, line in enumerate(lines))


def _field(name: str, text: str) -> str:
    return f"  {name:<9} {text}"
