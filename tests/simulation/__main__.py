"""Runs seeds one after another, and prints each that breaks a promise, with a short history."""

import argparse
import gc
import secrets
import sys
import time
from collections import defaultdict

from tests.simulation.fleet import simulate


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seed", type=int, help="the first seed; a new one by default")
    parser.add_argument("--count", type=int, default=1, help="how many seeds to run")
    parser.add_argument("--lines", type=int, default=40, help="how much of a history to print")
    parser.add_argument("--all", action="store_true", help="go on after a failure, and sum up")
    options = parser.parse_args()
    first = secrets.randbelow(10**9) if options.seed is None else options.seed
    print(f"Seeds {first} to {first + options.count - 1}", flush=True)
    gc.freeze()
    failed, began, seconds = defaultdict(list), time.process_time(), 0
    for seed in range(first, first + options.count):
        outcome = simulate(seed)
        seconds += outcome.seconds
        if outcome.broken and not options.all:
            sys.exit(
                f"{outcome.report(options.lines)}\n\nRepeat it: make simulate SEED={seed} COUNT=1"
            )
        if (seed - first + 1) % 250 == 0:
            print(f"{seed - first + 1} have been run", flush=True)
        if outcome.broken:
            failed[outcome.broken].append(seed)
            print(seed, f"{outcome.broken}:", outcome.message.partition("\n")[0][:150], flush=True)
    for broken, seeds in failed.items():
        print(f"{broken}: {len(seeds)} seeds, such as {seeds[0]}")
    passed = options.count - sum(map(len, failed.values()))
    cpu = time.process_time() - began
    print(
        f"{passed} of {options.count} passed: {seconds / 3600:.1f} hours, in {cpu:.0f} CPU-seconds"
    )
    sys.exit(bool(failed))


main()
