"""Which runs have been cancelled or have failed, so that their steps do not start.

A worker hears that on the control channels. What happened before it listened is in each queue's
record, which `queues/backlog.py` describes. The worker keeps a copy, so a claim costs no look-up.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NoReturn

from durable_pools.logs import ThrottledLog
from durable_pools.queues.backlog import TIDY_EVERY_SECONDS, Backlog
from durable_pools.queues.errors import BrokerError, BrokerRefused
from durable_pools.queues.jobs import Job
from durable_pools.queues.protocols import Presence
from durable_pools.supervisor.records import Entry
from durable_pools.wire.control import ControlSource, Ending, RunChanges, note, run_news
from durable_pools.wire.messages import created_at

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.25
_WRITE_EVERY_SECONDS = 0.25
_LISTEN_FIRST_SECONDS = 1  # that a first claim waits for a control channel that does not answer
# What was announced just before this worker listened may not have been in the record yet.
_READ_AGAIN_SECONDS = 2


@dataclass(kw_only=True)
class _Record:
    """Of the queues that have the same control channels."""

    sources: Mapping[str, ControlSource]  # by channel
    queues: list[str] = field(default_factory=list)
    ended: dict[str, Ending] = field(default_factory=dict)
    unwritten: RunChanges = field(default_factory=dict)


class Cancellations:
    def __init__(
        self,
        presence: Presence,
        sources: Mapping[str, tuple[ControlSource, ...]],
        was_claimed_before: Callable[[Job], bool],
        store_ms: Callable[[float], float],
    ) -> None:
        """`sources` is by queue. `store_ms` turns a time of ours into the store's, since our wall
        clock may be wrong.
        """
        self._store_ms = store_ms
        self._presence = presence
        self._was_claimed_before = was_claimed_before
        records = {
            each: _Record(sources={source.channel: source for source in each})
            for each in sources.values()
        }
        for queue, each in sources.items():
            records[each].queues.append(queue)
        self._records = list(records.values())
        self._by_queue = {queue: records[each] for queue, each in sources.items()}
        self._latest_ms = 0  # of any ending that is remembered
        self._read_at = math.inf
        self._changed = asyncio.Event()
        self._has_work = asyncio.Event()
        self._throttled = ThrottledLog(log)
        self.is_up_to_date = False  # nothing may be claimed until the records have been read

    def among(self, entries: Iterable[Entry]) -> tuple[list[Entry], list[Entry]]:
        """The jobs whose runs were cancelled, and the unstarted steps whose runs have failed.

        A running step of a failed run goes on, since a retry of the run will use its result.
        """
        cancelled: list[Entry] = []
        failed: list[Entry] = []
        for entry in entries if self._latest_ms else ():
            if entry.cancelled or not (ending := self._ending_of(entry)):
                continue
            if ending.was_cancelled:
                cancelled.append(entry)
            elif not entry.runner and entry.head and entry.head.step_id is not None:
                failed.append(entry)
        return cancelled, failed

    async def run(self, on_change: Callable[[], None]) -> NoReturn:
        """`on_change` is called once for any number of endings that came together."""
        self._read_at = time.monotonic() + _LISTEN_FIRST_SECONDS
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_listening())
            tasks.create_task(self._keep_records(self._presence.backlog))
            while True:
                await self._changed.wait()
                self._changed.clear()
                on_change()

    def _ending_of(self, entry: Entry) -> Ending | None:
        """A run's compensations, which the engine numbers below zero, must still run. So must any
        step that was queued after the ending, since the run has then been resumed.
        """
        job = entry.job
        queued_ms = job.enqueued_ms
        if self._was_claimed_before(job):  # on adonis-queue, a delay gives a job a later time
            queued_ms = min(queued_ms, created_at(job.data) or queued_ms)
        if queued_ms > self._latest_ms or (head := entry.head) is None or head.seq < 0:
            return None
        ending = self._by_queue[job.queue].ended.get(head.run_id)
        return ending if ending and queued_ms <= ending.at_ms else None

    async def _keep_listening(self) -> NoReturn:
        control = self._presence.control
        while True:
            try:
                await control.open()
                self.is_up_to_date = False
                self._read_at = 0
                self._has_work.set()
                while True:
                    message = await control.next()
                    self._hear(control.channel, message)
            except BrokerError as error:
                self._throttled.warn("outage", f"cancellations are not being heard: {error}")
                await asyncio.sleep(_RETRY_SECONDS)

    def _hear(self, channel: str, message: bytes) -> None:
        for news in run_news(message, round(self._store_ms(time.monotonic()))):
            for record in self._records:
                if not ((source := record.sources.get(channel)) and source.covers(news)):
                    continue
                if news.ending:
                    self._remember(record, news.run_id, news.ending)
                elif record.ended.pop(news.run_id, None) is None and self.is_up_to_date:
                    continue  # an ordinary start, of a run that had not ended
                note(record.unwritten, news)

    def _remember(self, record: _Record, run_id: str, ending: Ending) -> None:
        record.ended[run_id] = max(ending, record.ended.get(run_id, ending))
        self._latest_ms = max(self._latest_ms, ending.at_ms)
        self._changed.set()

    async def _keep_records(self, backlog: Backlog) -> NoReturn:
        tidy_at = time.monotonic() + TIDY_EVERY_SECONDS
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_WRITE_EVERY_SECONDS):
                    await self._has_work.wait()
            self._has_work.clear()
            try:
                if time.monotonic() >= self._read_at:
                    await self._read(backlog)
                await self._write(backlog)
                if time.monotonic() >= tidy_at:
                    tidy_at = time.monotonic() + TIDY_EVERY_SECONDS
                    self._forget(await backlog.tidy(list(self._by_queue)))
            except BrokerRefused as error:
                self._throttled.warn("refused", f"ended runs cannot be recorded: {error}")
            except BrokerError as error:
                log.debug("%s", error)  # the lease loop warns of an outage

    async def _read(self, backlog: Backlog) -> None:
        is_first = not self.is_up_to_date
        self._read_at = math.inf
        try:
            for record in self._records:
                found = await self._stored(backlog, record.queues)
                if is_first:  # a run may have been retried while we were not listening
                    known = record.ended.keys() & {*found, *record.unwritten}
                    record.ended = {run_id: record.ended[run_id] for run_id in known}
                for run_id, ending in found.items():
                    # A start that has been heard, and not yet written, overrules the record.
                    if record.unwritten.get(run_id, ending) is not None:
                        self._remember(record, run_id, ending)
        except BrokerError:
            self._read_at = 0
            raise
        if self._read_at == math.inf:  # or else the subscription was made again meanwhile
            self.is_up_to_date = True
            self._changed.set()
            if is_first:
                self._read_at = time.monotonic() + _READ_AGAIN_SECONDS

    async def _stored(self, backlog: Backlog, queues: Sequence[str]) -> dict[str, Ending]:
        found: dict[str, Ending] = {}
        for queue in queues:
            try:
                found |= await backlog.ended_runs(queue)
            except BrokerRefused as error:
                self._throttled.warn(queue, f"the ended runs of {queue} cannot be read: {error}")
        return found

    async def _write(self, backlog: Backlog) -> None:
        for record in self._records:
            if changes := dict(record.unwritten):
                await backlog.record(record.queues, changes)
                # Whatever has been heard since is left for the next write.
                record.unwritten = {
                    run_id: change
                    for run_id, change in record.unwritten.items()
                    if run_id not in changes or changes[run_id] != change
                }

    def _forget(self, horizons: Mapping[str, int]) -> None:
        for record in self._records:
            horizon = min((horizons[q] for q in record.queues if q in horizons), default=math.inf)
            record.ended = {
                run: each for run, each in record.ended.items() if each.at_ms >= horizon
            }
        if not any(record.ended for record in self._records):
            self._latest_ms = 0
