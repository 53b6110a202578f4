"""Lays a pool's podTemplate over the generated one, much as `kubectl patch` would."""

from typing import Any

from durable_operator.model.parsing import InvalidField

# Lists whose items are matched by a field, and then merged. Any other list is replaced whole.
_MERGED_BY = {"containers": "name", "initContainers": "name", "ports": "containerPort"}
# Lists whose items are matched by a field, and then replaced. A variable has a value or a
# valueFrom, and a volume has one source, so a merge of two of them would not be valid.
_REPLACED_BY = {"env": "name", "volumes": "name", "volumeMounts": "mountPath"}


def merge(base: Any, patch: Any, path: str = "spec.podTemplate") -> Any:
    """Raises InvalidField. If the user's list has one name twice, `base` is the user's too."""
    if isinstance(base, dict | list) and type(patch) is not type(base):
        raise InvalidField(f"{path} must be {'an object' if isinstance(base, dict) else 'a list'}.")
    if isinstance(base, dict):
        merged = base | {
            name: merge(base.get(name), value, f"{path}.{name}")
            for name, value in patch.items()
            if value is not None
        }
        return {name: value for name, value in merged.items() if patch.get(name, True) is not None}
    name = path.rpartition(".")[2]
    field = (_MERGED_BY | _REPLACED_BY).get(name)
    if not isinstance(base, list) or field is None:
        return patch
    twice = f"{path} is given twice, and an item of the first"
    items = {_identity(item, field, twice): item for item in base}
    for number, item in enumerate(patch):
        identity = _identity(item, field, f"{path}[{number}]")
        before = items.get(identity) if name in _MERGED_BY else None
        items[identity] = merge(before, item, f"{path}[{number}]")
    return list(items.values())


def _identity(item: Any, field: str, subject: str) -> str | int:
    identity = item.get(field) if isinstance(item, dict) else None
    if not isinstance(identity, str | int):
        raise InvalidField(f"{subject} needs a {field}.")
    return identity
