"""`kubectl durable rollout status`, `logs`, `promote`, `abort`, `retry` and `undo`."""

import json
import math
import sys
import time
from base64 import b64decode
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from durable_operator.api.rollout import REQUEST_ANNOTATION, START_ANNOTATION
from durable_operator.model.objects import Key
from durable_operator.model.problems import find_condition
from durable_operator.model.secrets import logs_secret_key
from durable_operator.plugin import kubectl
from durable_operator.plugin.errors import Refusal
from durable_operator.plugin.kubectl import POOLS, Json, Kubectl
from durable_operator.plugin.leader import LeaderCheck
from durable_operator.pools.fleet import NODE_WAIT_SECONDS, longest_start
from durable_operator.pools.rollout.status import ON_PROBATION
from durable_operator.reasons import Reason
from durable_operator.scaling.signals import PodState
from durable_pools.wire.durations import parse_duration

app = typer.Typer(help="Follow or steer a rollout.", no_args_is_help=True)

_ANSWER_SECONDS = 60  # in which the operator should act on a request
_POLLS_PER_LEADER_CHECK = 10
_UNDER_WAY = ("Proving", "Judging")
# Once a release has been promoted, nothing would end a wait for pods that have one of these.
_CANNOT_START = (
    Reason.IMAGE_PULL_FAILED,
    Reason.HANDLER_MISSING,
    Reason.INVALID_POD_TEMPLATE,
    Reason.RUNNER_CRASHING,
)


@app.command()
def status(
    pool: kubectl.PoolName,
    timeout: Annotated[str | None, typer.Option(help="Give up after this, such as 15m.")] = None,
    namespace: kubectl.Namespace = None,
    context: kubectl.Context = None,
    kubeconfig: kubectl.Kubeconfig = None,
) -> None:
    """Follow the pool's rollout to its end. Exits with 0 only if a pod of the release has worked.

    In a sleeping pool whose release has never run, it asks for one pod.
    """
    cluster = Kubectl(context=context, kubeconfig=kubeconfig, namespace=namespace)
    try:
        seconds = math.inf if timeout is None else parse_duration(timeout)
    except ValueError as error:
        raise Refusal(f"--timeout: {error}") from None
    deadline = time.monotonic() + seconds
    shown = None
    has_asked = False
    with ExitStack() as afterwards:
        for body in when_acted_on(cluster, pool, seconds):
            if failure := _failure(body):
                raise Refusal(failure)
            if (line := _progress(body)) != shown:
                print(shown := line, flush=True)
            reported = body["status"]
            phase = reported.get("rollout", {}).get("phase", "Complete")
            if phase != "Complete" or _waits_for_a_node(reported):
                continue
            if _has_served(reported):
                break
            if not (has_asked or reported.get("replicas")):
                has_asked = True
                _ask_for_a_pod(cluster, body)
                afterwards.callback(_take_back_the_request, cluster, pool)
    if "rollout" not in reported:
        left = 0 if timeout is None else max(math.ceil(deadline - time.monotonic()), 1)
        cluster.run("rollout", "status", f"--timeout={left}s", f"deployment/{pool}")
        print("The pool is not Guarded, so its pods were replaced without being judged.")


@app.command()
def logs(
    pool: kubectl.PoolName,
    namespace: kubectl.Namespace = None,
    context: kubectl.Context = None,
    kubeconfig: kubectl.Kubeconfig = None,
) -> None:
    """Print the last log lines of the release that was last rolled back."""
    cluster = Kubectl(context=context, kubeconfig=kubeconfig, namespace=namespace)
    rollout = cluster.get(POOLS, pool).get("status", {}).get("rollout", {})
    name = logs_secret_key(Key("", pool)).name
    secret = cluster.run("get", "-o", "json", "--ignore-not-found", "--", "secrets", name)
    data = json.loads(secret or "{}").get("data", {})
    revision, text = (
        b64decode(data.get(key, "")).decode(errors="replace") for key in ("revision", "log")
    )
    if not revision or (rollout.get("phase") == "RolledBack" and rollout["revision"] != revision):
        raise Refusal(
            f"no log lines of {pool} have been saved for its last rollback. They are saved only if "
            "a container of the release had started, and its pod was still there."
        )
    print(f"Revision {revision}, as it was rolled back:", file=sys.stderr)
    print(text, end="")


def describe(rollout: Json) -> list[str]:
    """Its phase, and below that the counts so far."""
    lines = [_phase(rollout)]
    for each in rollout.get("evidence", ()) if rollout["phase"] == "Judging" else ():
        new, stable = (
            f"{each[x]['failures']} of {each[x]['steps']}" for x in ("candidate", "stable")
        )
        lines.append(
            f"  {each['step']} has failed {new} on the new release, and {stable} on stable"
        )
    return lines


def when_acted_on(cluster: Kubectl, pool: str, seconds: float = _ANSWER_SECONDS) -> Iterator[Json]:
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


def _phase(rollout: Json) -> str:
    is_on_probation = "probation" in rollout and rollout["phase"] == "Complete"
    ending = f" {ON_PROBATION}" if is_on_probation else ""
    return f"{rollout['phase']} ({rollout['revision']}): {rollout['message']}{ending}"


def _has_served(reported: Json) -> bool:
    served = (each["revision"] for each in reported.get("servedReleases", ()))
    return reported.get("revision") in served


