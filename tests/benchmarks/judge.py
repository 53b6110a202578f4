"""How often the judge of a guarded rollout is wrong, and what bad releases cost, simulated."""

from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.support.releases import BAD_RELEASES, Traffic, any_traffic, simulate

GOOD, EACH_BAD = 3000, 50


def good(seed):
    return simulate(seed, any_traffic(seed)).verdict.reason.value


def run(_server):
    with ProcessPoolExecutor() as pool:
        print(f"{GOOD} good releases:", dict(Counter(pool.map(good, range(GOOD), chunksize=50))))
    print("| The release | Steps a second | Rejected | Longest, s | Most failures |")
    for name, fault in BAD_RELEASES.items():
        for rate in (1, 20, 1000):
            results = [simulate(n, Traffic(rate=rate, retry=False), fault) for n in range(EACH_BAD)]
            print(
                f"| {name} | {rate} | {sum(each.verdict.is_bad for each in results)} of {EACH_BAD} "
                f"| {max(each.seconds for each in results)} "
                f"| {max(each.failures for each in results)} |"
            )
