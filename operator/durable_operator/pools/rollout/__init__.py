"""Guarded rollouts: a new release runs as a candidate beside the stable one until it is judged."""
