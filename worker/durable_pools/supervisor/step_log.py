"""Writes a JSON line when a step's code starts, and another when it stops.

Two calls of `logging` would cost about as much as a no-op step. So the lines are put together as
bytes, from ids that the result has as JSON already, and are written many at a time. The supervisor
writes them because it also sees the steps that crash their runner or block it.

- A line is written within a tick of the supervisor's, and has the time of the event itself.
- While steps end faster than lines are worth reading, one that starts and ends between two writes
  gets only the line for its end, which has its duration.
- A log that nobody reads must not stop the supervisor, so lines are then dropped and counted.
"""

import logging
import os
import select
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

from durable_pools.runner.messages import BadTask, Deferred, Finished, HandedOver, Report, Split
from durable_pools.supervisor.records import Entry, RunnerState, ServedName
from durable_pools.wire.payloads import dumps

log = logging.getLogger(__name__)

_BUSY_STEPS = 64  # that end within one tick
_MAX_UNWRITTEN_BYTES = 2**20
_LINE_START = '{"time":"%Y-%m-%dT%H:%M:%S.%%03dZ","level":"info","logger":"durable_pools.steps",'
_STARTED = b'%b"message":"step started",%b}\n'
_ENDED = b'%b"message":"step %b",%b,"durationMs":%d}\n'


class StepLog:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLOUT)
        # For each: its ticket, its ids as JSON members, its outcome, and when it started and ended.
        self._ended: list[tuple[int, bytes, bytes, float, float]] = []
        self._last_ticket = -1  # no start up to this one still needs its line
        self._names: dict[ServedName, bytes] = {}
        self._unwritten = b""
        self._dropped = 0
        self._second = 0
        self._line_start = b""

    def reported(self, runner: RunnerState, reports: Sequence[Report], now: float) -> None:
        """Call this before the job table is told."""
        jobs, names, ended = runner.jobs, self._names, self._ended
        for report in reports:
            if type(report) is not Finished:
                self._stopped_otherwise(runner, report, now)
            elif entry := jobs.get(ticket := report.ticket):
                name = entry.name
                if not report.ok or entry.cancelled or runner.overdue or name.is_workflow:
                    self.stopped([entry], b"completed" if report.ok else b"failed", now)
                    continue
                payload = report.payload  # {"runId":…,"seq":…,"stepId":…,"startedAt":…
                ids = payload[1 : payload.find(b',"startedAt":')]
                ids += names.get(name) or names.setdefault(name, b',"step":' + dumps(name.name))
                ended.append((ticket, ids, b"completed", entry.started_at, now))
        if len(ended) >= _BUSY_STEPS:
            self._write(self._ends(with_starts=False))

    def stopped(self, entries: Iterable[Entry], outcome: bytes, now: float) -> None:
        for entry in entries:
            own = b"cancelled" if entry.cancelled else outcome
            if entry.runner and entry.ticket in entry.runner.overdue:
                own = b"timed out"
            self._ended.append((entry.ticket, _ids(entry), own, entry.started_at, now))

    def tick(self, runners: Iterable[RunnerState]) -> None:
        lines = self._ends(with_starts=True)
        last = self._last_ticket
        for entry in (x for runner in runners for x in runner.jobs.values() if x.ticket > last):
            lines.append(_STARTED % (self._at(entry.started_at), _ids(entry)))
            self._last_ticket = max(self._last_ticket, entry.ticket)
        if lines or self._unwritten:
            self._write(lines)

    def _stopped_otherwise(self, runner: RunnerState, report: Report, now: float) -> None:
        match report:
            case Deferred(_, Finished(ticket)):
                tickets, outcome = [ticket], b"put off"
            case HandedOver(ticket):
                tickets, outcome = [ticket], b"handed over"
            case BadTask(ticket):
                tickets, outcome = [ticket], b"failed"
            case Split(tickets):
                outcome = b"split from its batch"
            case _:
                return
        self.stopped(filter(None, map(runner.jobs.get, tickets)), outcome, now)

    def _ends(self, *, with_starts: bool) -> list[bytes]:
        lines = []
        last_end, at = None, b""
        for ticket, ids, outcome, started_at, ended_at in self._ended:
            if with_starts and ticket > self._last_ticket:
                lines.append(_STARTED % (self._at(started_at), ids))
            if ended_at is not last_end:
                last_end, at = ended_at, self._at(ended_at)
            lines.append(_ENDED % (at, outcome, ids, (ended_at - started_at) * 1000))
        self._ended.clear()
        return lines

    def _at(self, moment: float) -> bytes:
        """The start of a line about something that happened then, by the monotonic clock."""
        second, ms = divmod(int((moment + time.time() - time.monotonic()) * 1000), 1000)
        if second != self._second:
            self._second = second
            self._line_start = time.strftime(_LINE_START, time.gmtime(second)).encode()
        return self._line_start % ms

    def _write(self, lines: list[bytes]) -> None:
        """The runners write to the same pipe, which keeps only PIPE_BUF bytes together."""
        if len(self._unwritten) > _MAX_UNWRITTEN_BYTES:
            self._dropped += len(lines)
            lines = []
        data, at = self._unwritten + b"".join(lines), 0
        with suppress(OSError):
            while at < len(data) and self._poll.poll(0):
                end = data.rfind(b"\n", at, at + select.PIPE_BUF) + 1 or data.find(b"\n", at) + 1
                at += os.write(self._descriptor, data[at:end])
        self._unwritten = data[at:]
        if self._dropped and not self._unwritten:
            log.warning("dropped %d lines about steps, since the log was not read", self._dropped)
            self._dropped = 0


def _ids(entry: Entry) -> bytes:
    if (head := entry.head) is None:
        return dumps({"step": entry.name.name, "job": entry.job.label})[1:-1]
    if head.step_id is None:
        return dumps({"runId": head.run_id, "workflow": head.name})[1:-1]
    return dumps({**head.ids(), "step": head.name})[1:-1]
