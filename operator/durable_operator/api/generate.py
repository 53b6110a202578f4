"""`make crds`: writes the CRDs, the chart's copy of them and the reference page."""

from collections.abc import Iterator
from pathlib import Path

import yaml

from durable_operator.api.crds import BROKER, POOL, Json
from durable_operator.reasons import Reason
from durable_pools.settings import SETTINGS

_NOTICE = "Generated from operator/durable_operator/api by `make crds`. Do not edit."


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def generated_files() -> dict[str, str]:
    files = {"docs/reference.md": _reference()}
    for definition in (POOL, BROKER):
        body = yaml.dump(definition.manifest(), Dumper=_Dumper, sort_keys=False, width=100)
        name = f"{definition.plural}.yaml"
        files[f"crds/{name}"] = text = f"# {_NOTICE}\n{body}"
        # Templates, because Helm never upgrades what is in a chart's crds folder.
        files[f"charts/durable-pools/templates/crds/{name}"] = (
            f"{{{{- if .Values.crds.install }}}}\n{text}{{{{- end }}}}\n"
        )
    return files


def _reference() -> str:
    lines = [f"<!-- {_NOTICE} -->", "", "# Reference"]
    for definition in (POOL, BROKER):
        lines += ["", f"## {definition.kind}", "", definition.description]
        lines += [f"{definition.scope}; short name `{definition.short_name}`."]
        for part in ("spec", "status"):
            lines += ["", "| Field | Type | Default | Meaning |", "|---|---|---|---|"]
            lines += _rows(part, definition.schema()["properties"][part])
    return "\n".join([*lines, *_reasons(), *_settings()]) + "\n"


def _reasons() -> Iterator[str]:
    yield from ("", "## Reasons", "")
    yield "Every reason that a condition, a broker's warning, a rollout or an Event can have. The"
    yield "message beside it gives the details and the fix."
    yield from ("", "| Reason | Meaning |", "|---|---|")
    for reason in sorted(Reason):
        yield f"| `{reason}` | {reason.meaning} |"


def _settings() -> Iterator[str]:
    yield from ("", "## The worker's settings", "")
    yield "These are the flags of `durable-pools run`. In a pool, set the field where there is one,"
    yield "and otherwise the variable, in `spec.worker.env`."
    yield from ("", "| Flag | Variable | Default | Meaning |", "|---|---|---|---|")
    for each in SETTINGS.values():
        default = f"`{each.written_default}`" if each.written_default else ""
        yield f"| `--{each.flag}` | `{each.variable}` | {default} | {each.meaning} |"


def _rows(path: str, node: Json) -> Iterator[str]:
    for name, field in node.get("properties", {}).items():
        default = {} if "properties" in field else field.get("default", {})
        shown = (
            ""
            if default == {}
            else f"`{str(default).lower() if isinstance(default, bool) else default}`"
        )
        if name in node.get("required", ()) and path.startswith("spec"):
            shown = "required"
        yield f"| `{path}.{name}` | {_type(field)} | {shown} | {field['description']} |"
        yield from _rows(f"{path}.{name}", field)
        yield from _rows(f"{path}.{name}[]", field.get("items", {}))


def _type(field: Json) -> str:
    if "enum" in field:
        return ", ".join(f"`{value}`" for value in field["enum"])
    if "items" in field:
        return f"list of {_type(field['items'])}"
    if "maximum" in field:
        return f"{field['minimum']} to {field['maximum']}"
    rules = [each["message"] for each in field.get("x-kubernetes-validations", ())]
    if rules and "duration" in rules[0]:
        return f"duration {rules[1].removeprefix('must be ')}"
    return str(field.get("type", "integer or string"))


if __name__ == "__main__":
    for file, content in generated_files().items():
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).write_text(content)
