"""Tends the waiting jobs of one broker's pools. `durable_pools.queues.backlog` says why."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from durable_operator.model.objects import Key
from durable_operator.pools.backlog import BacklogWatch
from durable_operator.pools.observation import Watch
from durable_operator.stores.write_failures import RETRY_SECONDS, Write, WriteFailures
from durable_pools.logs import ThrottledLog
from durable_pools.queues.backlog import Backlog, WaitingBeats
from durable_pools.queues.errors import BrokerRefused
from durable_pools.queues.failures import BYTES_OVER_QUOTA, MAX_RECORDS, trim_records
from durable_pools.wire.control import ControlSource, RunChanges, note, run_news
from durable_pools.wire.messages import now_ms

log = logging.getLogger(__name__)

_TIDY_EVERY_SECONDS = 300
_MAX_TIDIED_AT_ONCE = 20  # pools
# Nearly every start is of a run that never ended, so starts alone are written less often.
_WRITE_STARTS_EVERY_SECONDS = 1
_MAX_UNWRITTEN = 200_000  # changes of one channel, which pile up only while the store refuses them

BacklogOf = Callable[[int], Backlog]  # by database


@dataclass(kw_only=True)
class _Listeners:
    """The pools of one database whose runs a channel speaks of."""

    queues: dict[Key, list[str]] = field(default_factory=dict)
    unwritten: RunChanges = field(default_factory=dict)
    has_endings: bool = False
    not_before: float = 0


class Backlogs:
    def __init__(self, failures: WriteFailures) -> None:
        self._failures = failures
        self._watches: dict[Key, tuple[int, BacklogWatch]] = {}
        self._beats: dict[Key, tuple[WaitingBeats, tuple[str, ...]]] = {}
        self._tidy_at: dict[Key, float] = {}  # the soonest first
        self._by_channel: dict[str, dict[tuple[int, ControlSource], _Listeners]] = defaultdict(dict)
        self._changed: set[tuple[int, ControlSource]] = set()
        self._starts_at = 0.0
        self._throttled = ThrottledLog(log)

    @property
    def channels(self) -> Collection[str]:
        return self._by_channel.keys()

    @property
    def has_unwritten(self) -> bool:
        return bool(self._changed)

    def watch(self, pool: Key, watch: Watch | None) -> None:
        wanted = (watch.database, watch.backlog) if watch and watch.backlog else None
        if wanted != self._watches.get(pool):
            self._replace(pool, wanted)
        if not (watch and watch.backlog and watch.beats_for):
            self._beats.pop(pool, None)
        elif pool in self._beats:
            self._beats[pool] = self._beats[pool][0], watch.beats_for
        else:
            sender = WaitingBeats(watch.backlog.layout, watch.backlog.groups)
            self._beats[pool] = sender, watch.beats_for

    def hear(self, channel: str, message: bytes) -> None:
        for news in run_news(message, now_ms()):
            for place, listeners in self._by_channel.get(channel, {}).items():
                if place[1].covers(news) and len(listeners.unwritten) < _MAX_UNWRITTEN:
                    note(listeners.unwritten, news)
                    listeners.has_endings |= news.ending is not None
                    self._changed.add(place)

    async def record(self, backlog_of: BacklogOf) -> None:
        """Writes what has been heard."""
        now = time.monotonic()
        if with_starts := now >= self._starts_at:
            self._starts_at = now + _WRITE_STARTS_EVERY_SECONDS
        for place in list(self._changed):
            listeners = self._by_channel.get(place[1].channel, {}).get(place)
            if listeners is None:
                self._changed.discard(place)
            elif (with_starts or listeners.has_endings) and now >= listeners.not_before:
                await self._record(backlog_of(place[0]), listeners)
                if not listeners.unwritten:
                    self._changed.discard(place)

    async def send_beats(self, backlog_of: BacklogOf) -> None:
        for pool, (sender, queues) in list(self._beats.items()):
            try:
                if pool in self._watches:
                    await sender.send(backlog_of(self._watches[pool][0]), queues)
            except BrokerRefused as error:
                self._throttled.warn("beats", f"{pool}: waiting steps get no beats: {error}")

    async def tidy(self, backlog_of: BacklogOf) -> None:
        """A few of the pools whose turn has come."""
        for _ in range(_MAX_TIDIED_AT_ONCE):
            pool, at = next(iter(self._tidy_at.items()), (None, 0))
            if pool is None or at > time.monotonic():
                return
            database, watch = self._watches[pool]
            del self._tidy_at[pool]
            self._tidy_at[pool] = time.monotonic() + _TIDY_EVERY_SECONDS
            try:
                backlog = backlog_of(database)
                await backlog.tidy([*watch.groups, *watch.shared_queues])
                if watch.is_over_quota:  # a pool whose watch has changed is the next to be tidied
                    await trim_records(
                        backlog.failures, [*watch.groups], MAX_RECORDS, BYTES_OVER_QUOTA
                    )
            except BrokerRefused as error:
                self._throttled.warn("tidy", f"{pool}: failed jobs cannot be removed: {error}")

    async def _record(self, backlog: Backlog, listeners: _Listeners) -> None:
        changes, had_endings = listeners.unwritten, listeners.has_endings
        listeners.unwritten = {}
        listeners.has_endings = False
        queues = sorted({queue for each in listeners.queues.values() for queue in each})
        try:
            await backlog.record(queues, changes)
        except BaseException as error:
            listeners.unwritten = changes | listeners.unwritten
            listeners.has_endings |= had_endings
            if not isinstance(error, BrokerRefused):
                raise
            listeners.not_before = time.monotonic() + RETRY_SECONDS
            if had_endings:
                self._failures.failed(Write.ENDED_RUNS, list(listeners.queues), error)
        else:
            self._failures.ended(Write.ENDED_RUNS, listeners.queues)

    def _replace(self, pool: Key, wanted: tuple[int, BacklogWatch] | None) -> None:
        before = self._watches.pop(pool, None)
        self._beats.pop(pool, None)
        self._tidy_at.pop(pool, None)
        if wanted:
            self._watches[pool] = database, watch = wanted
            self._tidy_at = {pool: 0, **self._tidy_at}
            for source, queues in watch.sources.items():
                places = self._by_channel[source.channel]
                places.setdefault((database, source), _Listeners()).queues[pool] = list(queues)
        else:
            self._failures.ended(Write.ENDED_RUNS, [pool])
        for source in before[1].sources if before else ():
            if before and not (wanted and wanted[0] == before[0] and source in wanted[1].sources):
                self._leave(pool, before[0], source)

    def _leave(self, pool: Key, database: int, source: ControlSource) -> None:
        places = self._by_channel[source.channel]
        del places[database, source].queues[pool]
        if not places[database, source].queues:
            del places[database, source]
        if not places:
            del self._by_channel[source.channel]
