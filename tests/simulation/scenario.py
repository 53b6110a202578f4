"""What a seed draws: the steps, the pool, the traffic and the faults."""

from dataclasses import dataclass, field, replace
from random import Random

from durable_pools import Limit

FAULTS = (
    *("kill_container", "kill_runner", "lose_node", "lose_two_nodes", "freeze", "drain"),
    *("cut_off", "refuse_calls", "hang_calls", "lose_replies", "refuse_results"),
    *("provider_fails", "provider_says_wait", "cancel_runs"),
)
# What an input can do, besides taking its time and returning.
BAD = ("raises", "hangs", "ignores_timeout", "crashes", "greedy")  # its run is expected to fail
ODD = ("defers", "heavy", "ignores_cancel", "saves")  # its run must complete

# A rare fault needs several features at once, so some seeds favour quirks and faults that interact.
_THEMES = {
    "any": ((*BAD, *ODD, "defers"), FAULTS),
    "limits": (("defers", "ignores_timeout", "ignores_cancel"), FAULTS[4:10]),
    "batches": (("raises", "raises", "defers", "defers", "hangs"), FAULTS[-3:]),
    "deaths": (("greedy", "heavy", "crashes", "defers", "saves"), FAULTS[:4]),
}

# The settings of most seeds' rollouts, which are short, to save time.
QUICK_ROLLOUT = {"share": "20%", "maxJudgingTime": "22s", "probationTime": "20s"}


@dataclass(frozen=True, kw_only=True)
class Step:
    name: str
    durations: tuple[float, ...]  # each input takes one of these
    batch_size: int = 0
    max_wait: float = 0
    limits: tuple[Limit, ...] = ()
    is_fair: bool = False
    timeout: float | None = None


@dataclass(frozen=True, kw_only=True)
class Input:
    at: float
    step: Step
    seconds: float
    key: int = 0
    quirk: str = ""
    waits: tuple[float, ...] = ()  # what it asks for with RetryAfter, one for each call


@dataclass(frozen=True, kw_only=True)
class Fault:
    at: float
    kind: str
    seconds: float


@dataclass(kw_only=True)
class Scenario:
    steps: list[Step]
    inputs: list[Input] = field(default_factory=list, repr=False)
    faults: list[Fault] = field(default_factory=list)
    # The pool.
    concurrency: int | str = 4
    pod_cap: int | None = None
    processes: int = 1
    lease: int = 4
    max_stalls: int | None = None
    max_steps_per_runner: int | None = None
    drain_timeout: int = 60
    min_replicas: int = 2  # with no operator, this many pods run throughout
    max_replicas: int = 2
    release_at: float | None = None  # of a release that behaves just as the stable one does
    release_throws: bool = False  # or else of one whose every call raises
    is_guarded: bool = False
    rollout: dict = field(default_factory=QUICK_ROLLOUT.copy)
    retry_on_stable: bool = False
    # What is around it.
    has_operator: bool = False
    new_leader_at: float | None = None
    attempts: int = 1  # that the engine gives each step
    kills_whole_container: bool = True  # when it is out of memory, as under cgroup v2
    announces_jobs: bool = True
    latency: float = 0.001
    skews: tuple[float, ...] = (0,)  # each node's clock is ahead by one of these
    tick: float = 0.5  # of the supervisor's periodic checks. Most seeds save time with a long one.


def draw_scenario(draw: Random) -> Scenario:
    """Each seed turns on only some features, so that none of them always hides another."""
    pods = draw.choice([1, 2, 2, 3])
    (theme,) = draw.choices(list(_THEMES), [7, 1, 1, 1])
    likely_quirks, likely_faults = _THEMES[theme]
    scenario = Scenario(
        steps=_steps(draw, theme),
        concurrency=draw.choice([1, 2, 2, 4, 4, 8, "adaptive"]),
        pod_cap=draw.choice([None, None, None, 3]),
        processes=draw.choice([1, 1, 1, 2]),
        lease=draw.choice([3, 6]),
        max_stalls=draw.choices([None, 2, 1, 0], [12, 1, 3, 1])[0],
        max_steps_per_runner=draw.choices([None, 12], [9, 1])[0],
        drain_timeout=draw.choice([60, 60, 2]),
        min_replicas=pods,
        max_replicas=pods,
        has_operator=draw.random() < 0.35,
        attempts=draw.choice([1, 1, 2]),
        kills_whole_container=draw.random() < 0.7,
        announces_jobs=draw.random() < 0.7,
        latency=draw.choice([0.001, 0.001, 0.02]),
        skews=draw.choice([(0,), (0,), (-5, 0, 5)]),
        tick=draw.choices([0.5, 0.1], [30, 1])[0],
    )
    if scenario.has_operator:
        scenario.min_replicas = draw.choice([0, 0, 1])
        scenario.max_replicas = draw.choice([1, 3, 4])
        if draw.random() < 0.4:
            scenario.release_at = draw.uniform(1, 8)
            scenario.is_guarded = draw.random() < 0.75
            scenario.retry_on_stable = draw.random() < 0.5
    if draw.random() < 0.02:
        return _with_heavy_traffic(draw, scenario)
    quirks = draw.sample(likely_quirks, draw.choice([0, 1, 1, 2, 3]))
    for step in scenario.steps:
        scenario.inputs += _inputs(draw, scenario, step, quirks)
    scenario.inputs.sort(key=lambda each: each.at)
    kinds = draw.sample(likely_faults, draw.choice([1, 2, 3]))
    for _ in range(draw.choice([0, 1, 2, 2, 3, 4])):
        seconds = draw.choice([0.5, 2, scenario.lease + 3])
        fault = Fault(at=draw.uniform(1, 12), kind=draw.choice(kinds), seconds=seconds)
        scenario.faults.append(fault)
    if scenario.is_guarded and draw.random() < 0.5:
        _add_probation(draw, scenario)
    return scenario


