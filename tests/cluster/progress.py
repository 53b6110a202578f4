"""Shows each stage of a long command while it runs, and remembers how long it took."""

import subprocess
import sys
import time
from collections import deque
from contextlib import contextmanager, nullcontext
from threading import current_thread, main_thread

from rich.console import Console
from rich.text import Text

from tests.cluster.tools import ROOT

console = Console(stderr=True, highlight=False)
seconds = {}  # by the title of each stage that has ended


@contextmanager
def timed(title):
    began = time.monotonic()
    try:
        yield
    finally:
        spent = time.monotonic() - began
        seconds[title] = seconds.get(title, 0) + spent
    console.print(f"[green]✓[/] {title} [dim]{spent:.0f}s")


def stage(title, command):
    """Shows the command's latest line while it runs, and all of its last ones if it fails.

    Returns its last line.
    """
    lines = deque([""], maxlen=200)
    status = console.status(title)
    is_shown = console.is_terminal and current_thread() is main_thread()
    if not is_shown:
        console.print(f"{title} ...")
    options = {"cwd": ROOT, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with timed(title):
        with status if is_shown else nullcontext(), subprocess.Popen(command, **options) as process:
            for line in process.stdout:
                lines.append(line)
                status.update(Text.assemble(title, "  ", (line.strip()[:60], "dim")))
        if process.returncode:
            sys.exit(f"{''.join(lines)}\n{title}: failed")
    return lines[-1]
