"""Payloads recorded from the real engines and their workers."""

import json

from tests.cluster.tools import ROOT


def capture(name):
    return json.loads((ROOT / "tests" / "captures" / f"{name}.json").read_text())
