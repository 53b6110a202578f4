"""DurableWorkerPool."""

from typing import Annotated, Any, Literal

from pydantic import Field, WithJsonSchema, create_model

from durable_operator.api.base import (
    AnyObject,
    Conditions,
    EngineNamespace,
    KeyPart,
    Model,
    ObjectName,
    StepName,
    duration,
    matches,
    rule,
    schema,
    text,
)
from durable_operator.api.limits import LimitSpecs, LimitStatus
from durable_operator.api.profile import Profile
from durable_operator.api.rollout import RolloutSpec, RolloutStatus, ServedRelease
from durable_operator.api.scaling import AutoscalerStatus, Scaling
from durable_pools.declarations import Choice, Duration, Number, PoolField, Setting
from durable_pools.settings import SETTINGS
from durable_pools.wire.descriptor import MAX_CAPABILITIES, MAX_CAPABILITY_LENGTH

Names = Annotated[list[StepName], Field(max_length=200), schema(list_type="set")]
Capability = Annotated[
    str,
    text(
        MAX_CAPABILITY_LENGTH,
        matches(r"^[^\p{Z}\p{C},]+$", "may not be empty, or contain white space or a comma"),
    ),
]
Capabilities = Annotated[
    list[Capability], Field(max_length=MAX_CAPABILITIES), schema(list_type="set")
]
Concurrency = Annotated[
    int | Literal["adaptive"],
    WithJsonSchema(
        {
            "x-kubernetes-int-or-string": True,
            "x-kubernetes-validations": [
                rule(
                    "type(self) == string ? self == 'adaptive' : self >= 1 && self <= 10000",
                    "must be adaptive, or a number from 1 to 10000 without quotes",
                )
            ],
        }
    ),
]
Quantities = Annotated[
    dict[str, Any],
    WithJsonSchema(
        # Not int-or-string, which would refuse `cpu: 0.5`. The operator checks each value.
        {"type": "object", "additionalProperties": {"x-kubernetes-preserve-unknown-fields": True}}
    ),
]
Slots = Annotated[int, Field(ge=1, le=10_000)]
Percent = Annotated[int, Field(ge=1, le=100)]


class AdaptiveSpec(Model):
    rules = (
        rule("self.min <= self.max", "may not be above max", "min"),
        rule(
            "!has(self.start) || (self.min <= self.start && self.start <= self.max)",
            "must be from min to max",
            "start",
        ),
    )
    min: Slots = 1
    """The lowest that a pod's concurrency may fall."""
    max: Slots = 32
    """The highest that a pod's concurrency may rise."""
    start: Slots | None = None
    """The concurrency of a new pod. Unset, it is min."""
    ram_ceiling_pct: Percent = 85
    """The percentage of the container's memory limit at which concurrency is cut."""
    cpu_ceiling_pct: Percent | None = None
    """The percentage of the container's CPU at which concurrency is lowered. Unset, CPU use is
    ignored."""
    tick_ms: Annotated[int, Field(ge=100, le=600_000)] = 2000
    """Milliseconds between decisions."""


class Resources(Model):
    requests: Quantities | None = None
    """CPU and memory requests. One that has no request and no limit gets 100m or 128Mi."""
    limits: Quantities | None = None
    """CPU and memory limits. With adaptive concurrency, set memory: ramCeilingPct refers to it."""


class EnvVar(Model):
    name: Annotated[str, Field(min_length=1)]
    """The variable's name."""
    value: str | None = None
    """Its value."""
    value_from: AnyObject | None = None
    """Where its value comes from, as in a container."""


def _field(setting: Setting) -> tuple[Any, Any]:
    """The type and the default of the field that sets a worker's setting."""
    default: object = setting.written_default
    annotation: Any = str
    match setting.kind:
        case Number(lowest, highest):
            annotation = Annotated[int, Field(ge=lowest, le=highest)]
            default = setting.default
        case Duration(shortest, longest):
            annotation = Annotated[str, duration(shortest, longest)]
        case Choice(options):
            annotation = Literal[tuple(options)]
    if setting.pool_field is PoolField.DEFAULTED:
        return annotation, Field(default, description=setting.meaning)
    unset = "" if default is None else f" Unset: {default}."
    return annotation | None, Field(None, description=setting.meaning + unset)


class _Image(Model):
    image: Annotated[
        str, text(1000, matches(r"^\S+$", "must be an image name, with no white space"))
    ]
    """An image with your steps and the durable-pools command."""
    app: (
        Annotated[
            str,
            text(
                300,
                matches(
                    r"^[\pL_][\pL\pN_.]*:[\pL_][\pL\pN_.]*$",
                    "must be module:attribute, such as payments.steps:worker",
                ),
            ),
        ]
        | None
    ) = None
    """The Worker to serve, as module:attribute. Unset, it is the image's own DURABLE_APP."""


# The settings that are fields of `spec.worker`, in the order of their variables in a pod.
WORKER_SETTINGS = [each for each in SETTINGS.values() if each.pool_field is not PoolField.NONE]
_FIELDS: dict[str, Any] = {each.name: _field(each) for each in WORKER_SETTINGS}
_ImageAndSettings: Any = create_model("_ImageAndSettings", __base__=_Image, **_FIELDS)


class WorkerSpec(_ImageAndSettings):  # type: ignore[misc]
    resources: Resources = Resources()
    """The worker container's requests and limits."""
    env: Annotated[list[EnvVar], schema(list_type="map", list_map_keys=["name"])] | None = None
    """More variables for the worker container."""
    env_from: list[AnyObject] | None = None
    """Secrets and ConfigMaps to take variables from, as in a container."""


