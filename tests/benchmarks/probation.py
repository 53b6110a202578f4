"""How often a whole simulated fleet rolls a release back, with the default rollout settings."""

import os
from collections import Counter

from tests.simulation.releases import release

COUNT = int(os.environ.get("COUNT", 400))
CASES = {
    "Good": (COUNT, {}),
    "Good, with an outage of 5 s": (COUNT // 4, {"outage_seconds": 5}),
    "Good, with an outage of 60 s": (COUNT // 4, {"outage_seconds": 60}),
    "Always throws": (COUNT // 8, {"throws": True}),
}


def run(_server):
    print("| The release | Seeds | Rolled back | Reasons | Broken promises |")
    for name, (count, options) in CASES.items():
        outcomes = [release(seed, **options) for seed in range(count)]
        back = [n for n, each in enumerate(outcomes) if each.rollout["phase"] == "RolledBack"]
        reasons = dict(Counter(each.rollout["reason"] for each in outcomes))
        broken = {n: each.broken for n, each in enumerate(outcomes) if each.broken}
        print(f"| {name} | {count} | {len(back)} | {reasons} | {broken} |", flush=True)
