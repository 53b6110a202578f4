import json
import subprocess
import sys
from pathlib import Path

import pytest

from durable_operator.controllers.traffic import Reading, Traffic
from durable_operator.model.objects import Key
from durable_operator.plugin.errors import Refusal
from durable_operator.plugin.trace import steps_of
from durable_operator.plugin.trace_file import MAX_MIB, read_trace
from durable_operator.scaling.signals import QueueSignals
from durable_operator.scaling.simulator.keda import Keda, Tuning
from durable_operator.scaling.simulator.ours import Ours
from durable_operator.scaling.simulator.world import Setup, TraceStep, World
from tests.support.traffic import BURSTY, SETUP, poisson


def simulate(*arguments):
    command = [Path(sys.executable).with_name("kubectl-durable"), "simulate", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


class Scripted:
    poll_at_rest = 1

    def __init__(self, counts, spares_busy_pods=True):
        self._counts, self.spares_busy_pods = iter(counts), spares_busy_pods

    def replicas(self, _):
        return next(self._counts, 0)

    def skip(self, *_):
        return 0


def test_starting_and_draining_pods_are_paid_for():
    outcome = World([TraceStep(0, 100)], Setup(concurrency=1, start_time=5, max_replicas=1)).run(
        Scripted([1] * 10)
    )
    assert outcome.waits == [pytest.approx(4.1)]
    assert outcome.pod_seconds == pytest.approx(105)


@pytest.mark.parametrize(("spares_busy_pods", "cost"), [(True, 110), (False, 201)])
def test_removing_a_busy_pod_costs_its_drain(spares_busy_pods, cost):
    script = Scripted([2] * 9 + [1] * 91, spares_busy_pods)
    outcome = World(
        [TraceStep(0, 1), TraceStep(0, 100)], Setup(concurrency=1, start_time=1, max_replicas=2)
    ).run(script)
    assert outcome.pod_seconds == pytest.approx(cost)


def test_the_keda_model_grows_as_an_hpa_does():
    outcome = World(
        [TraceStep(0, 200)] * 500, Setup(concurrency=1, start_time=5, max_replicas=100)
    ).run(Keda(Tuning()))
    sizes = {}
    for sample in outcome.history:
        sizes.setdefault(sample.replicas, sample.at)
    assert list(sizes.items())[1:5] == [(1, 29), (5, 30), (10, 45), (20, 60)]


@pytest.mark.parametrize(("target", "tuned_keda"), [(5, 57_185), (10, 31_332)])
def test_the_bursty_trace_meets_its_target_at_half_of_tuned_kedas_cost(target, tuned_keda):
    flags = "--concurrency", 4, "--start-time", "5s", "--max-replicas", 100
    figures = json.loads(simulate(BURSTY, *flags, f"--target-wait={target}s", "--json").stdout)
    assert figures["p95WaitSeconds"] <= target
    assert figures["workPodSeconds"] < figures["podSeconds"] <= tuned_keda / 2


def test_steady_traffic_costs_little_more_than_its_work_and_does_not_flap():
    steps = poisson(lambda _: 60, 3, 1800)
    outcome = World(steps, SETUP).run(Ours(SETUP, 10, 60))
    assert outcome.wait(95) <= 10
    assert outcome.pod_seconds < 1.1 * sum(step.duration for step in steps) / 4
    sizes = [sample.replicas for sample in outcome.history if 120 < sample.at < 1800]
    assert max(sizes) - min(sizes) <= 3


def test_a_sweep_shows_what_each_target_would_cost(tmp_path):
    rows = "".join(f"{n * 600},5\n" for n in range(40))
    (trace := tmp_path / "t.csv").write_text(f"arrival_s,duration_s\n{rows}")
    flags = "--sweep", "--idle-timeout=auto", "--start-time=20s"

    sweep = json.loads(simulate(trace, *flags, "--json").stdout)["sweep"]
    table = simulate(trace, *flags, "--plot", tmp_path / "p.svg").stdout

    costs = {row["targetWaitSeconds"]: row["podSeconds"] for row in sweep if row["met"]}
    assert list(costs) == [2, 5, 10, 20, 30, 60, 120, 300]
    assert costs[10] > 39 * 600 > 10 * costs[60]
    assert f"{costs[60]:,.0f}" in table
    assert "targetWait" in (tmp_path / "p.svg").read_text()


def test_a_trace_pairs_arrivals_with_durations_in_the_order_of_their_starts():
    readings = [Reading(10, "a", 1, 0, 0), Reading(20, "a", 2, 0, 0), Reading(23, "a", 0, 2, 6)]
    steps = list(steps_of([*readings, Reading(110, "a", 0, 1, 100)]))
    assert steps == [(0, 100), (9.75, 3), (10.25, 3)]


def test_only_the_newest_traffic_is_kept():
    traffic, pool = Traffic(), Key("shop", "pool")
    for second in range(10_500):
        queues = [QueueSignals(name="a", arrived=1), QueueSignals(name="idle")]
        traffic.record(pool, queues, 1, second)
    assert [each.at for each in traffic.of(pool)] == list(range(500, 10_500))


def test_the_table_labels_the_model_and_the_plot_is_drawn(tmp_path):
    (trace := tmp_path / "t.csv").write_text("arrival_s,duration_s\n0,1\n")
    assert "(a model)" in simulate(trace, "--plot", tmp_path / "p.svg").stdout
    assert "Steps waiting" in (tmp_path / "p.svg").read_text()


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ("0,1\n1700000000000,1", [], "Check that the trace is in seconds"),
        ("0,1", ["--target-wait=1d"], "'1d' is not a duration"),
        ("0,1", ["--idle-timeout=never"], "'never' is not a duration"),
        ("0,1", ["--min-replicas=11"], "above --max-replicas"),
        ("0,1", ["--plot=/nowhere/p.svg"], "the plot cannot be saved"),
    ],
)
def test_what_cannot_be_simulated_is_refused_by_name(tmp_path, rows, flags, message):
    (trace := tmp_path / "t.csv").write_text(f"arrival_s,duration_s\n{rows}\n")
    done = simulate(trace, *flags)
    assert done.returncode
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    "text",
    [
        "arrival_s,duration_s\n0,1.5\n1200.25,2",
        '\ufeff"arrival_s","duration_s"\r\n"0","1.5"\r\n"1,200.25","2"\r\n,\r\n',
        "sep=;\nMy trace;\n;\nArrival (s);Duration (s)\n0;1,5\n1.200,25;2\n",
        "arrival_s;duration_s\n0;1,50\n1\N{NO-BREAK SPACE}200,25;2,00\n",
        "arrival_s;duration_s\n0;1.5\n1\N{RIGHT SINGLE QUOTATION MARK}200.25;2\n",
        "# arrival_s and duration_s are seconds\narrival_s | duration_s\n0 | 1.5\n1200.25 | 2\n",
        "arrival_s, duration_s\n100.000, 1.500\n1300.250, 2.000\n",
        "id\tduration_s\tarrival_s\nb\t2\t1700001200.25\n# a note\na\t15e-1\t1700000000\n",
    ],
)
def test_a_trace_reads_the_same_however_it_was_saved(tmp_path, text):
    (trace := tmp_path / "t.csv").write_text(text, "utf-8")
    assert read_trace(trace) == [(0, 1.5), (1200.25, 2)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (b"0,1\n\n1,-2", "line 4: duration_s is '-2'"),
        (b"#N/A,1", "line 2: arrival_s is '#N/A'"),
        (b"nan,1", "line 2: arrival_s is 'nan'"),
        (b"0", "line 2: duration_s is ''"),
        (b"0,5,1,5", "line 2: it has 4 values"),
        (b'"1,200",1', "line 2: arrival_s is '1,200', which could be 1.2 or 1200"),
        (b'0.5,"1,5"', "line 2: duration_s is '1,5'"),
        (b"inf,1", "line 2: arrival_s is 'inf'"),
        (b'0,"1', "line 2: it is not valid CSV"),
        (b"", "no rows"),
        (b"0,\xff", "not UTF-8"),
        pytest.param(b"0,1\n" * (MAX_MIB * 2**18), "larger than", id="large"),
    ],
)
def test_a_bad_trace_is_refused_with_its_line_and_cause(tmp_path, rows, message):
    (trace := tmp_path / "t.csv").write_bytes(b"arrival_s,duration_s\n" + rows)
    with pytest.raises(Refusal, match=message):
        read_trace(trace)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "arrival_s;duration_s\n0;1\n1.200;2",
            "line 3: arrival_s is '1.200', which could be 1.2 or",
        ),
        ("arrival_s,duration_s,arrival_s\n0,1,2", "expected one arrival_s column, but found 2"),
        ("arrival_s duration_s\n0 1", "line 1: the header is not separated by commas"),
        ("0,1\n1,2", "line 1: expected a header"),
    ],
)
def test_a_trace_that_could_be_read_in_two_ways_is_refused(tmp_path, text, message):
    (trace := tmp_path / "t.csv").write_text(text)
    with pytest.raises(Refusal, match=message):
        read_trace(trace)


def test_a_point_before_three_digits_is_a_decimal_point_between_commas(tmp_path):
    (trace := tmp_path / "t.csv").write_text("arrival_s,duration_s\n1.000,1.500\n2.000,2.500")
    assert read_trace(trace) == [(0, 1.5), (1, 2.5)]


def test_a_count_of_pods_is_never_a_bool():
    """It would show in Events, as "From 2 to True pods"."""
    outcome = World(read_trace(BURSTY), SETUP).run(Ours(SETUP, 10, None), winds_down=False)
    assert {type(sample.replicas) for sample in outcome.history} == {int}
