import os
import sys
from pathlib import Path

import pytest

from tests.support import tutorial


@pytest.mark.timeout(300)
def test_from_an_empty_folder_to_a_step_that_runs(server, tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    printed = tutorial.run(
        tutorial.commands()[:3], tmp_path, DURABLE_REDIS_URL=server.url, PATH=path
    )
    assert [
        each for each in ("1 passed", "greeting Ada", "Hello, Ada") if each not in printed
    ] == []
