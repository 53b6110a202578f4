"""Runs the commands of docs/tutorial.md, as they are written."""

import os
import re
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

from tests.cluster.tools import ROOT
from tests.support import node

Commands = namedtuple(
    "Commands", "cluster first_result test run_here release npm workflow run_workflow own_cluster"
)


def blocks(language):
    page = (ROOT / "docs" / "tutorial.md").read_text()
    return re.findall(f"```{language}\n(.*?)```", page, re.DOTALL)


def commands():
    return Commands(*blocks("sh"))


def with_the_engine(folder):
    """In the place of `npm install`, which a cluster's network may not allow. Returns a PATH."""
    programs = Path(sys.executable).parent, Path(node.node()).parent
    (folder / "node_modules").symlink_to(node.FOLDER / "node_modules")
    return os.pathsep.join([*map(str, programs), os.environ["PATH"]])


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
