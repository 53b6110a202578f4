"""Runs the commands of docs/tutorial.md, as they are written."""

import os
import re
import subprocess

from tests.cluster.tools import ROOT


def commands():
    """The blocks that install, write a step, run it here, and serve it from a pool."""
    return re.findall("```sh\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text(), re.DOTALL)


def run(blocks, folder, **variables):
    """Returns all that they print."""
    done = subprocess.run(
        ["bash", "-ec", "".join(blocks)],
        cwd=folder,
        env=os.environ | {"POOLS": str(ROOT)} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout
