"""Finds the mistakes in a pool's requests and limits that Kubernetes reports late or never."""

import re
from collections.abc import Iterator
from typing import Any

from durable_operator.api.pool import PoolSpec
from durable_operator.model.parsing import InvalidField

_NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)"
_QUANTITY = re.compile(rf"({_NUMBER}(?:[eE][+-]?[0-9]{{1,2}})?)([KMGTPE]i|[numkMGTPE])?")
_MISSPELT_SIZE = re.compile(rf"({_NUMBER})\s*([kmgt])i?b?", re.IGNORECASE)
_FACTORS = {
    **{suffix: 1000.0**power for power, suffix in enumerate("num kMGTPE", -3)},
    **{f"{suffix}i": 1024.0**power for power, suffix in enumerate("KMGTPE", 1)},
}
# In bytes. A container runtime refuses less memory, and a pod's own logs take more storage.
_SMALLEST = {"memory": 6 * 2**20, "ephemeral-storage": 2**20}


def check_quantities(spec: PoolSpec) -> str | None:
    """Raises InvalidField for a value that no pod could run with.

    Returns advice about one that is probably not what was meant, but does let pods run.
    """
    advice = None
    for path, part, resource, value in _quantities(spec):
        text = str(value).strip()
        found = _QUANTITY.fullmatch(text) if isinstance(value, str | int | float) else None
        if found is None:
            raise InvalidField(f"{path} is not a quantity. {_mend(resource, text)}")
        amount = float(found[1]) * _FACTORS[found[2] or " "]
        if resource in _SMALLEST and 0 < amount < _SMALLEST[resource]:
            mistake = f"{path} is {text}, which means {amount:g} bytes. {_mend(resource, text)}"
            if part == "limits":
                raise InvalidField(mistake)
            advice = advice or mistake
        elif resource == "cpu" and _FACTORS[found[2] or " "] > 1:
            mistake = f"{path} is {text}, which means {amount:g} cores. {_mend(resource, text)}"
            advice = advice or mistake
    return advice


def _mend(resource: str, text: str) -> str:
    if resource in ("requests", "limits"):
        return "Move it out one level: requests and limits stand side by side."
    if resource == "cpu":
        return "Write it in cores, such as 2 or 0.5, or in thousandths of one, such as 500m."
    if resource not in _SMALLEST:
        return "Write it as a number, such as 1."
    if found := _MISSPELT_SIZE.fullmatch(text):
        return f"Did you mean {found[1]}{found[2].upper()}i?"
    if re.fullmatch(_NUMBER, text):
        return f"Did you mean {text}{'Gi' if float(text) < 64 else 'Mi'}?"
    return "Write it with a unit, such as 512Mi or 1.5Gi."


def _quantities(spec: PoolSpec) -> Iterator[tuple[str, str, str, Any]]:
    """The path of each, whether it is of requests or of limits, its resource, and its value."""
    places = {"spec.worker.resources": spec.worker.resources.to_manifest()}
    pod = _object(spec.pod_template, "spec")
    places["spec.podTemplate.spec.resources"] = _object(pod, "resources")
    for kind in ("containers", "initContainers"):
        for number, container in enumerate(pod[kind] if isinstance(pod.get(kind), list) else ()):
            path = f"spec.podTemplate.spec.{kind}[{number}].resources"
            places[path] = _object(container, "resources")
    for path, resources in places.items():
        for part in ("requests", "limits"):
            for resource, value in _object(resources, part).items():
                if value is not None:  # in a podTemplate, null removes a value
                    yield f"{path}.{part}.{resource}", part, resource, value


def _object(parent: Any, name: str) -> dict[str, Any]:
    """A part of the wrong type is reported when the template is merged or applied."""
    child = parent.get(name) if isinstance(parent, dict) else None
    return child if isinstance(child, dict) else {}
