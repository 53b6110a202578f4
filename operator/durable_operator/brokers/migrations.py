"""Reads a broker's status as an earlier version stored it.

This is the only place where the operator takes state from the text of a message. It is used until
the first status has been written after an upgrade.
"""

import re
from collections.abc import Iterable

from durable_operator.model.objects import Json

_REFUSAL_IN_0_1_0 = re.compile(r"refuses the engine namespace (\S+):")


def granted_by_0_1_0(status: Json, grantable: Iterable[str]) -> set[str]:
    """0.1.0 had no `grantedNamespaces`. It granted all that it could, and warned of the others."""
    warnings = " ".join(each["message"] for each in status.get("warnings", ()))
    return set(grantable).difference(_REFUSAL_IN_0_1_0.findall(warnings))


def granted_before_0_2_0(status: Json, grantable: Iterable[str]) -> set[str]:
    """Empty unless an earlier version wrote the status. Those had no `namespaces`."""
    if "namespaces" in status or "reachable" not in status:
        return set()
    if "grantedNamespaces" in status:
        return set(status["grantedNamespaces"])
    return granted_by_0_1_0(status, grantable)
