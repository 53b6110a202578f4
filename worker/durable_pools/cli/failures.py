"""`durable-pools failures` and `replay`, and `ask`, which is for `kubectl durable`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from durable_pools.cli.arguments import one_line_errors, parse
from durable_pools.cli.options import with_flags
from durable_pools.errors import StartupError
from durable_pools.settings import LOCATION, SETTINGS, Settings

if TYPE_CHECKING:
    from durable_pools.wire.runs import Answer, Question

_LOCATION = [SETTINGS[name] for name in (*LOCATION, "steps", "workflows")]
_OF_A_RUNNER = [SETTINGS[x] for x in ("event_loop", "max_payload_bytes", "max_payload_depth")]


@with_flags(*_LOCATION)
def failures(
    run: Annotated[
        str | None,
        typer.Option(metavar="RUN_ID", help="Print this run's latest record whole, for `replay`."),
    ] = None,
    record: Annotated[
        str | None, typer.Option(metavar="ID", help="Print this record whole.")
    ] = None,
    **flags: str | None,
) -> None:
    """Print the records of the failures of --steps as JSON, for a worker outside Kubernetes."""
    from durable_pools.wire.runs import Question, Topic

    with one_line_errors():
        is_for_one = run is not None or record is not None
        topic = Topic.RECORD if is_for_one else Topic.FAILURES
        answer = _ask(flags, Question(topic=topic, run_id=run, record_id=record))
        if answer.gaps:
            raise StartupError(answer.gaps[0])
        if not is_for_one:
            print(json.dumps({"items": [each.to_json() for each in answer.failures]}, indent=2))
        elif found := next((x for x in answer.failures if record in (None, x.id)), None):
            print(json.dumps(found.to_json(), indent=2))
        else:
            typer.echo("durable-pools: there is no such record", err=True)
            raise typer.Exit(1)


@with_flags(*_LOCATION)
def ask(question: str, **flags: str | None) -> None:
    """Answer `kubectl durable` in a client pod, as a worker does on its socket."""
    from durable_pools.wire.runs import Question

    with one_line_errors():
        try:
            asked = Question.from_wire(question)
        except ValueError as error:
            raise StartupError(f"the question is not understood: {error}") from None
        print(_ask(flags, asked).to_wire())


def _ask(flags: dict[str, str | None], question: "Question") -> "Answer":
    import asyncio

    from durable_pools.client.runs import ask_store
    from durable_pools.queues.backend import backend_of
    from durable_pools.queues.layouts import layout_of

    settings = Settings(**parse(_LOCATION, flags))
    if not (names := [*settings.steps, *settings.workflows]):
        raise StartupError("say whose records to read, as in --steps payments.charge-card")
    layout = layout_of(settings.address({}))
    return asyncio.run(ask_store(backend_of(settings.servers, layout), layout, names, question))


@with_flags(*_OF_A_RUNNER)
def replay(
    app: Annotated[str, typer.Argument(help="A Worker, or a list of them, as module:attribute.")],
    record: Annotated[
        Path, typer.Argument(help="From `kubectl durable failures POOL --run RUN_ID --json`.")
    ],
    pdb: Annotated[
        bool, typer.Option("--pdb", help="If it raises, open the debugger where it did.")
    ] = False,
    no_timeout: Annotated[
        bool, typer.Option("--no-timeout", help="Ignore the step's timeout, as for a breakpoint().")
    ] = False,
    **flags: str | None,
) -> None:
    """Run a step that failed again, here: with its input, checkpoint, lifespan and middleware.

    It needs no broker, and no engine hears of it. But the step's own side effects are real.
    """
    from durable_pools.cli.replay import run_again
    from durable_pools.testing.records import load_record, task_of

    with one_line_errors():
        try:
            loaded = load_record(record)
            task = task_of(loaded)
        except OSError as error:
            raise StartupError(f"{record} cannot be read: {error.strerror}") from None
        except ValueError as error:
            raise StartupError(str(error)) from None
        given: dict[str, Any] = parse(_OF_A_RUNNER, flags)
        given["steps" if loaded.step_id else "workflows"] = [loaded.step]
        settings = Settings(**given, log_format="text")
        print(f"Replaying {loaded.step} of run {loaded.run_id}.", file=sys.stderr)
        run_again(app, settings, loaded, task, with_debugger=pdb, with_timeout=not no_timeout)
