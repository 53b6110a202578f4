"""Looks for one run in each pool that may have it, and in the queues that no pool can read."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from durable_operator.plugin.errors import Refusal
from durable_operator.plugin.kubectl import BROKERS, Json, Kubectl
from durable_operator.plugin.pool_questions import AT_ONCE, PoolWithPods, ask_pool, pools_with_pods
from durable_operator.plugin.waiting import why_no_pool_takes, why_waiting
from durable_pools.settings import SETTINGS
from durable_pools.wire.durations import parse_duration
from durable_pools.wire.failures import FailureRecord
from durable_pools.wire.runs import Answer, LiveStep, Question, StepState, Topic

_HOUR_SECONDS = 3600  # by which status.lastFailureHour may be early
_REUSE_SECONDS = 15  # for which a watch reuses the operator's answer, since that is slow to get


@dataclass(kw_only=True)
class RunReport:
    """Each step and failure is paired with its pool."""

    run_id: str
    steps: list[tuple[Json | None, LiveStep]] = field(default_factory=list)
    failures: list[tuple[Json, FailureRecord]] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    searched: list[str] = field(default_factory=list)  # pools
    skipped: list[str] = field(default_factory=list)  # pools that cannot have the run


class RunSearch:
    def __init__(
        self, cluster: Kubectl, run_id: str, pools: Sequence[str], *, everywhere: bool
    ) -> None:
        """A pool that is named is searched whatever its status says."""
        self._cluster = cluster
        self._question = Question(topic=Topic.RUN, run_id=run_id)
        self._run_id = run_id
        self._names = pools
        self._everywhere = everywhere
        self._of_sleeping: dict[str, tuple[object, Answer | Refusal]] = {}  # by the pool's uid
        self._of_operator: dict[object, tuple[float, Answer | Refusal]] = {}

    def report(self) -> RunReport:
        report = RunReport(run_id=self._run_id)
        self._of_operator = {k: v for k, v in self._of_operator.items() if time.monotonic() < v[0]}
        with ThreadPoolExecutor(AT_ONCE) as threads:
            brokers = threads.submit(self._brokers)
            pools = pools_with_pods(self._cluster, self._names, self._everywhere)
            if not pools:
                raise Refusal("there are no pools here. Name their namespace with -n, or use -A.")
            asked = [x for x in pools if self._names or x.pods or may_have_run(x.body, time.time())]
            replies = list(threads.map(self._ask, asked))
        report.skipped = [each.name for each in pools if each not in asked]
        unasked = []
        for pool, reply in zip(asked, replies, strict=True):
            if isinstance(reply, Refusal):
                unasked.append(pool.body)
                report.gaps.append(_unasked(pool, reply))
                continue
            report.searched.append(pool.name)
            report.steps += [(pool.body, step) for step in reply.steps]
            report.failures += [(pool.body, record) for record in reply.failures]
            report.gaps += [f"Pool {pool.name}: {gap}" for gap in reply.gaps]
        if not self._names:
            self._search_other_queues(report, [x.body for x in pools], unasked, brokers.result())
        for body, step in report.steps:
            if body and step.state is StepState.WAITING and step.place:
                step.why = why_waiting(step, body)
        report.steps.sort(key=lambda pair: pair[1].seq)
        report.failures.sort(key=lambda pair: pair[1].failed_at)
        return report

    def _brokers(self) -> dict[str, Json]:
        with suppress(Refusal):  # a team may read only its own namespace
            return {each["metadata"]["name"]: each for each in self._cluster.items(BROKERS)}
        return {}

    def _ask(self, pool: PoolWithPods) -> Answer | Refusal:
        """A watch reuses a sleeping pool's answer until the pool wakes or its queues change."""
        uid = pool.body["metadata"]["uid"]
        queues = pool.body.get("status", {}).get("queues")
        earlier = self._of_sleeping.pop(uid, None)
        reply: Answer | Refusal
        if earlier and earlier[0] == queues and not pool.pods:
            reply = earlier[1]
        else:
            try:
                reply = ask_pool(pool, self._question)
            except Refusal as refusal:
                reply = refusal
        if not pool.pods:
            self._of_sleeping[uid] = queues, reply
        return reply

    def _search_other_queues(
        self, report: RunReport, pools: list[Json], unasked: list[Json], brokers: dict[str, Json]
    ) -> None:
        """Only the operator's login reads those. It is slower, so it is asked only with a cause."""
        has_found = bool(report.steps or report.failures)
        for place in dict.fromkeys(map(_place, pools)):
            name, namespace = place
            status = brokers.get(name, {}).get("status", {})
            unserved = [x for x in status.get("unservedQueues", ()) if x["namespace"] == namespace]
            if has_found and not unserved and place not in map(_place, unasked):
                continue
            own = [each for each in pools if _place(each) == place]
            known = [key for each in own if each not in unasked for key in _keys(each)]
            reply = self._ask_operator(brokers.get(name), namespace, known)
            if isinstance(reply, Refusal):
                report.gaps.append(_unsearched(namespace, unserved, reply))
                continue
            report.gaps += reply.gaps
            seen = {(step.queue, step.step_id) for _, step in report.steps}
            for step in (x for x in reply.steps if (x.queue, x.step_id) not in seen):
                pool = next((each for each in own if _serves(each, step)), None)
                if pool is None and step.place:
                    step.why = why_no_pool_takes(step, unserved)
                report.steps.append((pool, step))

    def _ask_operator(
        self, broker: Json | None, namespace: str, known: list[str]
    ) -> Answer | Refusal:
        if broker is None:
            return Refusal("its broker cannot be read")
        key = broker["metadata"]["name"], namespace, *known
        if key not in self._of_operator:
            request = {"action": "find", "namespace": namespace, "run": self._run_id, "skip": known}
            try:
                reply: Answer | Refusal = Answer.from_wire(
                    self._cluster.admin(broker, request)["answer"]
                )
            except Refusal as refusal:
                reply = refusal
            self._of_operator[key] = time.monotonic() + _REUSE_SECONDS, reply
        return self._of_operator[key][1]


