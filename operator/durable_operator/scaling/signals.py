"""What the autoscaler is given. Times are in seconds."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple


@dataclass(frozen=True, slots=True)
class Policy:
    min_replicas: int = 0
    max_replicas: int = 10
    target_wait: float = 10
    idle_timeout: float | None = 60  # None: the rule that the pool follows decides
    concurrency: int = 1  # what a pod is taken to run for each name, until one has said
    max_in_flight: int | None = None
    suspend: bool = False
    detect_saturation: bool = True
    must_stay_awake: bool = False  # the engine refuses its work while it has no pod
    min_reason: str = ""  # why min_replicas is what it is, when a schedule has raised it

    @property
    def longest_idle(self) -> float:
        """Not even a rule's spare pods outlast this much quiet."""
        return 86_400 if self.idle_timeout is None else self.idle_timeout


@dataclass(frozen=True, slots=True)
class Ceiling:
    """One value of a fleet-wide limit, beyond which more pods would not help a name's steps."""

    why: str  # such as "the limit openai allows 500/m"
    room: float  # how many more steps it would let start now
    per_second: float | None = None  # for a rate: the starts that it allows once that room is used
    is_holding: bool = False  # it has just kept a job from a free slot


@dataclass(frozen=True, slots=True)
class QueueSignals:
    """One step name."""

    name: str
    waiting: int = 0  # could start now; jobs whose worker has died are included
    upcoming: int = 0  # delayed jobs that fall due before a new pod could start
    oldest: float = 0
    active: int = 0  # in the slots of our pods that are not draining
    foreign: int = 0  # held by workers that are not this pool's
    paused: bool = False
    age: float = 0  # how long our steps in flight have run, on average
    # Since the last signals. All but the first count our pods alone, draining ones too.
    arrived: int = 0
    started: int = 0
    late: float = 0  # of those that started, how many had waited longer than the target
    finished: int = 0
    run_time: float = 0  # the whole durations of those that finished
    busy_time: float = 0  # slot-seconds spent, on finished and unfinished steps
    span: float | None = None  # what the pods' counts cover, if not the time between signals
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
    STUCK = "stuck"  # it will not work until somebody mends something
    LOST = "lost"  # its heartbeat has stopped, as on a dead node
    DRAINING = "draining"


class PodSignals(NamedTuple):
    name: str
    state: PodState
    age: float = 0
    in_flight: int = 0
    limit: int | None = None
    max_limit: int | None = None  # only when the limit is adaptive
    brake: str | None = None  # why an adaptive limit last fell, or is being held down


@dataclass(frozen=True, slots=True)
class Signals:
    replicas: int
    queues: tuple[QueueSignals, ...] | None  # None: the broker cannot be read
    pods: tuple[PodSignals, ...] = ()
    rolling: bool = False  # pods of an older template are still working
    refused: bool = False  # the cluster will not create its pods