def _add_probation(draw, scenario):
    """The release comes while the pool sleeps, and so meets its traffic and faults on probation."""
    scenario.release_at, scenario.min_replicas = 1, 0
    scenario.inputs = [replace(each, at=each.at + 8) for each in scenario.inputs]
    scenario.faults = [replace(each, at=each.at + 8) for each in scenario.faults]
    scenario.release_throws = draw.random() < 0.3
    scenario.new_leader_at = draw.choice([None, draw.uniform(2, 25)])


def _steps(draw, theme):
    limits = [
        Limit("few", concurrency=draw.choice([1, 2, 2, 6])),
        Limit("paced", rate=draw.choice(["4/s", "10/s"])),
        Limit("provider"),
    ]
    steps = []
    for name in "abc"[: draw.choice([1, 1, 2, 2, 3])]:
        durations = draw.choice([(0.01, 0.2), (0.3, 1.5), (0.05, 0.1, 0.2, 0.3, 14), (6, 12)])
        is_batch = draw.random() < 0.3 or theme == "batches"
        chosen = draw.sample(limits, draw.choice([0, 0, 0, 1, 1, 2]))
        step = Step(
            name=name,
            durations=durations,
            batch_size=draw.choice([3, 8]) if is_batch else 0,
            max_wait=draw.choice([0, 0.05, 2]) if is_batch else 0,
            limits=tuple(limits[:1] if theme == "limits" else chosen),
            is_fair=draw.random() < 0.2,
            timeout=max(durations) + 1.5 if draw.random() < 0.4 else None,
        )
        steps.append(step)
    return steps


def _inputs(draw, scenario, step, quirks):
    """About as many as the pool can run in a quarter of a minute, in bursts or spread out."""
    slots = 4 if scenario.concurrency == "adaptive" else scenario.concurrency
    slots = min(slots, scenario.pod_cap or slots) * scenario.max_replicas * (step.batch_size or 1)
    slots = min([slots, *(each.concurrency for each in step.limits if each.concurrency)])
    mean = max(step.durations) if step.batch_size else sum(step.durations) / len(step.durations)
    count = min(max(round(draw.uniform(4, 16) * slots / mean), 2), 60 // len(scenario.steps))
    bursts = [draw.uniform(0, 10) for _ in range(draw.choice([1, 2, count]))]
    possible = [x for x in quirks if step.timeout or x not in ("hangs", "ignores_timeout")]
    odd = {draw.randrange(count): x for x in possible for _ in range(1 if x in BAD else 4)}
    return [
        Input(
            at=draw.choice(bursts),
            step=step,
            seconds=draw.choice(step.durations),
            key=draw.choice([0, 0, 0, 1, 2]),
            quirk=odd.get(n, ""),
            waits=draw.choice([(1,), (0, 0.5), (9,)]) if odd.get(n) in ("defers", "saves") else (),
        )
        for n in range(count)
    ]


def _with_heavy_traffic(draw, scenario):
    """Enough inputs to fill large batches, or for a rollout's verdict to rest on evidence."""
    scenario.pod_cap = scenario.max_steps_per_runner = None
    scenario.concurrency = 2
    if scenario.has_operator:
        scenario.is_guarded, scenario.release_at, scenario.min_replicas = True, 1, 1
        scenario.max_replicas = 1
        step = Step(name="a", durations=(0.02,), batch_size=8, max_wait=1)
        times = [n / 30 for n in range(850)]
    else:
        step = Step(name="a", durations=(0.5,), batch_size=128, max_wait=0.05)
        times = [3] * 500
        scenario.latency = draw.choice([0.001, 0.03])
    scenario.steps = [step]
    scenario.inputs = [Input(at=at, step=step, seconds=step.durations[0]) for at in times]
    return scenario
