"""The `durable-pools` command."""

import gc
import signal
import sys


def main() -> None:
    is_run = sys.argv[1:2] == ["run"]
    if is_run:
        # Until the supervisor sets its own handler there is nothing to drain, so just exit. Without
        # a handler, a container's first process would ignore the signal.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    # The image starts this command with SIGTERM blocked, so that an early one is not lost.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    if is_run:
        gc.disable()  # imports make many objects that last, and no garbage. `serve` turns it on.
        from durable_pools.cli import run

        if arguments := run.plain_arguments(sys.argv[2:]):
            run.serve(**arguments)
            return

    from durable_pools.cli.verbs import app

    app()
