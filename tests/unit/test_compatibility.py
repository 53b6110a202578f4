"""What users have written against, and stored. A difference here is a break unless it only adds.

To accept an addition: UPDATE_GOLDEN=1 pytest tests/unit/test_compatibility.py
"""

import inspect
import os
import re

import pytest
import typer
import yaml

import durable_pools
from durable_operator import cli as operator_cli
from durable_operator.api.crds import BROKER, POOL
from durable_operator.api.generate import generated_files
from durable_operator.metrics import OperatorMetrics
from durable_operator.plugin import cli as plugin_cli
from durable_operator.reasons import Reason
from durable_pools import client, testing
from durable_pools.cli import verbs
from durable_pools.supervisor.metrics import Metrics as WorkerMetrics
from tests.cluster.tools import ROOT
from tests.support.objects import admit, broker
from tests.unit.test_postgres_brokers import SECRETS, on_postgres


def deployments():
    """A change to these restarts every user's pods, or changes their passwords."""
    grant = {"name": "staging", "allowFrom": ["shop"], "keyPrefix": "app:"}
    full = {"namespace": "staging", "workflows": ["w"], "concurrency": "adaptive", "adaptive": {}}
    admissions = admit({}), admit(full, broker(transport="adonis-queue", namespaces=[grant]))
    admissions += (admit({}, on_postgres(), SECRETS),)
    return yaml.safe_dump_all(part for a in admissions for part in (a.deployment, a.secret))


def fields(path, node):
    words = ("description", "properties", "items")
    yield f"{path} { {key: value for key, value in sorted(node.items()) if key not in words} }"
    for name, child in node.get("properties", {}).items():
        yield from fields(f"{path}.{name}", child)
    if "items" in node:
        yield from fields(f"{path}[]", node["items"])


def schemas():
    return "".join(f"{line}\n" for crd in (POOL, BROKER) for line in fields(crd.kind, crd.schema()))


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return re.sub(r"<[^>]*>", "...", str(bare))


def python_api():
    for module in (durable_pools, client, testing):
        for name in sorted(module.__all__):
            thing = getattr(module, name)
            yield f"{module.__name__}.{name}{signature(thing) if inspect.isfunction(thing) else ''}"
            for member, value in sorted(vars(thing).items()) if inspect.isclass(thing) else ():
                if member == "__init__" or not member.startswith("_"):
                    yield f"  {member}{signature(value) if inspect.isfunction(value) else ''}"


def commands(verb, command):
    yield verb, command
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(f"{verb} {name}", child)


def interfaces():
    lines = list(python_api())
    for app in (verbs.app, operator_cli.app, plugin_cli.app):
        for verb, command in commands("", typer.main.get_command(app)):
            own = (each for each in command.params if "completion" not in each.name)
            lines += (f"{verb} {' '.join(each.opts)} {each.envvar or ''}".strip() for each in own)
    families = (*OperatorMetrics().registry.collect(), *WorkerMetrics().collect())
    lines += sorted({each.name for each in families if each.name.startswith("durable_")})
    return "".join(f"{line}\n" for line in lines)


def reasons():
    return "".join(f"{reason}\n" for reason in sorted(Reason))


@pytest.mark.parametrize("make", [deployments, schemas, interfaces, reasons])
def test_nothing_that_users_rely_on_has_changed(make):
    golden = ROOT / "tests" / "golden" / f"{make.__name__}.txt"
    if os.environ.get("UPDATE_GOLDEN"):
        golden.write_text(make())
    assert make().splitlines() == golden.read_text().splitlines()


@pytest.mark.parametrize(("file", "text"), generated_files().items(), ids=generated_files())
def test_generated_files_are_not_stale(file, text):
    assert (ROOT / file).read_text() == text, "run `make crds`"
