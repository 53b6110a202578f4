"""`kubectl durable failures`."""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

from durable_operator.plugin import kubectl
from durable_operator.plugin.errors import Refusal
from durable_operator.plugin.kubectl import Form, Json, Kubectl
from durable_operator.plugin.pool_questions import ask_pool, pools_with_pods
from durable_operator.plugin.run import AsJson, checked_run_id, summary_as_json
from durable_operator.plugin.run_text import (
    describe_record,
    moment,
    printable,
    record_command,
    shortened,
)
from durable_pools.wire.failures import FailureRecord
from durable_pools.wire.runs import Question, Topic

_SHOWN_OF_A_KIND = 3
_SHOWN_OTHERS = 10  # of a run's records
_MESSAGE_CHARACTERS = 100


def failures(
    pool: kubectl.PoolName,
    run: Annotated[
        str | None, typer.Option(metavar="RUN_ID", help="Show this run's latest record whole.")
    ] = None,
    record: Annotated[
        str | None, typer.Option(metavar="ID", help="Show this record whole.")
    ] = None,
    as_json: AsJson = False,
    namespace: kubectl.Namespace = None,
    output: kubectl.Output = Form.text,
    context: kubectl.Context = None,
    kubeconfig: kubectl.Kubeconfig = None,
) -> None:
    """List a pool's recent failures by step and type of error, or show one.

    With --run or --record, --json prints the file that `durable-pools replay` runs.
    """
    as_json = as_json or output is Form.json
    is_for_one = run is not None or record is not None
    question = Question(
        topic=Topic.RECORD if is_for_one else Topic.FAILURES,
        run_id=None if run is None else checked_run_id(run),
        record_id=record,
    )
    cluster = Kubectl(context=context, kubeconfig=kubeconfig, namespace=namespace)
    (asked,) = pools_with_pods(cluster, [pool])
    try:
        answer = ask_pool(asked, question)
    except Refusal as refusal:
        raise Refusal(f"pool {pool} cannot be asked: {refusal}") from None
    if answer.gaps:
        raise Refusal(printable(answer.gaps))

    if is_for_one:
        _show_one(asked.body, question, answer.failures, as_json)
    elif as_json:
        print(json.dumps({"items": list(map(summary_as_json, answer.failures))}, indent=2))
    elif answer.failures:
        print(printable(_by_kind(asked.body, answer.failures, time.time())))
    else:
        print(f"Pool {pool} has no records of failures.{_if_switched_off(asked.body)}")


def _show_one(
    pool: Json, question: Question, found: Sequence[FailureRecord], as_json: bool
) -> None:
    chosen = next((each for each in found if question.record_id in (None, each.id)), None)
    if chosen is None:
        what = question.record_id or f"of run {question.run_id}"
        why = _if_switched_off(pool) or " Older records make way for new ones."
        raise Refusal(f"pool {pool['metadata']['name']} has no record {what}.{why}")
    if as_json:
        print(json.dumps(chosen.to_json(), indent=2))
    else:
        print(printable(describe_record(chosen, time.time())))
        if chosen.task is not None:
            save = f"{record_command(pool, chosen)} --json > record.json"
            print(
                f"\nTo run it again here:\n  {save}\n  durable-pools replay APP record.json --pdb"
            )
    if question.record_id is None and (others := found[1 : 1 + _SHOWN_OTHERS]):
        listed = ", ".join(f"{each.id} ({each.step}, {each.error_type})" for each in others)
        note = (
            f"This is the latest of the run's {len(found)} records. --record chooses from {listed}."
        )
        print(printable([note]), file=sys.stderr)


def _by_kind(pool: Json, records: Sequence[FailureRecord], now: float) -> Iterator[str]:
    kinds: dict[tuple[str, str], list[FailureRecord]] = {}
    for each in records:
        kinds.setdefault((each.step, each.error_type), []).append(each)
    for (step, error_type), alike in sorted(kinds.items(), key=lambda pair: -len(pair[1])):
        images = ", ".join(dict.fromkeys(each.image for each in alike if each.image))
        count = f"{len(alike):,} record{'s' * (len(alike) > 1)}"
        yield f"{step}  {error_type}  {count}" + (f", from {shortened(images)}" if images else "")
        for each in alike[:_SHOWN_OF_A_KIND]:
            untold = "" if each.published else " (not published)"
            yield f"  {each.id}  {moment(each.failed_at, now)}  run {each.run_id}{untold}"
            yield f"            {shortened(each.message, _MESSAGE_CHARACTERS)}"
        yield ""
    yield f"For one of them whole: {record_command(pool, records[0])}"


def _if_switched_off(pool: Json) -> str:
    is_off = pool["spec"].get("worker", {}).get("maxFailureRecords") == 0
    return " Its spec.worker.maxFailureRecords is 0." if is_off else ""