class PoolSpec(Model):
    rules = (
        rule(
            "(has(self.steps) && size(self.steps) > 0) || "
            "(has(self.workflows) && size(self.workflows) > 0)",
            "name at least one step, or one workflow under workflows",
            "steps",
        ),
        rule(
            "!has(self.adaptive) || (has(self.concurrency) && type(self.concurrency) == string)",
            "applies only with concurrency: adaptive",
            "adaptive",
        ),
    )
    steps: Names | None = None
    """The step names that these pods serve."""
    workflows: Names | None = None
    """The Python workflows that these pods replay."""
    capabilities: Capabilities | None = None
    """Words that a step's `requires` may ask for, such as gpu. They add to those in the code."""
    broker: ObjectName = "default"
    """The DurableBroker that holds the queues."""
    namespace: EngineNamespace = "default"
    """The engine's namespace. The broker must grant it to this Kubernetes namespace."""
    partition: KeyPart | None = None
    """The partition to serve. A partition routes work, and is not an isolation boundary."""
    concurrency: Concurrency | None = None
    """Steps at once for each name in each pod: a number, or adaptive. Unset, it is what the
    app's Worker asks for, which by default is 1."""
    adaptive: AdaptiveSpec | None = None
    """The range of adaptive concurrency, and the memory and CPU use at which it is lowered."""
    max_in_flight_per_pod: Annotated[int, Field(ge=1, le=100_000)] | None = None
    """A cap on the steps in one pod, across all of its names."""
    limits: LimitSpecs | None = None
    """Limits across all pods. They override or add to the code's. A change replaces no pod."""
    allow_start_runs: bool = False
    """Lets the steps start runs and ask about them, through durable_pools.client.Client."""
    suspend: bool = False
    """True drains the pool to no pods. Work waits in its queues."""
    worker: WorkerSpec
    """The worker container."""
    pod_template: AnyObject | None = None
    """Merged into the pod template last, containers by name: GPUs, volumes, sidecars."""
    scaling: Scaling = Scaling()
    """How many pods to run."""
    rollout: RolloutSpec = RolloutSpec()
    """How a change to the pods is made."""


class QueueStatus(Model):
    name: str
    """The step or workflow."""
    key: str
    """The Redis key in which its jobs wait, or their queue in a jobs table."""
    waiting: int | None = None
    """Jobs that could start now."""
    active: int | None = None
    """Jobs that some worker holds."""
    delayed: int | None = None
    """Jobs that are not yet due."""
    paused: bool | None = None
    """Present while the queue is paused."""
    batch_size: int | None = None
    """The most of its steps that share a slot, if they run in batches."""


class PodStatus(Model):
    name: str
    """The pod."""
    node: str | None = None
    """The node that it has been given."""
    state: str
    """starting, working, stuck, lost or draining."""
    in_flight: int | None = None
    """Steps that it is running."""
    limit: int | None = None
    """Its concurrency: how many slots it has for each step name."""
    memory_mib: int | None = None
    """The memory that it is using."""


class UsualFailures(Model):
    step: str
    """The step's name."""
    rate: float
    """The fraction of its calls that usually fails, from 0 to 1."""


class Credentials(Model):
    generation: int = 0
    """How many times the pool's password has been rotated."""
    requested: str | None = None
    """The value of the durablepools.dev/rotate annotation that was last acted on."""


class PoolStatus(Model):
    observed_generation: int = -1
    """The generation of the spec that this describes."""
    conditions: Conditions | None = None
    """Ready, and one for each kind of warning."""
    reason: str | None = None
    """The reason that most needs attention, from the conditions."""
    replicas: int | None = None
    """The pods wanted."""
    ready_replicas: int | None = None
    """The pods that are taking work."""
    draining_replicas: int | None = None
    """The pods that are finishing their last steps."""
    ready: str | None = None
    """readyReplicas/replicas."""
    waiting: int | None = None
    """Jobs that could start now, in all queues. Absent while the broker cannot be read."""
    active: int | None = None
    """Jobs that some worker holds, in all queues."""
    oldest: str | None = None
    """How long the oldest waiting job has waited."""
    observed_wait: str | None = None
    """95% of recent steps started within this."""
    scaling_reason: str | None = None
    """Why the pool has this many pods."""
    autoscaler: AutoscalerStatus | None = None
    """The rule that sizes the pool, and how well it has done."""
    profile: Profile | None = None
    """Where the pool's time goes, and what its pods use. `kubectl durable top` shows it."""
    startup_seconds: float | None = None
    """How long a new pod has lately taken to start work."""
    queues: list[QueueStatus] | None = None
    """Each queue that the pool serves."""
    image_steps: list[str] | None = None
    """The steps and workflows that the image had when a pod last ran, served or not. Past 8 KiB of
    names, the rest are left out."""
    limits: list[LimitStatus] | None = None
    """The limits that the pool's steps have, and their use."""
    pods: list[PodStatus] | None = None
    """The first 100 pods."""
    credentials: Credentials | None = None
    """The state of password rotation."""
    revision: str | None = None
    """A digest of the part of the spec that makes the pods."""
    served_releases: list[ServedRelease] | None = None
    """The spec's release, the stable one and the one before, if a pod of each has worked."""
    rollout: RolloutStatus | None = None
    """The latest guarded rollout."""
    workflows_read_from: str | None = None
    """The digest of the pod template whose workflow versions the engine sees at zero pods."""
    last_failure_hour: str | None = None
    """The start of the hour in which a worker last made a record of a failure."""
    usual_failures: list[UsualFailures] | None = None
    """Each step's usual failure rate, which the condition StepsFailing compares with."""
