"""Passes each step's log lines to the supervisor, which keeps the last few of them."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress

from durable_pools.logs import current_step
from durable_pools.runner.execution import Execution, step_log
from durable_pools.runner.messages import Logged
from durable_pools.wire.failures import MAX_LINE_CHARACTERS, MAX_LOG_LINES


class _Reporter(logging.Handler):
    def __init__(self, report: Callable[[Logged], None]) -> None:
        super().__init__()
        self._report = report

    def handle(self, record: logging.LogRecord) -> bool:
        """It takes no lock of its own, unlike the method that it replaces."""
        execution = current_step.get()
        is_ours = record.name.startswith("durable_pools.") and record.name != step_log.name
        if isinstance(execution, Execution) and not is_ours:
            with suppress(Exception):  # such as a bad format, which the app's own handler reports
                for line in _lines(record):
                    self._report(Logged(execution.tickets, line))
        return True


def _lines(record: logging.LogRecord) -> list[str]:
    start = f"{time.strftime('%H:%M:%S', time.gmtime(record.created))} {record.levelname} "
    text = "\n".join(filter(None, [record.getMessage(), record.exc_text]))
    lines = text.rsplit("\n", MAX_LOG_LINES)[-MAX_LOG_LINES:]
    return [
        start + x[:MAX_LINE_CHARACTERS].encode(errors="backslashreplace").decode() for x in lines
    ]


def report_lines(report: Callable[[Logged], None]) -> None:
    """Call this once the app has set up its logging, which may remove the handlers that it finds.

    Being the last handler, it also sees a record as the others' filters have left it.
    """
    logging.root.addHandler(_Reporter(report))
