"""What a pool's autoscaler has learned, as text of at most 2 KiB for the pool's status.

This is a stored format: tests/golden/autoscaler-record.txt must always open.
"""

import base64
import zlib
from dataclasses import astuple

import numpy as np

from durable_operator.scaling.rules import RULES
from durable_operator.scaling.scores import Scores
from durable_operator.scaling.tuner import Tuner
from durable_operator.scaling.usage import BUCKETS, NO_USAGE, Usage, UsageTotals, bucket_number

# The stored fields of Scores and of UsageTotals, in their stored order.
_TOTALS = ("steps", "seconds", "started", "started_late", "worst_burst")
_USAGE = ("steps", "late", "pod_seconds", "work_seconds")
_FORMAT = np.dtype(
    [
        ("rules", "<u4"),  # a checksum of RULES, since scores of other rules are of no use
        ("at", "<f8"),
        ("basis", "<f8", 3),
        ("followed", "<i2"),
        ("totals", "<f4", len(_TOTALS)),
        # Each rule's pod-seconds and late steps are stored as 16-bit fractions of the largest.
        ("largest", "<f4", 2),
        ("scores", "<f2", (2, len(RULES))),
        ("usage", "<f4", (sum(BUCKETS.values()), len(_USAGE))),
    ]
)
_RULES_CHECKSUM = zlib.crc32(np.array([astuple(rule) for rule in RULES], "<f8").tobytes())


def encode(tuner: Tuner, usage: Usage, now: float) -> str:
    scores = np.array([tuner.scores.pod_seconds, tuner.scores.late])
    largest = np.maximum(scores.max(axis=1), 1)
    buckets = [usage.buckets.get(key, NO_USAGE) for key in _bucket_keys(now)]
    record = np.zeros((), _FORMAT)
    record["rules"] = _RULES_CHECKSUM
    record["at"] = now
    record["basis"] = tuner.basis or (0, 0, 0)
    record["followed"] = -1 if tuner.followed is None else tuner.followed
    record["totals"] = [getattr(tuner.scores, name) for name in _TOTALS]
    record["largest"] = largest
    record["scores"] = scores / largest[:, None]
    record["usage"] = [[getattr(bucket, name) for name in _USAGE] for bucket in buckets]
    return base64.b64encode(zlib.compress(record.tobytes())).decode()


def decode(text: str) -> tuple[Tuner, Usage]:
    """A record that cannot be read is ignored, and the pool starts again from the safe rule."""
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), _FORMAT.itemsize + 1)
        (record,) = np.frombuffer(data, _FORMAT)
    except (ValueError, zlib.error):
        return Tuner(), Usage()
    amounts = (record[name] for name in ("at", "totals", "largest", "scores", "usage"))
    is_valid = all(np.all(np.isfinite(each) & (each >= 0)) for each in amounts)
    if not (is_valid and record["rules"] == _RULES_CHECKSUM and record["followed"] < len(RULES)):
        return Tuner(), Usage()

    pod_seconds, late = record["scores"] * record["largest"][:, None].astype(float)
    totals = dict(zip(_TOTALS, record["totals"].tolist(), strict=True))
    tuner = Tuner(
        basis=tuple(record["basis"].tolist()),
        scores=Scores(pod_seconds=pod_seconds, late=late, **totals),
        followed=None if record["followed"] < 0 else int(record["followed"]),
    )
    rows = zip(_bucket_keys(float(record["at"])), record["usage"].tolist(), strict=True)
    buckets = {
        key: UsageTotals(**dict(zip(_USAGE, row, strict=True))) for key, row in rows if any(row)
    }
    return tuner, Usage(buckets=buckets)


def _bucket_keys(now: float) -> list[tuple[int, int]]:
    return [
        (period, bucket_number(period, now) - age)
        for period, count in BUCKETS.items()
        for age in range(count)
    ]