def may_have_run(pool: Json, now: float) -> bool:
    """For a pool with no worker: whether its status allows that it has any job or any record."""
    status = pool.get("status", {})
    counts = (
        x.get(part) for x in status.get("queues", ()) for part in ("waiting", "active", "delayed")
    )
    if "waiting" not in status or any(counts):
        return True
    if "lastFailureHour" not in status:
        return False
    age = pool["spec"].get("worker", {}).get("maxFailureAge")
    kept = parse_duration(age) if age else SETTINGS["max_failure_age"].default
    return (
        now < datetime.fromisoformat(status["lastFailureHour"]).timestamp() + _HOUR_SECONDS + kept
    )


def _place(pool: Json) -> tuple[str, str]:
    return pool["spec"]["broker"], pool["spec"]["namespace"]


def _keys(pool: Json) -> list[str]:
    return [each["key"] for each in pool.get("status", {}).get("queues", ())]


def _serves(pool: Json, step: LiveStep) -> bool:
    """On Redis, a waiting key is the queue's name with one more word after its last colon."""
    return any(step.queue in (key, key.rpartition(":")[0] + ":") for key in _keys(pool))


def _unasked(pool: PoolWithPods, refusal: Refusal) -> str:
    waiting = pool.body.get("status", {}).get("waiting")
    has = f", which has {waiting:,} jobs waiting," if waiting else ""
    return f"Pool {pool.name}{has} cannot be asked: {refusal}"


def _unsearched(namespace: str, unserved: Sequence[Json], refusal: Refusal) -> str:
    listed = ", ".join(f"{each['name']} ({each['waiting']:,} waiting)" for each in unserved)
    return (
        f"The other queues of the engine namespace {namespace} were not searched, which takes "
        f"rights in the operator's namespace ({str(refusal).rstrip('.')})."
        + (f" No pool serves {listed}." if unserved else "")
    )
