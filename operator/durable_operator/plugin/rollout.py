"""`kubectl durable rollout status`, `promote`, `abort` and `retry`."""

import math
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated

import typer

from durable_operator.api.rollout import REQUEST_ANNOTATION, RolloutPhase
from durable_operator.model.problems import find_condition
from durable_operator.plugin import kubectl
from durable_operator.plugin.errors import Refusal
from durable_operator.plugin.kubectl import POOLS, Json, Kubectl
from durable_operator.plugin.leader import LeaderCheck
from durable_operator.reasons import Reason
from durable_pools.wire.durations import parse_duration

app = typer.Typer(help="Follow or steer a guarded rollout.", no_args_is_help=True)

_ANSWER_SECONDS = 60  # in which the operator should act on a request
_POLLS_PER_LEADER_CHECK = 10
_UNDER_WAY: tuple[RolloutPhase, ...] = ("Proving", "Judging")


@app.command()
def status(
    pool: kubectl.PoolName,
    timeout: Annotated[str | None, typer.Option(help="Give up after this, such as 15m.")] = None,
    namespace: kubectl.Namespace = None,
    context: kubectl.Context = None,
    kubeconfig: kubectl.Kubeconfig = None,
) -> None:
    """Follow the pool's rollout to its end. Exits with 1 unless the new release is serving."""
    cluster = Kubectl(context=context, kubeconfig=kubeconfig, namespace=namespace)
    shown = None
    try:
        seconds = math.inf if timeout is None else parse_duration(timeout)
    except ValueError as error:
        raise Refusal(f"--timeout: {error}") from None
    deadline = time.monotonic() + seconds
    for body in _when_acted_on(cluster, pool, seconds):
        rollout = body["status"].get("rollout")
        ready = find_condition(body["status"], "Ready")
        if rollout is None and ready["status"] != "False":
            left = 0 if timeout is None else max(math.ceil(deadline - time.monotonic()), 1)
            cluster.run("rollout", "status", f"--timeout={left}s", f"deployment/{pool}")
            return print("The pool is not Guarded, so its pods were replaced without being judged.")
        if failure := _failure(rollout, ready):
            raise Refusal(failure)
        if (lines := describe(rollout)) != shown:
            print(*(shown := lines), sep="\n", flush=True)
        if rollout["phase"] == "Complete":
            break
    return None


def describe(rollout: Json) -> list[str]:
    lines = [f"{rollout['phase']} ({rollout['revision']}): {rollout['message']}"]
    for each in rollout.get("evidence", ()) if rollout["phase"] == "Judging" else ():
        new, stable = (
            f"{each[x]['failures']} of {each[x]['steps']}" for x in ("candidate", "stable")
        )
        lines.append(
            f"  {each['step']} has failed {new} on the new release, and {stable} on stable"
        )
    return lines


def _failure(rollout: Json | None, ready: Json) -> str | None:
    """While a rollout is under way, a pool may be unready for a reason that will pass."""
    if rollout and rollout["phase"] == "RolledBack":
        return f"RolledBack: {rollout['message']}"
    if rollout and rollout["phase"] == "Proving" and rollout["reason"] != Reason.PROVING:
        return f"the spec cannot be applied. {rollout['reason']}: {rollout['message']}"
    has_ended = rollout is None or rollout["phase"] == "Complete"
    is_unready = has_ended and ready["status"] == "False"
    return f"the pool is not ready. {ready['reason']}: {ready['message']}" if is_unready else None


def _when_acted_on(cluster: Kubectl, pool: str, seconds: float) -> Iterator[Json]:
    """The pool, each time that its status is of its latest spec and its latest request."""
    check = LeaderCheck(cluster)
    for polls, body in enumerate(cluster.follow(POOLS, pool, seconds)):
        if polls % _POLLS_PER_LEADER_CHECK == 0 and (stale := check.staleness(body)):
            check.warn(stale.message)  # and go on waiting, since the operator may be restarting
        metadata = body["metadata"]
        reported = body.get("status", {})
        rollout = reported.get("rollout")
        request = metadata.get("annotations", {}).get(REQUEST_ANNOTATION)
        is_answered = rollout is None or request in (None, rollout.get("requested"))
        if is_answered and reported.get("observedGeneration") == metadata["generation"]:
            yield body
    raise Refusal(f"gave up waiting after {seconds:g}s. See: kubectl durable doctor {pool}")


def _add_request(verb: str, phases: tuple[RolloutPhase, ...], description: str) -> None:
    @app.command(verb, help=description)
    def request(
        pool: kubectl.PoolName,
        namespace: kubectl.Namespace = None,
        context: kubectl.Context = None,
        kubeconfig: kubectl.Kubeconfig = None,
    ) -> None:
        cluster = Kubectl(context=context, kubeconfig=kubeconfig, namespace=namespace)
        body = next(_when_acted_on(cluster, pool, _ANSWER_SECONDS))
        if (rollout := body["status"].get("rollout")) is None:
            raise Refusal(f"{pool} has no rollout to {verb}: its strategy is not Guarded.")
        if rollout["phase"] not in phases:
            needed = " or ".join(phases)
            raise Refusal(f"the rollout is {rollout['phase']}, and {verb} needs it to be {needed}.")
        value = f"{verb} {body['metadata']['generation']} {datetime.now(UTC).isoformat()}"
        cluster.annotate(pool, REQUEST_ANNOTATION, value)
        answered = next(_when_acted_on(cluster, pool, _ANSWER_SECONDS))["status"]
        print(*describe(answered.get("rollout", rollout)), sep="\n")


_add_request(
    "promote", (*_UNDER_WAY, "RolledBack"), "Make the new release stable without a verdict."
)
_add_request("abort", _UNDER_WAY, "Roll back now, and keep the stable release.")
_add_request("retry", ("RolledBack",), "Start again with a release that was rolled back.")
