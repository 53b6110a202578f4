"""How long a pool's pods take to start work.

Only a clean first start is measured. The pod must have been watched from its creation until it
works, with no problem, no restart and no gap in the signals. Any other time says how long a fault
lasted, and the autoscaler would keep surplus pods for a multiple of it.

A wait for a node is part of a start only if the start before it had one too, as in a pool for which
a node autoscaler adds a node each time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from durable_operator.scaling.signals import PodSignals, PodState

_DEFAULT_SECONDS = 5  # until a start has been measured
_NEW_POD_SECONDS = 20  # a pod that is older when it is first seen may have had a fault unseen
_FAR_LONGER_SECONDS = 60  # beyond twice a measured start, from which a stored average is wrong


@dataclass(frozen=True, slots=True, kw_only=True)
class _Start:
    """A start that has been clean so far."""

    age: float = 0
    waited_for_node: bool = False
    is_wait_usual: bool = False  # the last start that ended before this one began had waited


@dataclass(frozen=True, slots=True, kw_only=True)
class Startup:
    average: float | None = None  # a moving average of the measured starts
    is_stored: bool = False  # the average is an earlier leader's, and no start has confirmed it
    starts: Mapping[str, _Start] = field(default_factory=dict)  # by pod
    seen: frozenset[str] = frozenset()  # the pods of the last signals
    last_waited_for_node: bool = False

    @property
    def seconds(self) -> float:
        """Until a start has been measured, it is at least the age of the oldest in progress."""
        if self.average is not None:
            return self.average
        return max([_DEFAULT_SECONDS, *(start.age for start in self.starts.values())])

    def after(self, pods: Sequence[PodSignals], longest: float) -> "Startup":
        result = self
        starts = {}
        for pod in pods:
            start = self.starts.get(pod.name)
            is_new = pod.name not in self.seen and pod.age < _NEW_POD_SECONDS
            if is_new and pod.state is PodState.STARTING:
                start = _Start(is_wait_usual=self.last_waited_for_node)
            if start is None or pod.has_restarted or pod.age > longest:
                continue
            waited = start.waited_for_node or pod.waited_for_node
            start = replace(start, age=max(pod.age, 0), waited_for_node=waited)
            if pod.state is PodState.STARTING:
                starts[pod.name] = start
            elif pod.state is PodState.WORKING:
                result = result._with_ended(start)
        return replace(result, starts=starts, seen=frozenset(pod.name for pod in pods))

    def refutes(self, before: "Startup") -> bool:
        """Whether a stored average has just been replaced by a far shorter measurement."""
        return before.is_stored and before._is_far_longer_than(self.seconds)

    def _with_ended(self, start: _Start) -> "Startup":
        result = replace(self, last_waited_for_node=start.waited_for_node)
        if start.waited_for_node and not start.is_wait_usual:
            return result
        if self.average is None or (self.is_stored and self._is_far_longer_than(start.age)):
            return replace(result, average=start.age, is_stored=False)
        average = self.average + (start.age - self.average) / 4
        return replace(result, average=average, is_stored=False)

    def _is_far_longer_than(self, seconds: float) -> bool:
        return (self.average or 0) > 2 * seconds + _FAR_LONGER_SECONDS
