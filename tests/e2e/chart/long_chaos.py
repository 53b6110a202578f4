"""`make chaos`. Its name keeps it out of the ordinary suite."""

import os

import pytest

from tests import chaos


@pytest.mark.timeout(900)
def test_chaos(new_team, kube, admin):
    seed = int(os.environ.get("SEED") or 1)
    counts = chaos.run(kube, admin, [new_team(), new_team()], seed, rounds=3, pause=8)
    print(f"\nSeed {seed}", *(f"{number:8,}  {what}" for what, number in counts.items()), sep="\n")
    assert [counts[each] for each in chaos.HARM] == [0, 0, 0]
