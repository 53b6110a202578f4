"""Measures the memory of a broker's namespaces, and decides which are over their quotas.

Redis's own total is cheap to read, so it is read five times a second. Saying whose the memory is
takes a census, which usually goes at a slow, fixed pace. When the total has moved so far that
someone may be over a quota, every census begins again, and *hurries*: it goes at full speed until
its estimates account for the total. `brokers/quotas.py` has the rules.
"""

import time
from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from durable_operator.brokers import quotas
from durable_operator.brokers.occupancy import BrokerUsage, MemoryUse, Occupancy
from durable_operator.model.problems import Problem, safe_excerpt
from durable_operator.reasons import Reason
from durable_operator.stores.redis.census import Census
from durable_operator.stores.redis.owners import KeyOwners
from durable_operator.stores.redis.survey import parse_info
from durable_operator.stores.store import TIMEOUT_SECONDS
from durable_pools.queues.errors import BrokerRefused
from durable_pools.queues.redis.connection import Argument, RedisConnection
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.scripts import MEASURE

_TICK_SECONDS = 0.2
_KEYS_PER_CALL = 150  # which holds Redis for under a millisecond
_DATABASES_PER_CALL = 100
_PASS_SECONDS = 5  # the least time between the starts of two slow passes over one database
_CALLS_PER_HURRIED_STEP = 10
_MAX_HURRIED_CALLS = 5000
_MAX_REST_SECONDS = 10  # after a hurry, before a fixed quota may cause another
_UNACCOUNTED = 0.05  # of Redis's memory, which a hurried census may leave unexplained
# A key is large from this fraction of Redis's memory. So there are never more than 4,096 of them.
_LARGE_FRACTION = 2**-12
_MIN_LARGE_BYTES = 2**16
_ASK_AGAIN_SECONDS = 10  # after Redis has refused
# Each new figure costs a plan of the broker and a write, so small changes are left out.
_REPORT_SECONDS = 5  # at least, and for each hundred namespaces
_REPORTED_CHANGE = 0.05
_MIN_CHANGE_BYTES = 2**12
_MIN_CHANGE_OF_TOTAL_BYTES = 2**22


