"""Any output is read back by Node as the same information, or is refused with its path.

Each strategy draws a value together with what it means, which is worked out without the worker.
"""

import json
import math
import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, make_dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import SecretStr, create_model

from durable_pools import Worker
from durable_pools.testing import Harness
from tests.support import node

REFUSED = object()
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
NANOSECONDS = {"D": 86_400 * 10**9, "h": 3600 * 10**9, "s": 10**9, "ms": 10**6, "us": 1000, "ns": 1}

# Echoes each line through JavaScript's values. Text that Date can read is replaced by its time.
ECHO = r"""
const isTime = (x) => typeof x === 'string' && /^\d{4}-\d\d-\d\d/.test(x);
const asTime = (x) => {
  const [, whole, fraction = '', zone = 'Z'] = /^([^.Z+]{10}(?:T.{8})?)(?:\.(\d+))?(.+)?$/.exec(x);
  const ms = Date.parse(whole.length > 10 ? whole + zone : whole);
  return `at ${BigInt(ms) * 1000000n + BigInt(fraction.padEnd(9, '0'))}`;
};
for await (const line of (await import('node:readline')).createInterface(process.stdin)) {
  console.log(JSON.stringify(JSON.parse(line, (_, x) => (isTime(x) ? asTime(x) : x))));
}
"""


@dataclass
class Case:
    make: Callable[[], Any]  # a function, since a generator can be read only once
    meaning: Any

    def __repr__(self):
        return f"Case({self.make()!r})"


def case(value, meaning):
    return Case(lambda: value, meaning)


def of_integer(n):
    return n if abs(n) < 2**53 else REFUSED


def of_float(x):
    return x if math.isfinite(x) else REFUSED


def of_text(text):
    return REFUSED if re.search("[\ud800-\udfff]", text) else text


def of_datetime(moment):
    return f"at {(moment - EPOCH) // timedelta(microseconds=1) * 1000}"


int64s = st.integers(-(2**63) + 1, 2**63 - 1) | st.integers(-9, 9)
nanoseconds = st.integers(-(2**62), 2**62)
texts = st.text(st.sampled_from('ab"\\\0\u2028é😀\ud83d'), max_size=4)
names = st.sampled_from(["a", "b", "c"])
zoned = st.datetimes(datetime(1800, 1, 1), datetime(2200, 1, 1), timezones=st.timezones())  # noqa: DTZ001


