"""A pool's `status.profile`, which `kubectl durable top` shows. What is not known is absent."""

from durable_operator.api.base import Model

MAX_STEPS = 50


class StepProfile(Model):
    name: str
    """The step or workflow."""
    finished: int
    """How many ended, without those whose runs were cancelled."""
    failed: int
    """How many of those failed."""
    per_second: float
    """finished, divided by workingSeconds."""
    wait_p95_seconds: float | None = None
    """95% of those that started had waited no longer. It is estimated from a histogram."""
    duration_p95_seconds: float | None = None
    """95% of those that ended took no longer. It is estimated from a histogram."""


class StartProfile(Model):
    pods: int
    """How many starts these are the means of."""
    scheduling_seconds: float | None = None
    """From a pod's creation until it had a node. Kubernetes gives whole seconds."""
    image_seconds: float | None = None
    """From then until its container ran: the pull, the sandbox, volumes and init containers."""
    worker_seconds: float | None = None
    """From then until its first heartbeat, without the app's import and lifespan."""
    import_seconds: float | None = None
    """The import of the app."""
    lifespan_seconds: float | None = None
    """Entering the app's lifespan."""


class MemoryProfile(Model):
    peak_mib: int | None = None
    """The most that one worker container has used."""
    request_mib: int | None = None
    """The request of the newest pod's worker container."""
    limit_mib: int | None = None
    """Its limit."""
    suggested_mib: int | None = None
    """The request to give it."""
    ran_out: bool | None = None
    """Present if a container was killed for memory, so that it needed more than the peak."""


class CpuProfile(Model):
    peak_millicores: int | None = None
    """The most that one worker container has used in a second, once it had started."""
    sustained_millicores: int | None = None
    """The same, over 10 seconds."""
    request_millicores: int | None = None
    """The request of the newest pod's worker container."""
    limit_millicores: int | None = None
    """Its limit."""
    suggested_millicores: int | None = None
    """The request to give it."""


class Profile(Model):
    revision: str
    """The release whose pods were measured. The next release's first pod begins a new profile."""
    since: str
    """When that release was first measured. The peaks are of the time since."""
    as_of: str
    """When it was last measured. It is not updated while the pool has no pods."""
    steps_since: str
    """When the period of steps begins. It has the last 15 to 30 minutes of workingSeconds."""
    working_seconds: int
    """For how much of that period the pool had a working pod."""
    steps: list[StepProfile]
    """The 50 busiest steps in that period, the busiest first."""
    start: StartProfile | None = None
    """The parts of a start, as means over the newest 10 pods."""
    memory: MemoryProfile
    """The pods' memory."""
    cpu: CpuProfile
    """The pods' CPU."""
    suggestion: str
    """How the suggested requests were worked out, or why there are none."""
    older_worker: bool | None = None
    """Present if a pod's worker was too old to report durations, peaks and its own start."""
    record: str | None = None
    """The counts behind these figures, encoded for the next leader."""
