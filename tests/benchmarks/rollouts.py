"""Guarded rollouts on real pods, one at a time: how long each takes, and what it harms."""

from tests import rollouts
from tests.e2e.team import Team, install
from tests.support.kube import connected

CLUSTER = "with"


def run(_server):
    rows = []
    with connected() as kube:
        witness = install(kube)
        for fault in ("none", *rollouts.BAD_RELEASES):
            team = Team(kube, witness, f"release-{fault}")
            try:
                each = rollouts.run(team, fault)
            finally:
                team.close()
            rows.append(
                f"| {fault} | {each.status['phase']}, {each.status['reason']} "
                f"| {each.seconds:.0f} s | {each.runs} | {each.results} | {len(each.harmed)} "
                f"| {each.observed_wait} |"
            )
    print("| Fault | Outcome | After | Runs | Results | Harmed | p95 wait |", *rows, sep="\n")
