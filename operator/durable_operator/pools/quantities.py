"""Finds the mistakes in CPU and memory quantities that Kubernetes reports late or never."""

import re
from collections.abc import Iterator
from typing import Any

from kubernetes.utils import parse_quantity

from durable_operator.api.pool import PoolSpec
from durable_operator.model.parsing import InvalidField

# A container runtime refuses less memory than this, and a pod's own logs take more storage.
_MIN_BYTES = {"memory": 6 * 2**20, "ephemeral-storage": 2**20}
_MISSPELT_SIZE = re.compile(r"(?P<number>\d+(\.\d+)?)\s*((?P<unit>[kmgt])i?b?)?", re.IGNORECASE)


def check_quantities(spec: PoolSpec) -> str | None:
    """Raises InvalidField for a value that no pod could run with.

    Returns advice about one that is probably not what was meant, but does let pods run.
    """
    advice = None
    for path, part, resource, value in _quantities(spec):
        text = str(value).strip()
        try:
            amount = float(parse_quantity(text))
        except ValueError:
            raise InvalidField(f"{path} is not a quantity. {_suggestion(resource, text)}") from None
        if 0 < amount < _MIN_BYTES.get(resource, 0):
            mistake = (
                f"{path} is {text}, which means {amount:g} bytes. {_suggestion(resource, text)}"
            )
            if part == "limits":
                raise InvalidField(mistake)
            advice = advice or mistake
        elif resource == "cpu" and text.endswith(tuple("kMGTPEi")):  # such as 500M for 500m
            mistake = (
                f"{path} is {text}, which means {amount:g} cores. {_suggestion(resource, text)}"
            )
            advice = advice or mistake
    return advice


def amount_of(quantity: str) -> float | None:
    """In bytes or in cores. None for text that is not a quantity."""
    try:
        return float(parse_quantity(quantity))
    except (ValueError, ArithmeticError):
        return None


def _suggestion(resource: str, text: str) -> str:
    if resource in ("requests", "limits"):
        return "Move it out one level: requests and limits stand side by side."
    if resource == "cpu":
        return "Write it in cores, such as 2 or 0.5, or in thousandths of one, such as 500m."
    if resource not in _MIN_BYTES:
        return "Write it as a number, such as 1."
    if found := _MISSPELT_SIZE.fullmatch(text):
        unit = found["unit"] or ("G" if float(found["number"]) < 64 else "M")
        return f"Did you mean {found['number']}{unit.upper()}i?"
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
