"""The baseline for an autoscaler: the cheapest simple rule that meets the target, with hindsight.

A rule asks for ceil(jobs in hand / per_pod) + spare pods, and keeps its highest answer for `window`
seconds. It decides each second, and takes 0.1 s to act. Starting and draining pods are paid for,
and the idlest go first. There are at most 100. It shares no code with the simulator.
"""

import heapq
import itertools
import math
from collections import deque
from dataclasses import dataclass


@dataclass(eq=False)
class Pod:
    made: float
    ready: float
    busy: int = 0
    draining: bool = False


def replay(trace, slots, start, per_pod, spare, window):
    """Return the p95 wait and the pod-seconds."""
    pods, ends, waits, answers = [], [], [], deque()  # an answer is [pods, when last given]
    now, arrived, cost = -1.0, 0, 0.0

    def next_event():
        arrival = trace[arrived][0] if arrived < len(trace) else math.inf
        return min(
            arrival, ends[0][0] if ends else math.inf, *(p.ready for p in pods if p.ready > now)
        )

    def advance(until):
        nonlocal now, arrived, cost
        while (at := next_event()) <= until:
            now = at
            while arrived < len(trace) and trace[arrived][0] <= now:
                arrived += 1
            while ends and ends[0][0] <= now:
                pod = heapq.heappop(ends)[2]
                pod.busy -= 1
                if pod.draining and not pod.busy:
                    cost += now - pod.made
            while len(waits) < arrived and (
                free := [p for p in pods if p.ready <= now and p.busy < slots]
            ):
                pod, (came, took) = free[len(waits) % len(free)], trace[len(waits)]
                pod.busy += 1
                waits.append(now - came)
                heapq.heappush(ends, (now + took, len(waits), pod))
        now = until

    while len(waits) < len(trace) or ends:
        tick = now
        answer = min(100, math.ceil((arrived - len(waits) + len(ends)) / per_pod) + spare)
        if answers:
            answers[-1][1] = tick - 1  # it stood through the seconds that were skipped
        while answers and answers[-1][0] <= answer:
            answers.pop()
        answers.append([answer, tick])
        while answers[0][1] < tick - window:
            answers.popleft()
        advance(tick + 0.1)
        pods += [Pod(now, now + start) for _ in range(answers[0][0] - len(pods))]
        pods.sort(key=lambda p: (p.ready <= now, p.busy), reverse=True)
        while len(pods) > answers[0][0]:
            pod = pods.pop()
            pod.draining = True
            cost += 0 if pod.busy else now - pod.made
        expiry = answers[0][1] + window + 1 if len(answers) > 1 else math.inf
        moved = math.ceil((arrived - len(waits) + len(ends)) / per_pod) + spare != answer
        wake = min(next_event(), expiry)
        advance(tick + 1 if moved or wake == math.inf else max(tick + 1, math.ceil(wake)))
    return sorted(waits)[math.ceil(0.95 * len(waits)) - 1], cost + sum(now - p.made for p in pods)


def baseline(trace, slots, start, target):
    """Its pod-seconds, or infinity if no rule meets the target."""
    best = math.inf
    windows = (5, 15, 30, 60, 120, 300, 600)
    for window, spare, jobs in itertools.product(windows, (0, 1, 2), (2, 1.5, 1)):
        wait, cost = replay(trace, slots, start, jobs * slots, spare, window)
        best = min(best, cost) if wait <= target else best
    return best
