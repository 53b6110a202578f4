"""Lays a pool's podTemplate over the generated one, much as `kubectl patch` would."""

from typing import Any

# Lists whose items are matched by a field. Any other list is replaced.
_MERGED_BY = {"containers": "name", "initContainers": "name", "ports": "containerPort"}
# An item of these is one thing or another, so a match is replaced whole.
_REPLACED_BY = {"env": "name", "volumes": "name", "volumeMounts": "mountPath"}
_MAX_DEPTH = 32


class MergeError(ValueError):
    pass


def merge(base: Any, patch: Any, path: str = "spec.podTemplate") -> Any:
    if path.count(".") > _MAX_DEPTH:
        raise MergeError(f"spec.podTemplate is nested more than {_MAX_DEPTH} deep")
    if isinstance(base, dict | list) and type(patch) is not type(base):
        raise MergeError(f"{path} must be {'an object' if isinstance(base, dict) else 'a list'}")
    if isinstance(base, dict):
        merged = base | {
            name: merge(base.get(name), value, f"{path}.{name}")
            for name, value in patch.items()
            if value is not None
        }
        return {name: value for name, value in merged.items() if patch.get(name, True) is not None}
    name = path.rpartition(".")[2]
    field = (_MERGED_BY | _REPLACED_BY).get(name)
    if base is None or field is None:
        return patch
    items = {item[field]: item for item in base}
    for number, item in enumerate(patch):
        if not isinstance(item, dict) or not isinstance(item.get(field), str | int):
            raise MergeError(f"{path}[{number}] needs a {field}")
        before = items.get(item[field]) if name in _MERGED_BY else None
        items[item[field]] = merge(before, item, f"{path}[{number}]")
    return list(items.values())
