"""Two releases under simulated traffic, seen by the real judge through late heartbeats."""

import itertools
from collections import Counter, deque
from dataclasses import dataclass, replace

import numpy as np

from durable_operator.pools.outcomes import Outcomes
from durable_operator.pools.rollout import judge, share

RULES = judge.JudgingSettings(
    share=0.1,
    tolerance=0.01,
    retries=False,
    has_probation=True,
    max_slowdown=2,
    min_seconds=60,
    max_seconds=600,
)
_STARTED, _ENDED, _FAILURES, _SECONDS, _REPEATS, _REPEATS_FAILED = range(6)


@dataclass(frozen=True)
class Traffic:
    rate: float = 20  # steps a second
    background: float = 0.02  # the part that fails on either release
    seconds: float = 0.1  # the median step
    spread: float = 0.5  # of the logarithm of a step's duration
    is_by_input: bool = True  # the same inputs fail each time, and not just as many
    outage: tuple[int, int] = (0, 0)  # the seconds in which everything fails,
    outage_hangs: bool = False  # or waits
    share: float = 0.1
    retry: bool = True
    tolerance: float = RULES.tolerance


@dataclass(frozen=True)
class Fault:
    fails: float = 0
    hangs: float = 0
    slowdown: float = 1


@dataclass
class Result:
    verdict: judge.Verdict
    seconds: int
    failures: int  # on the candidate, of its own making
    share: float


class Side:
    def __init__(self, draw, traffic, fault):
        self._draw, self._traffic, self._fault = draw, traffic, fault
        self._by_second = np.zeros((int(RULES.max_seconds) + 9, 6))
        self._long = []  # the start and end of each step that is still running after a second
        self._read_to = self._running = 0
        self.taken = self.own_failures = 0

    def start(self, now, count, known_bad=None):
        """Returns when each failure ends, and whether its input is to blame."""
        draw, traffic, fault = self._draw, self._traffic, self._fault
        is_bad = draw.random(count) < traffic.background
        if known_bad is not None and traffic.is_by_input:
            is_bad = known_bad
        is_own = draw.random(count) < fault.fails
        took = traffic.seconds * fault.slowdown * draw.lognormal(0, traffic.spread, count)
        failed, began = is_bad | is_own, now + draw.random(count)
        is_out = (traffic.outage[0] <= began) & (began < traffic.outage[1])
        if traffic.outage_hangs:
            took += is_out * (traffic.outage[1] - began)
        else:
            failed = failed | is_out
        took[failed] /= 10  # errors tend to come early
        took[draw.random(count) < fault.hangs] = 1e6
        ends = np.minimum(began + took, len(self._by_second) - 1).astype(int)
        is_repeat = np.full(count, known_bad is not None)
        columns = (np.ones(count), failed, took, is_repeat, is_repeat & failed)
        np.add.at(self._by_second[:, _ENDED:], ends, np.column_stack(columns))
        self._by_second[now, _STARTED] += count
        self._long += zip(began[took > 1], ends[took > 1], strict=True)
        self.taken += count
        self.own_failures += int((is_own & ~is_bad).sum())
        return zip(ends[failed], is_bad[failed], strict=True)

    def read(self, now):
        """What a heartbeat that may be a second late has to add."""
        up_to = max(now + 1 - (self._draw.random() < 0.5), self._read_to)
        sums = self._by_second[self._read_to : up_to].sum(axis=0).tolist()
        self._read_to = up_to
        self._running += int(sums[_STARTED] - sums[_ENDED])
        self._long = [(began, end) for began, end in self._long if end >= up_to]
        started, ended, failures, _, repeats, repeats_failed = map(int, sums)
        return Outcomes(
            started=started,
            ended=ended,
            failures=failures,
            seconds=sums[_SECONDS],
            repeats=repeats,
            repeats_failed=repeats_failed,
            errors=Counter({"ValueError": failures} if failures else {}),
            running=self._running,
            ages=tuple(up_to - began for began, _ in self._long[:8] if began < up_to),
        )


def simulate(seed, traffic, fault=None, slots=64):
    draw = np.random.default_rng(seed)
    candidate, stable = Side(draw, traffic, fault or Fault()), Side(draw, traffic, Fault())
    judging, retries = judge.Judging(), {}
    rules = replace(RULES, share=traffic.share, retries=traffic.retry, tolerance=traffic.tolerance)
    allowances = deque([0, 0], maxlen=2)  # a directive takes two seconds to reach a worker
    reported = running = 0
    for now in itertools.count():
        arrived = draw.poisson(traffic.rate)
        room = max(slots - running, 0) * max(int(1 / traffic.seconds), 1)
        won = max(min(draw.binomial(arrived, 0.5), allowances[0] - candidate.taken, room), 0)
        for end, is_bad in candidate.start(now, won) if won else ():
            retries.setdefault(end + 1, []).append(is_bad)
        if arrived - won:
            stable.start(now, arrived - won)
        if (again := retries.pop(now, None)) and traffic.retry:
            stable.start(now, len(again), np.array(again))

        own = candidate.read(now)
        judging = judging.after({"a": own}, {"a": stable.read(now)}, 1, rules)
        reported, running = reported + own.started, own.running
        credit = 0 if judging.suspect_for else share.credit(judging.steps.get("a"), traffic.share)
        allowances.append(reported + credit)
        if verdict := judge.verdict(judging, rules):
            taken = candidate.taken / max(candidate.taken + stable.taken, 1)
            return Result(verdict, now + 1, candidate.own_failures, taken)
    raise AssertionError


def any_traffic(seed):
    """From 0.1 to 1,000 steps a second, of which up to 20% fail. A third of it has an outage."""
    draw = np.random.default_rng([seed, 1])
    rate = 10 ** draw.uniform(-1, 3)
    traffic = Traffic(
        rate=rate,
        background=draw.choice([0, 0.002, 0.02, 0.05, 0.1, 0.2]),
        seconds=min(10 ** draw.uniform(-2, 1.5), 100 / rate),
        spread=draw.choice([0.1, 0.5, 1, 1.5]),
        is_by_input=draw.random() < 0.5,
        share=draw.choice([0.05, 0.1, 0.1, 0.25, 0.5]),
        retry=draw.random() < 0.5,
    )
    if draw.random() < 1 / 3:
        begins = draw.integers(0, 55)
        outage = begins, begins + draw.integers(2, 120)
        return replace(traffic, outage=outage, outage_hangs=draw.random() < 0.3)
    return traffic


BAD_RELEASES = {
    "always throws": Fault(fails=1),
    "throws on one input in three": Fault(fails=1 / 3),
    "hangs": Fault(hangs=1),
    "hangs on one input in three": Fault(hangs=1 / 3),
    "is ten times slower": Fault(slowdown=10),
}