@st.composite
def columns(draw, size):
    """A NumPy array, and the meaning of each item."""

    def items(strategy):
        return draw(st.lists(strategy, min_size=size, max_size=size))

    match draw(st.sampled_from(["int", "float", "bool", "datetime", "timedelta"])):
        case "int":
            return np.array(values := items(int64s), "int64"), [*map(of_integer, values)]
        case "float":
            return np.array(values := items(st.floats(width=32)), "f4"), [*map(of_float, values)]
        case "bool":
            return np.array(values := items(st.booleans()), bool), values
        case kind:
            unit = draw(st.sampled_from(["ms", "us", "ns"]))
            counts = [n // NANOSECONDS[unit] for n in items(nanoseconds)]
            word = "at" if kind == "datetime" else "for"
            meanings = [f"{word} {n * NANOSECONDS[unit]}" for n in counts]
            return np.array(counts, f"{kind}64[{unit}]"), meanings


@st.composite
def tables(draw):
    size = draw(st.integers(1, 3))
    (first, firsts), (second, seconds) = draw(columns(size)), draw(columns(size))
    labels, both = [*"xyz"][:size], {"a": first, "b": second}
    rows = [{"a": a, "b": b} for a, b in zip(firsts, seconds, strict=True)]
    forms = [
        lambda: case(first, firsts),
        lambda: case(first[0], firsts[0]),
        lambda: case(first.reshape(1, -1), [firsts]),
        lambda: case(np.rec.fromarrays([first, second], names="a,b"), rows),
        lambda: case(pd.Series(first), firsts),
        lambda: case(pd.Series(first, labels), dict(zip(labels, firsts, strict=True))),
        lambda: case(pd.Index(first), firsts),
        lambda: case(pd.DataFrame(both), rows),
        lambda: case(pd.DataFrame(both).set_index("a"), rows),
        lambda: case(pl.Series(first), firsts),
        lambda: case(pl.Series(first).implode(), [firsts]),
        lambda: case(pl.DataFrame(both), rows),
        lambda: case(pl.DataFrame(both).to_struct(), rows),
    ]
    return draw(st.sampled_from(forms))()


leaves = st.one_of(
    (st.none() | st.booleans()).map(lambda x: case(x, x)),
    int64s.map(lambda n: case(n, of_integer(n))),
    st.floats().map(lambda x: case(x, of_float(x))),
    texts.map(lambda text: case(text, of_text(text))),
    st.decimals(places=20).map(lambda x: case(x, str(x))),
    st.uuids().map(lambda x: case(x, str(x))),
    zoned.map(lambda x: case(x, of_datetime(x))),
    st.timedeltas().map(lambda x: case(x, f"for {x // timedelta(microseconds=1) * 1000}")),
    nanoseconds.map(lambda n: case(pd.Timestamp(n, tz="Asia/Kolkata"), f"at {n}")),
    st.tuples(nanoseconds, st.sampled_from([*NANOSECONDS])).map(
        lambda x: case(
            np.datetime64(x[0] // NANOSECONDS[x[1]], x[1]), f"at {x[0] - x[0] % NANOSECONDS[x[1]]}"
        )
    ),
    st.sampled_from([pd.NaT, pd.NA, SecretStr("a"), object()]).map(lambda x: case(x, REFUSED)),
    tables(),
    tables(),
)


def as_list(cases, kind):
    return Case(lambda: kind(each.make() for each in cases), [each.meaning for each in cases])


def as_object(cases, kind):
    def make():
        fields = {key: each.make() for key, each in cases.items()}
        if kind == "model":
            return create_model("Model", **dict.fromkeys(fields, Any))(**fields)
        return make_dataclass("Record", fields)(**fields) if kind == "dataclass" else fields

    return Case(make, {str(key): each.meaning for key, each in cases.items()})


def containers(inner):
    keys = names | int64s | st.just(Decimal("1.50")) | st.uuids()
    return st.one_of(
        st.builds(as_list, st.lists(inner, max_size=3), st.sampled_from([list, tuple, iter])),
        st.builds(as_object, st.dictionaries(keys, inner, max_size=3), st.just("dict")),
        st.builds(
            as_object, st.dictionaries(names, inner), st.sampled_from(["model", "dataclass"])
        ),
    )


def walk(meaning, path="output"):
    yield path, meaning
    if isinstance(meaning, dict | list):
        for key, item in meaning.items() if isinstance(meaning, dict) else enumerate(meaning):
            yield from walk(item, f"{path}.{key}")


def with_durations_read(value):
    if isinstance(value, dict):
        return {key: with_durations_read(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(with_durations_read, value)]
    pattern = r"(-?)P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?)?"
    if not (isinstance(value, str) and (found := re.fullmatch(pattern, value))):
        return value
    sign, *parts = found.groups("0")
    seconds = sum(Decimal(n) * unit for n, unit in zip(parts, (86_400, 3600, 60, 1), strict=True))
    return f"for {int(seconds * 10**9) * (-1 if sign else 1)}"


@pytest.fixture(scope="module")
def through_node():
    """Returns a value from a step, and gives the error or what Node makes of the result's bytes."""
    worker, returned = Worker(), []
    worker.step("unhinted")(lambda: [returned.pop()])

    @worker.step
    def hinted() -> list[Any]:
        return [returned.pop()]

    command = [node.node(), "--input-type=module", "--eval", ECHO]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with Harness(worker) as harness, subprocess.Popen(command, **pipes) as process:

        def send(step, value):
            returned.append(value)
            if (outcome := harness.run(step)).error:
                return outcome.error, None
            print(json.dumps(outcome.output), file=process.stdin, flush=True)
            # JavaScript writes a large float as an integer's digits.
            return None, json.loads(process.stdout.readline(), parse_int=float)

        yield send


@settings(max_examples=500)
@given(st.recursive(leaves, containers, max_leaves=4), st.sampled_from(["unhinted", "hinted"]))
def test_any_value_arrives_as_itself_or_is_refused_with_its_path(through_node, drawn, step):
    error, read = through_node(step, drawn.make())
    parts = dict(walk([drawn.meaning]))
    if error is None:
        assert with_durations_read(read) == [drawn.meaning]
        return
    assert error["code"] == "invalid_output"
    assert parts[error["details"][0]["field"]] is REFUSED
