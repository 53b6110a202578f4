"""`kubectl durable run`."""

import json
import sys
import time
from collections.abc import Iterator
from typing import Annotated

import msgspec
import typer

from durable_operator.plugin import kubectl
from durable_operator.plugin.errors import Refusal
from durable_operator.plugin.kubectl import Form, Json, Kubectl
from durable_operator.plugin.run_search import RunReport, RunSearch
from durable_operator.plugin.run_text import describe_run, printable
from durable_pools.wire.failures import FailureRecord

_REFRESH_SECONDS = 2
_MAX_RUN_ID_CHARACTERS = 500  # as JSON in ASCII, since a search reads only the start of each job

AsJson = Annotated[bool, typer.Option("--json", help="The same as --output json.")]


def run(
    run_id: Annotated[str, typer.Argument(metavar="RUN_ID")],
    pools: Annotated[
        list[str] | None,
        typer.Option("--pool", help="Search only this pool, even if it is asleep. Repeatable."),
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Print each change.")] = False,
    as_json: AsJson = False,
    everywhere: Annotated[bool, typer.Option("--all-namespaces", "-A")] = False,
    namespace: kubectl.Namespace = None,
    output: kubectl.Output = Form.text,
    context: kubectl.Context = None,
    kubeconfig: kubectl.Kubeconfig = None,
) -> None:
    """Say where each of a run's steps is: waiting, running, put off or failed."""
    cluster = Kubectl(context=context, kubeconfig=kubeconfig, namespace=namespace)
    search = RunSearch(cluster, checked_run_id(run_id), pools or (), everywhere=everywhere)
    for number, report in enumerate(_changes(search) if watch else [search.report()]):
        if as_json or output is Form.json:
            print(json.dumps(_as_json(report), indent=2), flush=True)
        else:
            print("\n" * bool(number) + printable(describe_run(report, time.time())), flush=True)
    raise typer.Exit(0 if report.steps or report.failures else 1)


def checked_run_id(run_id: str) -> str:
    length = len(json.dumps(run_id)) - 2
    if not 0 < length <= _MAX_RUN_ID_CHARACTERS:
        raise Refusal(
            f"a run's id has 1 to {_MAX_RUN_ID_CHARACTERS} characters, not {length}. One that JSON "
            "escapes counts as its escape, so é counts as six."
        )
    return run_id


def summary_as_json(record: FailureRecord) -> Json:
    whole_only = ("task", "checkpoint", "traceback", "log")
    return {name: value for name, value in record.to_json().items() if name not in whole_only}


def _changes(search: RunSearch) -> Iterator[RunReport]:
    """Once it has begun, a cluster that is out of reach for a moment does not end the watch."""
    shown = None
    while True:
        try:
            report = search.report()
        except Refusal as refusal:
            if shown is None:
                raise
            print(f"warning: {refusal}", file=sys.stderr, flush=True)
        else:
            state = _as_json(report)
            for step in state["steps"]:
                step.pop("startedAt", None)  # which varies by a millisecond with the store's clock
            if state != shown:
                shown = state
                yield report
        time.sleep(_REFRESH_SECONDS)


def _as_json(report: RunReport) -> Json:
    return {
        "runId": report.run_id,
        "steps": [_of_pool(pool) | msgspec.to_builtins(step) for pool, step in report.steps],
        "failures": [_of_pool(pool) | summary_as_json(each) for pool, each in report.failures],
        "gaps": report.gaps,
        "searchedPools": report.searched,
        "skippedPools": report.skipped,
    }


def _of_pool(pool: Json | None) -> Json:
    metadata = pool["metadata"] if pool else {}
    return {"namespace": metadata.get("namespace"), "pool": metadata.get("name")}