class NamespaceMeter:
    def __init__(self, endpoint: Endpoint) -> None:
        self.connection = RedisConnection(endpoint, TIMEOUT_SECONDS)
        self.owners = KeyOwners(())
        self.censuses: dict[int, Census] = {}  # by database
        self.usage: BrokerUsage | None = None
        self.problem: Problem | None = None  # why no quota applies
        self._occupancy = Occupancy()
        self._turns: deque[Census] = deque()
        self._is_allowed = False
        self._used: Mapping[str, int] = {}
        self._over_quota: frozenset[str] | None = None
        self._hurried_calls: int | None = None  # None unless it is hurrying
        self._rested_at = 0.0
        self._measured_at_bytes = 0  # Redis's total when it last began to hurry
        self._overhead = 0  # what a whole census left unexplained, such as other databases' keys
        self._report_at = 0.0

    async def step(self, occupancy: Occupancy) -> float:
        """Returns the seconds to wait before the next step."""
        if occupancy is not self._occupancy:
            self._follow(occupancy)
        if not occupancy.occupants:
            self.usage = self.problem = None
            return _TICK_SECONDS
        try:
            await self._measure(await self._read_total())
        except BrokerRefused as refusal:
            if "BUSY" in str(refusal):  # with a slow script, which is no reason to let anyone go
                return _TICK_SECONDS
            self._is_allowed = False
            self._over_quota = frozenset()
            self._measured_at_bytes = 0
            self._hurried_calls = None
            self.usage = BrokerUsage()
            self.problem = _quotas_off(
                f"{safe_excerpt(str(refusal), 300).rstrip('.')}. Give the operator's user +info, "
                "+scan, +dbsize and +memory|usage."
            )
            return _ASK_AGAIN_SECONDS
        return _TICK_SECONDS if self._hurried_calls is None else 0

    def _follow(self, occupancy: Occupancy) -> None:
        before, self._occupancy = self._occupancy, occupancy
        if occupancy.occupants == before.occupants:
            return
        self.owners = KeyOwners(each.address for each in occupancy.occupants)
        # An engine that is not told its db writes in database 0, which is usually the url's.
        databases = {self.connection.endpoint.db, *(each.database for each in occupancy.occupants)}
        self.censuses = {each: self.censuses.get(each) or Census(each) for each in databases}
        self._turns = deque(self.censuses.values())

    async def _read_total(self) -> MemoryUse:
        if not self._is_allowed:
            key = next(iter(self.owners.layouts.values())).waiting_key("any")
            if not await self._run("is_allowed", key):
                raise BrokerRefused("Redis does not let the operator measure keys")
            self._is_allowed = True
        info = parse_info(await self.connection.call("INFO", "memory"))
        if "used_memory" not in info:
            raise BrokerRefused("Redis does not say how much memory it uses")
        used = int(info["used_memory"]) - int(info.get("mem_not_counted_for_evict", 0))
        return MemoryUse(used=used, maximum=int(info.get("maxmemory", 0)))

    async def _measure(self, memory: MemoryUse) -> None:
        large_bytes = max(round(memory.capacity * _LARGE_FRACTION), _MIN_LARGE_BYTES)
        now = time.monotonic()
        if self._hurried_calls is None and self._should_hurry(memory, now):
            self._measured_at_bytes = memory.used
            self._hurried_calls = 0
            for census in self._turns:
                census.begin(now)
        if self._hurried_calls is not None:
            await self._hurry(memory, large_bytes, self._hurried_calls)
            return
        if not self._over_quota:  # so that after a fall, the next rise is counted from the bottom
            self._measured_at_bytes = min(self._measured_at_bytes, memory.used)
        for census in self._turns:
            if census.is_finished and now - census.began_at >= _PASS_SECONDS:
                census.begin(now)
        await self._advance(large_bytes)
        self._decide(memory)

    def _should_hurry(self, memory: MemoryUse, now: float) -> bool:
        growth = memory.used - self._measured_at_bytes
        if not self._measured_at_bytes:
            return True
        if quotas.may_have_crossed_shared(self._occupancy, memory, growth):
            return True
        # While a namespace is just under its maxMemory, any other's growth might be its own.
        return now >= self._rested_at and quotas.may_have_crossed_fixed(
            self._occupancy, self._used, self._over_quota or (), growth
        )

    async def _hurry(self, memory: MemoryUse, large_bytes: int, calls: int) -> None:
        for _ in range(_CALLS_PER_HURRIED_STEP):
            calls += await self._advance(large_bytes)
        self._hurried_calls = calls
        if not all(census.is_fresh for census in self._turns):
            return
        unexplained = self._measured_at_bytes - self._estimates().total()
        if all(census.is_finished for census in self._turns) or calls >= _MAX_HURRIED_CALLS:
            self._overhead = max(unexplained, 0)
        if unexplained <= self._overhead + _UNACCOUNTED * memory.capacity:
            self._hurried_calls = None
            self._rested_at = time.monotonic() + min(calls * _TICK_SECONDS, _MAX_REST_SECONDS)
        # Until the first census has accounted for the memory, it may have missed a held namespace.
        if self._hurried_calls is None or self._over_quota is not None:
            self._decide(memory)

    async def _advance(self, large_bytes: int) -> bool:
        """Returns whether there was a call to make. The databases take turns."""
        unfinished = (census for census in self._turns if not census.is_finished)
        if not (due := list(islice(unfinished, _DATABASES_PER_CALL))):
            return False
        if keys := due[0].to_measure_again[:_KEYS_PER_CALL]:
            due[0].add_sizes(await self._run("sizes", due[0].database, *keys), large_bytes)
            return True
        due = [census for census in due if not census.to_measure_again]
        places: list[Argument] = [part for x in due for part in (x.database, x.cursor)]
        pages = await self._run("scan", large_bytes, _KEYS_PER_CALL, *places)
        for census, page in zip(due, pages, strict=False):
            census.add_page(page, self.owners)
        self._turns.rotate(-1 - self._turns.index(due[len(pages) - 1]))
        return True

    def _estimates(self) -> Counter[str | None]:
        total: Counter[str | None] = Counter()
        for census in self._turns:
            for owner, size in census.estimate(self.owners).items():
                total[owner] += size
        return total

    def _decide(self, memory: MemoryUse) -> None:
        occupancy = self._occupancy
        estimates = self._estimates()
        self._used = {name: estimates[name] for name in self.owners.layouts}
        before = occupancy.over_quota if self._over_quota is None else self._over_quota
        self._over_quota = quotas.over_quota(occupancy, memory, self._used, before)

        self.problem = None
        is_shared = len(occupancy.occupants) + occupancy.neighbours > 1
        if (
            is_shared
            and not memory.maximum
            and any(x.max_bytes is None for x in occupancy.occupants)
        ):
            self.problem = _quotas_off(
                "Redis has no maxmemory. Set one, or give each namespace a maxMemory."
            )
        shown = self.usage or BrokerUsage()
        now = time.monotonic()
        if shown.memory is None or shown.over_quota != self._over_quota or now >= self._report_at:
            self._report_at = now + _REPORT_SECONDS * max(len(self._used) / 100, 1)
            was_used = shown.memory.used if shown.memory else None
            self.usage = BrokerUsage(
                memory=replace(
                    memory, used=_steady(was_used, memory.used, _MIN_CHANGE_OF_TOTAL_BYTES)
                ),
                bytes_by_namespace={
                    name: _steady(shown.bytes_by_namespace.get(name), size, _MIN_CHANGE_BYTES)
                    for name, size in self._used.items()
                },
                over_quota=self._over_quota,
            )

    async def _run(self, call: str, *arguments: Argument) -> Any:
        return await self.connection.run(MEASURE, call, self.connection.endpoint.db, *arguments)


def _steady(shown: int | None, size: int, min_change: int) -> int:
    """The figure that was last reported, unless the new one is far from it."""
    if shown and size and abs(size - shown) < max(_REPORTED_CHANGE * shown, min_change):
        return shown
    return size


def _quotas_off(why: str) -> Problem:
    return Problem(
        reason=Reason.QUOTAS_OFF,
        message=f"Nothing stops one namespace from using up Redis's memory. {why}",
    )
