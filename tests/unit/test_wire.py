"""Names, payloads and status, against what the real engines wrote."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from durable_pools.queues.redis.endpoint import Endpoint, Host
from durable_pools.wire.descriptor import descriptor_hash
from durable_pools.wire.durations import format_duration, parse_duration
from durable_pools.wire.messages import Head, cancelled_run, read_head
from durable_pools.wire.payloads import Limits, PayloadError, decode, encode, unsafe_integer
from durable_pools.wire.status import Counters, Heartbeat, read_heartbeat
from tests.support.captures import capture

tricky_text = st.text('[]{}"\\a€')
values = st.recursive(
    st.none() | st.integers() | tricky_text,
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
    data = encode(value, Limits(max_depth=depth(value)))
    assert decode(data, Limits()) == value
    with pytest.raises(PayloadError, match="nested deeper"):
        decode(data, Limits(max_depth=depth(value) - 1))


def test_a_value_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(PayloadError, match="nested deeper"):
        encode(loop, Limits())


@pytest.mark.parametrize(
    ("value", "found"),
    [([2**53 - 1], None), ([-(2**53)], -(2**53)), ({"a": f":{2**60},"}, None), ([1e17 / 3], None)],
)
def test_only_integers_that_javascript_would_round_are_unsafe(value, found):
    assert unsafe_integer(encode(value, Limits())) == found


def test_a_tasks_ids_are_read_even_when_its_input_is_cut_short():
    data = json.dumps(capture("task")["data"]).encode()
    head = Head("r-ok", "demo:echo", 0, "r-ok:0")
    assert read_head(data, Limits()) == read_head(data[:-60], Limits()) == head


def test_a_turn_has_no_step_id():
    turn = capture("workflow-task-first")["data"]
    assert read_head(json.dumps(turn).encode(), Limits()) == Head(turn["runId"], turn["workflow"])


def test_only_a_cancel_message_cancels():
    def heard(message):
        return cancelled_run(json.dumps(message).encode())

    assert heard(capture("control-cancel")["message"]) == "r-cancel"
    assert heard({**capture("control-step-completed")["message"], "output": "cancel"}) is None
    assert cancelled_run(b'"cancel" {') is None


def test_other_workers_heartbeats_are_understood():
    node, python = (
        read_heartbeat(json.dumps(capture(f"heartbeat-{name}")["value"]).encode())
        for name in ("node", "python")
    )
    assert (node.limit, node.max_limit, node.counters) == (1, None, None)
    assert (python.limit, python.max_limit) == (1, 32)
    assert read_heartbeat(b"1798215527").at_ms == 1798215527000
    assert read_heartbeat(b'{"ts": 1, "status": "draining"}').draining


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
    direct = Endpoint((Host("::1", 6380),), None, 3, username, password, tls=True)
    sentinels = Endpoint((Host("a", 1), Host("b", 2)), "my/master", 3, username, password)
    assert (Endpoint.parse(direct.url), Endpoint.parse(sentinels.url)) == (direct, sentinels)


def test_an_endpoint_never_shows_its_password():
    endpoint = Endpoint.parse("redis://me:hunter2@host\n")
    assert endpoint.password == "hunter2"
    assert "hunter2" not in f"{endpoint} {endpoint!r}"


@pytest.mark.parametrize(
    "text", ['"\\ud83d"', str(2**70), "1e999", "-0", "1.0", ' {"a":1,"a":2}\n', '"\\u0000"']
)
def test_unusual_json_is_read_as_the_standard_library_reads_it(text):
    assert repr(decode(text.encode(), Limits())) == repr(json.loads(text))
