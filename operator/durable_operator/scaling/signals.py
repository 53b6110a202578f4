"""What the autoscaler is given. Times are in seconds."""

import math
from dataclasses import dataclass
from enum import StrEnum


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    min_replicas: int = 0
    max_replicas: int = 10
    target_wait: float = 10
    idle_timeout: float | None = 60  # None is auto: the rule that the pool follows decides
    concurrency: int = 1  # a pod's slots for each name, until a pod reports its own
    max_in_flight: int | None = None
    suspend: bool = False
    detect_saturation: bool = True
    must_stay_awake: bool = False  # the engine starts its workflows only while a pod runs
    longest_start: float = math.inf  # a pod that takes longer to start work has had a fault
    min_reason: str = ""  # why min_replicas is what it is, when a schedule has raised it

    @property
    def longest_idle(self) -> float:
        """After this long without work, the pool goes to its minimum whatever its rule says."""
        return 86_400 if self.idle_timeout is None else self.idle_timeout


@dataclass(frozen=True, slots=True, kw_only=True)
class Ceiling:
    """One value of a fleet-wide limit, beyond which more pods would not help a name's steps."""

    why: str  # such as "the limit openai allows 500/m"
    room: float  # how many more steps it would let start now
    per_second: float | None = None  # for a rate: the starts that it allows once that room is used
    is_holding: bool = False  # it has just refused a permit to a worker with a free slot


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueSignals:
    """The jobs of one step name."""

    name: str
    waiting: int = 0  # could start now; jobs whose worker has died are included
    upcoming: int = 0  # delayed jobs that fall due before a new pod could start
    oldest: float = 0  # how long the oldest waiting job has waited
    active: int = 0  # in the slots of our pods that are not draining
    foreign: int = 0  # held by workers that are not this pool's
    paused: bool = False
    age: float = 0  # how long our steps in flight have run, on average
    # Counts since the last signals. `arrived` counts the whole queue. The others count only this
    # pool's pods, including those that are draining.
    arrived: int = 0
    started: int = 0
    late: float = 0  # of those that started, how many had waited longer than the target
    finished: int = 0
    run_time: float = 0  # the whole durations of those that finished
    busy_time: float = 0  # slot-seconds spent, on finished and unfinished steps
    span: float | None = None  # the time between the heartbeats that gave those counts
    batch_size: int = 1  # the steps that one slot holds, as the working pods report it
    deferred: int = 0  # held by those pods with no slot, after a RetryAfter
    ceilings: tuple[Ceiling, ...] = ()

    @property
    def is_held(self) -> bool:
        """Whether its jobs wait for a limit, and not for a pod."""
        return any(each.is_holding for each in self.ceilings)


class PodState(StrEnum):
    STARTING = "starting"
    WORKING = "working"
    STUCK = "stuck"  # it will not work until somebody fixes its problem
    LOST = "lost"  # its heartbeat has stopped, as on a dead node
    DRAINING = "draining"


@dataclass(frozen=True, slots=True, kw_only=True)
class PodSignals:
    name: str
    state: PodState
    age: float = 0
    has_restarted: bool = False
    waited_for_node: bool = False
    in_flight: int = 0
    slots: int | None = None  # for each step name, as its heartbeat reports
    max_slots: int | None = None  # only under adaptive concurrency
    brake: str | None = None  # why adaptive concurrency last fell, or is being held down
    is_restarting: bool = False  # it is STUCK only until it is restarted: it died while it had jobs
    is_isolating: bool = False  # it works only on jobs that are suspected of a crash
    suspect_groups: int = 0  # that it has passed over, each of which needs an empty pod


@dataclass(frozen=True, slots=True, kw_only=True)
class Signals:
    replicas: int
    queues: tuple[QueueSignals, ...] | None  # None while the store cannot be read
    pods: tuple[PodSignals, ...] = ()
    rolling: bool = False  # pods of an older template are still working
    refused: bool = False  # the cluster will not create its pods
    has_lost_pods: bool = False  # they are not among `pods`
