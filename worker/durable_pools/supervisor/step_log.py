"""Writes a JSON line when a step's code starts, and another when it stops.

Two calls of `logging` would cost about as much as a no-op step. So the lines are put together as
bytes, from ids that the result has as JSON already, and are written many at a time. The supervisor
writes them because it also sees the steps that crash their runner or block it.

- A line is written within a tick of the supervisor's, and has the time of the event itself.
- While there are over 1,000 lines a second, a quick step that succeeds gets only the line for its
  end, which has its duration.
- A log that nobody reads must not stop the supervisor, so lines are then dropped and counted.
"""

import logging
import math
import os
import select
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

from durable_pools.runner.messages import BadTask, Deferred, Finished, HandedOver, Report, Split
from durable_pools.supervisor.records import Entry, RunnerState, ServedName
from durable_pools.wire.payloads import dumps

log = logging.getLogger(__name__)

_BUSY_LINES = 100  # within one tick
_QUICK_SECONDS = 0.05  # while it is busy, a step that is younger than this gets no start yet
_MAX_HELD_LINES = 256  # that wait for a tick. They fit in a pipe, whose reader then wakes once.
_MAX_UNWRITTEN_BYTES = 2**20
_LINE_START = '{"time":"%Y-%m-%dT%H:%M:%S.%%03dZ","level":"info","logger":"durable_pools.steps",'
_STARTED = b'%b"message":"step started",%b}\n'
_ENDED = b'%b"message":"step %b",%b,"durationMs":%d}\n'
_COMPLETED = b'%b"message":"step completed",%b,"step":%b,"durationMs":%d}\n'


class StepLog:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLOUT)
        self._lines: list[bytes] = []
        self._last_ticket = -1  # no start up to this one still needs its line
        self._count = 0  # of the lines that have been written since the last tick
        self._is_busy = False
        self._names: dict[ServedName, bytes] = {}
        self._unwritten = b""
        self._dropped = 0
        self._second = 0
        self._second_text = b""
        self._recent = -math.inf, b""  # a moment, and the start of a line for it

    def reported(self, runner: RunnerState, reports: Sequence[Report], now: float) -> None:
        """Call this before the job table is told."""
        if now - self._recent[0] >= 0.001:
            self._recent = now, self._at(now)
        jobs, names, lines, at = runner.jobs, self._names, self._lines, self._recent[1]
        is_busy = self._is_busy
        for report in reports:
            if type(report) is not Finished:
                self._stopped_otherwise(runner, report, now)
            elif entry := jobs.get(report.ticket):
                name = entry.name
                if not report.ok or entry.cancelled or runner.overdue or name.is_workflow:
                    self.stopped([entry], b"completed" if report.ok else b"failed", now)
                    continue
                payload = report.payload  # {"runId":…,"seq":…,"stepId":…,"startedAt":…
                ids = payload[1 : payload.find(b',"startedAt":')]
                step = names.get(name) or names.setdefault(name, dumps(name.name))
                if not is_busy and entry.ticket > self._last_ticket:
                    lines.append(
                        _STARTED % (self._at(entry.started_at), b'%b,"step":%b' % (ids, step))
                    )
                lines.append(_COMPLETED % (at, ids, step, (now - entry.started_at) * 1000))
        if len(lines) >= _MAX_HELD_LINES:
            self._is_busy = True
            self._write()

    def stopped(self, entries: Iterable[Entry], outcome: bytes, now: float) -> None:
        for entry in entries:
            own = b"cancelled" if entry.cancelled else outcome
            if entry.runner and entry.ticket in entry.runner.overdue:
                own = b"timed out"
            ids = _ids(entry)
            if entry.ticket > self._last_ticket:
                self._lines.append(_STARTED % (self._at(entry.started_at), ids))
            self._lines.append(_ENDED % (self._at(now), own, ids, (now - entry.started_at) * 1000))

    def tick(self, runners: Iterable[RunnerState], now: float) -> None:
        self._is_busy = self._count + len(self._lines) >= _BUSY_LINES
        last = self._last_ticket
        before = now - _QUICK_SECONDS if self._is_busy else now
        for entry in (each for runner in runners for each in runner.jobs.values()):
            if entry.ticket > last and entry.started_at <= before:
                self._lines.append(_STARTED % (self._at(entry.started_at), _ids(entry)))
                self._last_ticket = max(self._last_ticket, entry.ticket)
        if self._lines or self._unwritten:
            self._write()
        self._count = 0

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

    def _at(self, moment: float) -> bytes:
        """The start of a line about something that happened then, by the monotonic clock."""
        second, ms = divmod(int((moment + time.time() - time.monotonic()) * 1000), 1000)
        if second != self._second:
            self._second = second
            self._second_text = time.strftime(_LINE_START, time.gmtime(second)).encode()
        return self._second_text % ms

    def _write(self) -> None:
        """The runners write to the same pipe, which keeps only PIPE_BUF bytes together."""
        lines, self._lines = self._lines, []
        self._count += len(lines)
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
