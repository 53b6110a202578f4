"""Names, payloads and status, against what the real engines wrote."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.urls import HostPort
from durable_pools.values.writing import encode
from durable_pools.wire.control import Ending, RunNews, run_news
from durable_pools.wire.descriptor import descriptor_hash
from durable_pools.wire.durations import format_duration, parse_duration
from durable_pools.wire.messages import Head, read_head
from durable_pools.wire.payloads import PayloadBounds, PayloadError, decode, dumps, dumps_ids
from durable_pools.wire.status import Counters, Heartbeat, read_heartbeat
from tests.support.captures import capture

tricky_text = st.text('[]{}"\\a€')
values = st.recursive(
    st.none() | st.integers(-(2**53) + 1, 2**53 - 1) | tricky_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(tricky_text, inner, max_size=3),
)


def depth(value):
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(depth, value), default=0) if isinstance(value, list) else 0


@pytest.mark.parametrize("runtime", ["node", "python"])
def test_the_descriptor_hash_is_the_engines(runtime):
    expected = capture(f"heartbeat-{runtime}")["value"]["descriptorHash"]
    assert descriptor_hash(capture(f"descriptor-{runtime}")["value"]) == expected


def test_the_descriptor_hash_treats_wide_characters_as_the_engine_does():
    descriptor = {
        "instanceId": "w1",
        "runtime": "python",
        "sdk": {"name": "x", "version": "1"},
        "protocol": {"version": 1, "range": [1, 1]},
        "capabilities": [],
        "workflows": [],
        "steps": ["b", "a€"],
        "startedAt": 1,
    }
    assert descriptor_hash(descriptor) == "8931ba4a76e1aea1"


@given(values)
def test_the_nesting_limit_is_exact_whatever_the_strings_hold(value):
    value = [[value]]
    data = encode(value, PayloadBounds(max_depth=depth(value)))
    assert decode(data, PayloadBounds()) == value
    with pytest.raises(PayloadError, match="nested deeper"):
        decode(data, PayloadBounds(max_depth=depth(value) - 1))


def test_a_value_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(PayloadError, match="nested deeper"):
        encode(loop, PayloadBounds())


def test_a_tasks_ids_are_read_even_when_its_input_is_cut_short():
    data = json.dumps(capture("task")["data"]).encode()
    head = Head("r-ok", "demo:echo", 0, "r-ok:0", group="demo-echo")
    assert read_head(data, PayloadBounds()) == read_head(data[:-60], PayloadBounds()) == head


@pytest.mark.parametrize("text", ["r1", "".join(map(chr, range(256))), "€😀\u2028", "a\ud83d"])
@pytest.mark.parametrize("seq", [0, -1, 2**70])
def test_ids_are_written_like_any_other_message(text, seq):
    ids = Head(text, "step", seq, f"{text}:0").ids()
    assert dumps_ids(ids) == dumps(ids)


def test_a_turn_has_no_step_id():
    turn = capture("workflow-task-first")["data"]
    assert read_head(json.dumps(turn).encode(), PayloadBounds()) == Head(
        turn["runId"], turn["workflow"], task_id=turn["taskId"]
    )


def heard(message):
    return run_news(json.dumps(message).encode(), 1000)


def test_only_a_cancel_message_cancels():
    assert heard(capture("control-cancel")["message"]) == [RunNews("r-cancel", Ending(1000, True))]
    assert heard({**capture("control-step-completed")["message"], "output": "cancel"}) == []
    assert run_news(b'"cancel" {', 0) == []


@pytest.mark.parametrize(
    ("at", "at_ms"),
    [
        ("1970-01-01T00:00:00.500Z", 1000),
        ("1970-01-01T00:00:03.000Z", 3000),
        ("2999-01-01T00:00:00.000Z", 61_000),
        ([], 1000),
    ],
)
def test_a_run_ends_by_the_engines_clock_only_if_that_is_a_little_ahead(at, at_ms):
    events = [5, {"type": "run.failed", "runId": "r", "at": at}, {"type": "run.failed"}]
    news = heard({"kind": "events", "events": events})
    assert news == [RunNews("r", Ending(at_ms, False), "default")]


def test_other_workers_heartbeats_are_understood():
    node, python = (
        read_heartbeat(json.dumps(capture(f"heartbeat-{name}")["value"]).encode())
        for name in ("node", "python")
    )
    assert (node.concurrency, node.max_concurrency, node.counters) == (1, None, None)
    assert (python.concurrency, python.max_concurrency) == (1, 32)
    assert read_heartbeat(b"1798215527").at_ms == 1798215527000
    assert read_heartbeat(b'{"ts": 1, "status": "draining"}').draining


@pytest.mark.parametrize("odd", [b"NaN", b"1e999", rb'"\ud800"'])
def test_a_heartbeat_is_read_though_a_field_of_it_is_not_strict_json(odd):
    assert read_heartbeat(b'{"ts": 1, "cpuPct": %b}' % odd).at_ms == 1000


def test_counters_survive_the_wire():
    counters = Counters(1, 2, 3, 4, 5, (6, 7))
    assert Counters.from_wire(json.loads(json.dumps(counters.to_wire()))) == counters


@pytest.mark.parametrize(
    "data", [b"", b"\xff", b"[]", b'{"status": {}}', b'{"ts": 1e999}', b"[" * 9999]
)
def test_a_malformed_heartbeat_says_nothing(data):
    assert read_heartbeat(data) == Heartbeat()


@pytest.mark.parametrize(("text", "seconds"), [("500ms", 0.5), ("1.5s", 1.5), ("1h30m", 5400)])
def test_durations_go_both_ways(text, seconds):
    assert (parse_duration(text), format_duration(seconds)) == (seconds, text)


@pytest.mark.parametrize("text", ["", "30", "1d", "-1s", "1 s", "1s\n"])
def test_a_bad_duration_says_what_one_is(text):
    with pytest.raises(ValueError, match="use ms, s, m or h"):
        parse_duration(text)


@given(st.text(min_size=1), st.text(min_size=1))
def test_any_login_survives_being_put_in_a_url(username, password):
    direct = Endpoint(
        (HostPort("::1", 6380),), db=3, username=username, password=password, tls=True
    )
    sentinels = Endpoint(
        (HostPort("a", 1), HostPort("b", 2)),
        master_name="my/master",
        db=3,
        username=username,
        password=password,
    )
    assert (Endpoint.parse(direct.url), Endpoint.parse(sentinels.url)) == (direct, sentinels)


def test_an_endpoint_never_shows_its_password():
    endpoint = Endpoint.parse("redis://me:hunter2@host\n")
    assert endpoint.password == "hunter2"
    assert "hunter2" not in f"{endpoint} {endpoint!r}"


@pytest.mark.parametrize(
    "text", ['"\\ud83d"', str(2**70), "1e999", "-0", "1.0", ' {"a":1,"a":2}\n', '"\\u0000"']
)
def test_unusual_json_is_read_as_the_standard_library_reads_it(text):
    assert repr(decode(text.encode(), PayloadBounds())) == repr(json.loads(text))