def _waits_for_a_node(reported: Json) -> bool:
    """A node autoscaler may be adding one. A pod that has waited too long for it is stuck."""
    states = {each["state"] for each in reported.get("pods", ())}
    is_unschedulable = find_condition(reported, "Ready")["reason"] == Reason.UNSCHEDULABLE
    return is_unschedulable and PodState.STUCK not in states


def _progress(pool: Json) -> str:
    """One line, with no count in it that changes all the time."""
    reported = pool["status"]
    rollout = reported.get("rollout")
    ready = find_condition(reported, "Ready")
    if ready["status"] == "False":
        return f"Waiting. {ready['reason']}: {ready['message']}"
    if rollout and rollout["phase"] != "Complete" and rollout["reason"] != Reason.STABLE:
        return _phase(rollout)
    if not _has_served(reported):
        return "Waiting for a pod of this release to start work."
    return _phase(rollout) if rollout else "A pod of this release has started work."


def _failure(pool: Json) -> str | None:
    """While a rollout is under way, a pool may be unready for a reason that will pass."""
    reported = pool["status"]
    rollout = reported.get("rollout", {})
    phase = rollout.get("phase", "Complete")
    ready = find_condition(reported, "Ready")
    if phase == "RolledBack":
        name = pool["metadata"]["name"]
        hint = f" See: kubectl durable rollout logs {name}" if rollout.get("hasLogs") else ""
        return f"RolledBack: {rollout['message']}{hint}"
    if phase == "Proving" and rollout["reason"] != Reason.PROVING:
        return f"the spec cannot be applied. {rollout['reason']}: {rollout['message']}"
    has_ended = phase == "Complete" or rollout["reason"] == Reason.STABLE
    is_stuck = phase == "Promoting" and ready["reason"] in _CANNOT_START
    if ready["status"] == "False" and (has_ended or is_stuck) and not _waits_for_a_node(reported):
        return f"the pool is not ready. {ready['reason']}: {ready['message']}"
    if pool["spec"].get("suspend") and (phase in _UNDER_WAY or not _has_served(reported)):
        return "the release cannot be tried while spec.suspend is true."
    if ready["status"] != "False" and "revision" not in reported:
        return (
            "the status does not say which release has served. Upgrade the operator and its CRDs."
        )
    return None


def _ask_for_a_pod(cluster: Kubectl, pool: Json) -> None:
    """The request expires if this command is killed."""
    startup_timeout = parse_duration(pool["spec"]["worker"]["startupTimeout"])
    seconds = NODE_WAIT_SECONDS + longest_start(startup_timeout)
    until = (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat(timespec="seconds")
    try:
        cluster.annotate(pool["metadata"]["name"], START_ANNOTATION, until)
    except Refusal as refusal:
        raise Refusal(
            f"no pod of this release has run yet, and one could not be asked for: {refusal}"
        ) from None


def _take_back_the_request(cluster: Kubectl, pool: str) -> None:
    with suppress(Refusal):
        cluster.annotate(pool, START_ANNOTATION, None)


def _add_request(verb: str, objection: Callable[[Json], str | None], description: str) -> None:
    """`objection` is given the rollout, and says why the request makes no sense now."""

    @app.command(verb, help=description)
    def request(
        pool: kubectl.PoolName,
        namespace: kubectl.Namespace = None,
        context: kubectl.Context = None,
        kubeconfig: kubectl.Kubeconfig = None,
    ) -> None:
        cluster = Kubectl(context=context, kubeconfig=kubeconfig, namespace=namespace)
        body = next(when_acted_on(cluster, pool))
        if (rollout := body["status"].get("rollout")) is None:
            raise Refusal(
                f"{pool} has no rollout to {verb}: its strategy is not Guarded. To go back, apply "
                "the old spec."
            )
        if why := objection(rollout):
            raise Refusal(f"the rollout is {rollout['phase']}, and {verb} {why}.")
        value = f"{verb} {body['metadata']['generation']} {datetime.now(UTC).isoformat()}"
        cluster.annotate(pool, REQUEST_ANNOTATION, value)
        answered = next(when_acted_on(cluster, pool))["status"].get("rollout", rollout)
        if verb in ("abort", "undo") and answered["phase"] != "RolledBack":
            raise Refusal(f"the pool has not gone back. {_phase(answered)}")
        print(_phase(answered))
        if verb == "undo":
            print("The spec still names the new release. Apply the old spec or a newer one.")


def _needs(*phases: str) -> Callable[[Json], str | None]:
    return lambda x: None if x["phase"] in phases else f"needs it to be {' or '.join(phases)}"


def _objection_to_promote(rollout: Json) -> str | None:
    return None if "probation" in rollout else _needs(*_UNDER_WAY, "RolledBack")(rollout)


def _objection_to_undo(rollout: Json) -> str | None:
    if rollout["phase"] == "RolledBack":
        return "has nothing left to do"
    if rollout["phase"] in _UNDER_WAY or "previousRevision" in rollout:
        return None
    return "knows of no release before this one. Apply the old spec"


_add_request(
    "promote", _objection_to_promote, "Keep the new release, with no verdict and no probation."
)
_add_request("abort", _needs(*_UNDER_WAY), "Stop a trial now, and keep the stable release.")
_add_request("retry", _needs("RolledBack"), "Start again with a release that was rolled back.")
_add_request("undo", _objection_to_undo, "Go back to the release before, now.")
