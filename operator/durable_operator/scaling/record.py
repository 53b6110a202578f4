"""What a pool has learned, as text of at most 2 KiB for its status."""

import base64
import zlib

import numpy as np

from durable_operator.scaling.rules import RULES
from durable_operator.scaling.scores import Scores
from durable_operator.scaling.tuner import Tuner
from durable_operator.scaling.usage import BUCKETS, Usage, Use, bucket_number

_FORM = np.dtype(
    [
        ("rules", "<u4"),  # a checksum of RULES: scores of other rules are of no use
        ("at", "<f8"),
        ("basis", "<f8", 3),
        ("followed", "<i2"),
        ("totals", "<f4", 5),
        # Each rule's scores are stored as parts of the largest.
        ("largest", "<f4", 2),
        ("scores", "<f2", (2, len(RULES))),
        ("usage", "<f4", (sum(BUCKETS.values()), len(Use._fields))),
    ]
)
_RULES = zlib.crc32(np.array(RULES, "<f8").tobytes())


def encode(tuner: Tuner, usage: Usage, now: float) -> str:
    scores = np.array(tuner.scores[:2])
    largest = np.maximum(scores.max(axis=1), 1)
    followed = -1 if tuner.followed is None else tuner.followed
    uses = [usage.buckets.get(key, Use()) for key in _bucket_keys(now)]
    parts = scores / largest[:, None]
    fields = (
        _RULES,
        now,
        tuner.basis or (0, 0, 0),
        followed,
        tuner.scores[2:7],
        largest,
        parts,
        uses,
    )
    return base64.b64encode(zlib.compress(np.array(fields, _FORM).tobytes())).decode()


def decode(text: str) -> tuple[Tuner, Usage]:
    """A record that cannot be read is as good as none: the pool starts safe."""
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), _FORM.itemsize + 1)
        (record,) = np.frombuffer(data, _FORM)
    except (ValueError, zlib.error):
        return Tuner(), Usage()
    amounts = (record[name] for name in ("at", "totals", "largest", "scores", "usage"))
    is_sound = all(np.all(np.isfinite(each) & (each >= 0)) for each in amounts)
    if not (is_sound and record["rules"] == _RULES and record["followed"] < len(RULES)):
        return Tuner(), Usage()
    pod_seconds, late = record["scores"] * record["largest"][:, None].astype(float)
    followed = None if record["followed"] < 0 else int(record["followed"])
    scores = Scores(pod_seconds, late, *record["totals"].tolist())
    uses = zip(_bucket_keys(float(record["at"])), record["usage"].tolist(), strict=True)
    usage = Usage({key: Use(*use) for key, use in uses if any(use)})
    return Tuner(tuple(record["basis"].tolist()), scores, followed), usage


def _bucket_keys(now: float) -> list[tuple[int, int]]:
    return [
        (period, bucket_number(period, now) - age)
        for period, count in BUCKETS.items()
        for age in range(count)
    ]
