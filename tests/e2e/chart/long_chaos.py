"""`make chaos`. Its name keeps it out of the ordinary suite."""

import os

import pytest

from tests import chaos
from tests.chaos_postgres import postgres_team


@pytest.mark.timeout(1200)
def test_chaos(new_team, kube, admin, installed):
    seed = int(os.environ.get("SEED") or 1)
    with postgres_team(kube, installed) as third:
        teams = [new_team(), new_team()]
        counts = chaos.run(kube, admin, teams, seed, rounds=3, pause=8, on_postgres=third)
    print(f"\nSeed {seed}", *(f"{number:8,}  {what}" for what, number in counts.items()), sep="\n")
    assert not any(counts[each] for each in chaos.HARM)
