"""`kubectl durable send`."""

import json
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from typing import Annotated

import typer

from durable_operator.model.problems import find_condition
from durable_operator.plugin import kubectl
from durable_operator.plugin.errors import Refusal
from durable_operator.plugin.kubectl import POOLS, Json, Kubectl
from durable_operator.plugin.leader import LeaderCheck
from durable_pools.step_input import read_input
from durable_pools.wire.durations import parse_duration

_CHECK_SECONDS = 3  # between looks at the pool, while a result is awaited
_MAX_LISTED_STEPS = 10


def send(
    pool: kubectl.PoolName,
    step: Annotated[str, typer.Argument(metavar="STEP")],
    value: Annotated[
        str | None,
        typer.Option(
            "--input",
            metavar="JSON|@FILE",
            help="Its input. @FILE reads a file, and @- standard input.",
        ),
    ] = None,
    count: Annotated[int, typer.Option(min=1, max=1_000_000, help="How many to send.")] = 1,
    timeout: Annotated[
        str, typer.Option(help="How long to wait for a pod, and for each next result.")
    ] = "5m",
    namespace: kubectl.Namespace = None,
    context: kubectl.Context = None,
    kubeconfig: kubectl.Kubeconfig = None,
) -> None:
    """Run a step on a pool, waking it if need be, and print the result. No engine sees that."""
    from durable_operator.plugin.pool_client import current_pool, run_as_pool  # slow to import

    try:
        patience = parse_duration(timeout)
    except ValueError as error:
        raise Refusal(f"--timeout: {error}") from None
    try:
        given = [] if value is None else [f"--input={json.dumps(read_input(value))}"]
    except ValueError as error:
        raise Refusal(str(error)) from None

    cluster = Kubectl(context=context, kubeconfig=kubeconfig, namespace=namespace)
    body = current_pool(cluster, pool)
    _check_serves(body, step)
    check = LeaderCheck(cluster)
    if stale := check.staleness(body):  # a sleeping pool would then not wake
        check.warn(stale.message)
    arguments = ["send", *given, f"--count={count}", f"--timeout={timeout}", "--", step]
    with _warning_of_trouble(cluster, body):
        result = run_as_pool(cluster, body, arguments, patience)
    sys.stdout.write(result.stdout)
    sys.stderr.write(result.stderr)
    raise typer.Exit(result.exit_code)


def _check_serves(pool: Json, step: str) -> None:
    name = pool["metadata"]["name"]
    spec = pool["spec"]
    status = pool["status"]
    if spec.get("suspend"):
        raise Refusal(f"pool {name} runs no step while its spec.suspend is true.")
    if step in spec.get("workflows", ()):
        raise Refusal(f"{step} is a workflow, which only an engine can run. Send one of its steps.")
    steps = spec.get("steps", [])
    subject = f"pool {name}"
    if status.get("rollout", {}).get("phase") == "RolledBack" and "queues" in status:
        steps = sorted({each["name"] for each in status["queues"]} - {*spec.get("workflows", ())})
        subject = f"the release that pool {name} has rolled back to"
    if step not in steps:
        nearest = get_close_matches(step, steps, _MAX_LISTED_STEPS, cutoff=0)
        more = f", and {len(steps) - len(nearest)} more" if len(steps) > len(nearest) else ""
        raise Refusal(f"{subject} has no step {step}. It has {', '.join(nearest) or 'none'}{more}.")


@contextmanager
def _warning_of_trouble(cluster: Kubectl, pool: Json) -> Iterator[None]:
    """Says why a result may not come, or may be another release's, as soon as the pool knows."""
    is_over = threading.Event()
    said: set[str] = set()

    def warn(latest: Json) -> None:
        for reason, message in _warnings(latest):
            if reason not in said and not is_over.is_set():
                said.add(reason)
                print(f"warning: {message}", file=sys.stderr, flush=True)

    def watch() -> None:
        while not is_over.wait(_CHECK_SECONDS):
            with suppress(Refusal):  # the command itself reports a cluster that is out of reach
                warn(cluster.get(POOLS, pool["metadata"]["name"]))

    warn(pool)
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        is_over.set()
        watcher.join()


def _warnings(pool: Json) -> Iterator[tuple[str, str]]:
    """Each with a key by which it is said only once."""
    ready = find_condition(pool["status"], "Ready")
    if ready.get("status") == "False":
        yield ready["reason"], f"the pool is not ready. {ready['reason']}: {ready['message']}"
    phase = pool["status"].get("rollout", {}).get("phase")
    is_first_release = pool["metadata"]["generation"] == 1
    if phase in ("Proving", "Judging", "Promoting") and not is_first_release:
        follow = f"kubectl durable rollout status {pool['metadata']['name']}"
        yield "rollout", f"a rollout is under way, so the old release may answer. See: {follow}"
