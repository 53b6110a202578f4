"""What the operator's source keeps to, where neither mypy nor the linter can see it."""

import ast
import dataclasses
import importlib
import pkgutil
from pathlib import Path
from typing import get_args

import durable_operator
from durable_operator.api.rollout import RolloutPhase
from durable_operator.model.problems import ConditionType
from durable_operator.reasons import Reason

SOURCE = Path(durable_operator.__file__).parent
# A name that is also a label pair or a dict's key, and the rows of three tables.
TUPLES = {"Key", "Reading", "Sample", "TraceStep"}
PURE = ("api", "brokers", "model", "pools", "scaling")


def nodes():
    for path in SOURCE.rglob("*.py"):
        if path.name != "reasons.py":
            file = str(path.relative_to(SOURCE))
            yield from ((file, node) for node in ast.walk(ast.parse(path.read_text())))


def classes():
    for found in pkgutil.walk_packages([str(SOURCE)], "durable_operator."):
        if not found.name.endswith("__main__"):
            members = vars(importlib.import_module(found.name)).values()
            yield from (c for c in members if isinstance(c, type) and c.__module__ == found.name)


def test_no_reason_is_written_as_a_bare_string():
    # A phase or a condition's type may have the same word as a reason, and mypy checks those.
    words = set(Reason) - {*get_args(RolloutPhase), *get_args(ConditionType)}
    bare = {
        (file, node.value)
        for file, node in nodes()
        if isinstance(node, ast.Constant) and node.value in words
    }
    assert bare == {("model/diagnosis.py", "Unschedulable")}  # the scheduler's own reason


def test_every_reason_has_a_meaning_and_is_given_somewhere():
    named = {
        Reason[node.attr]
        for _, node in nodes()
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "Reason"
    }
    assert named | set(map(Reason, get_args(RolloutPhase))) == set(Reason)
    assert [reason for reason in Reason if not reason.meaning.endswith(".")] == []


def test_records_are_keyword_only():
    positional = {
        each.__name__
        for each in classes()
        if issubclass(each, tuple)
        or (dataclasses.is_dataclass(each) and not all(f.kw_only for f in dataclasses.fields(each)))
    }
    assert positional == TUPLES


def test_the_records_of_the_pure_packages_are_frozen():
    mutable = {
        each.__name__
        for each in filter(dataclasses.is_dataclass, classes())
        if each.__module__.split(".")[1] in PURE and not each.__dataclass_params__.frozen
    }
    assert mutable == {"SimulatedPod"}  # the simulator's moving part
