"""Bad settings stop a worker with one line. Bad jobs fail once, and the worker goes on."""

import json

import pytest

from tests.support.redis_server import RedisServer
from tests.support.sites import on_one_store
from tests.support.waiting import until


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ({"app": "tests.apps.nope:worker"}, 2, "there is no module tests.apps.nope"),
        ({"app": "tests.apps.steps:nope"}, 2, "module tests.apps.steps has no 'nope'"),
        ({"app": "tests/apps/steps.py"}, 2, "APP is module:attribute"),
        ({"app": "tests.apps.steps:echo"}, 2, "APP is a function: it must be a Worker"),
        ({"app": "tests.apps.serves_on_import:worker"}, 2, "starts serving when it is imported"),
        ({"app": ""}, 2, "no APP"),
        ({"steps": "echo,ecko"}, 3, "the app has no step ecko; it has block, code-points,"),
        ({"redis_url": "localhost:6379"}, 2, "must start with redis://"),
        ({"redis_url": "redis://user:hunter/2@host"}, 2, "bad host or port"),
        ({"lease_duration": "1d"}, 2, "lease-duration: '1d' is not a duration"),
        ({"concurrency": "0"}, 2, "concurrency is a whole number from 1, or adaptive"),
        ({"adaptive_max": 4}, 2, "need --concurrency adaptive"),
        ({"processes": 0}, 2, "processes is 0: use 1 to 64"),
        ({"env": {"DURABLE_PARTITION": "a*"}}, 2, "the partition 'a*' may not contain '*'"),
        ({"env": {"LIFESPAN": "waits"}, "startup_timeout": "1s"}, 1, "startup timeout of 1s"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@on_one_store
def test_a_wrong_setting_is_one_line_and_claims_nothing(launch, bus, options, code, message):
    bus.dispatch("echo")
    worker = launch(**{"steps": "echo"} | options)

    assert worker.exit_code() == code
    (line,) = worker.log.splitlines()
    assert message in line
    assert "hunter" not in line
    assert bus.waiting("echo") == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"app": "tests.apps.broken:worker"}, "No module named 'a_package_that_is_not_installed'"),
        (
            {"env": {"LIFESPAN": "fails"}},
            "lifespan raised ConnectionError: the model store is down",
        ),
    ],
)
@on_one_store
def test_an_app_that_raises_as_it_starts_is_named_after_its_traceback(launch, options, message):
    worker = launch("echo", **options)
    assert worker.exit_code() == 2
    assert "Traceback" in worker.log
    assert message in worker.log.splitlines()[-1]


@on_one_store
def test_a_redis_cluster_is_refused_without_a_hash_tag(launch, tmp_path):
    with RedisServer(tmp_path / "cluster", "--cluster-enabled", "yes") as cluster:
        worker = launch("echo", redis_url=cluster.url)
        assert worker.exit_code() == 2
    assert "give the prefix a hash tag" in worker.log.splitlines()[-1]


@pytest.mark.parametrize(
    ("data", "reason"),
    [("{not json", "is not JSON"), ('{"name": "echo"}', "lacks the runId"), ("[1]", "lacks the")],
)
def test_an_unreadable_job_fails_once_and_is_kept_and_logged(launch, bus, data, reason):
    bus.push("echo", data)
    worker = launch("echo")
    run = bus.dispatch("echo")

    bus.result(run)

    ((kept, why),) = until(lambda: bus.failed("echo"))
    assert data in kept
    assert reason in why
    assert worker.log.count(reason) == len(bus.results()) == 1


@pytest.mark.parametrize(
    ("what", "cause"),
    [
        ("nan", "output: NaN"),
        ("objects", "output.0: there is no JSON"),
        ("big", "use str()"),
        ("huge", "over the limit of 4096"),
    ],
)
@on_one_store
def test_output_that_cannot_travel_fails_for_good_and_says_why(launch, bus, what, cause):
    launch("make", max_payload_bytes=4096)
    error = bus.result(bus.dispatch("make", what))["error"]
    assert error["code"] == "invalid_output"
    assert cause in error["message"]
    assert error["retryable"] is False


def test_text_stays_text_and_half_an_emoji_is_taken_in_but_not_sent_out(launch, bus):
    launch("echo,code-points")
    text = 'a€😀 "\\ [{ \0 \n'
    assert bus.result(bus.dispatch("echo", text))["output"] == text
    cut = bus.result(bus.dispatch("echo", {"text": "cut \ud83d"}))
    assert "output.text: the text has half of a surrogate pair" in cut["error"]["message"]
    assert bus.result(bus.dispatch("code-points", "a\ud83d"))["output"] == [0x61, 0xD83D]


def test_twenty_megabytes_work_and_leave_nothing_behind(launch, bus):
    launch("echo", lease_duration="30s")
    value = "x" * 20_000_000

    assert bus.result(bus.dispatch("echo", value))["output"] == value

    assert bus.stored_bytes("echo") < 100_000


@pytest.mark.parametrize(
    ("value", "setting"),
    [
        (f'"{"x" * 500_000}"', "--max-payload-bytes"),
        ("[" * 100_000 + "]" * 100_000, "--max-payload-depth"),
    ],
    ids=["size", "depth"],
)
def test_a_task_past_a_bound_fails_for_good_and_names_the_setting(
    launch, bus, journal, value, setting
):
    launch("echo", max_payload_bytes=400_000)
    ids = json.dumps({"runId": "big", "seq": 0, "name": "echo", "stepId": "big:0"})
    bus.push("echo", f'{ids[:-1]}, "input": {value}}}')

    error = bus.result("big")["error"]

    assert setting in error["message"]
    assert error["retryable"] is False
    assert (journal.starts(), len(bus.failed("echo"))) == (0, 1)
