"""One declaration gives a setting its flag, its variable, its pool field and its checks."""

import re

import pytest
from pydantic.alias_generators import to_camel
from typer.main import get_command
from typer.testing import CliRunner

from durable_operator.api.pool import WORKER_SETTINGS
from durable_pools.cli import verbs
from durable_pools.cli.arguments import parse
from durable_pools.declarations import Choice, Duration, Number, PoolField
from durable_pools.errors import StartupError
from durable_pools.settings import SETTINGS, Settings
from tests.support.objects import admit


def highest(setting):
    match setting.kind:
        case Number(_, value) | Duration(_, value) | Choice([*_, value]):
            return value
    return "text"


@pytest.mark.parametrize("setting", WORKER_SETTINGS, ids=lambda each: each.name)
def test_a_pools_field_reaches_the_worker(setting):
    value = highest(setting)
    deployment = admit({"worker": {"image": "app", to_camel(setting.name): value}}).deployment
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    text = next(each["value"] for each in container["env"] if each["name"] == setting.variable)

    settings = Settings(**parse([setting], {setting.name: text}))

    assert getattr(settings, setting.name) == setting.kind.parse(str(value)) != setting.default


def test_no_new_setting_adds_a_variable_to_every_pod():
    always = [name for name, each in SETTINGS.items() if each.pool_field is PoolField.DEFAULTED]
    assert always == ["processes", "startup_timeout", "drain_timeout", "lease_duration"]


def test_each_default_survives_being_written_down():
    written = {name: each.written_default for name, each in SETTINGS.items()}
    assert Settings(**parse(SETTINGS.values(), written)) == Settings()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"lease_duration": 0.5}, "lease-duration is 0.5s: use 1s to 24h"),
        ({"max_stalls": -1}, "max-stalls is -1: use 0 to 1000"),
        ({"transport": "sqs"}, "transport is bullmq or adonis-queue, not 'sqs'"),
        ({"steps": "echo"}, "steps is a list of names, not a string"),
    ],
)
def test_a_value_that_its_declaration_does_not_allow_is_refused_by_name(given, message):
    with pytest.raises(StartupError, match=message):
        Settings(**given)


@pytest.mark.parametrize("columns", [50, 80, 400])
@pytest.mark.parametrize(
    "verb", ["init", "run", "send", "health", "failures", "replay", "manifest", "types"]
)
def test_help_has_every_flag_whole_at_any_width(verb, columns):
    shown = CliRunner().invoke(verbs.app, [verb, "--help"], terminal_width=columns).output
    flags = {each.opts[0] for each in get_command(verbs.app).commands[verb].params}
    listed = set(re.findall(r"^  (--[a-z-]+)", shown, re.MULTILINE))
    assert {flag for flag in flags if flag.startswith("--")} - listed == set()


def test_the_help_of_run_begins_with_what_most_people_need():
    lines = CliRunner().invoke(verbs.app, ["run", "--help"], terminal_width=78).output.splitlines()
    first_screen = "\n".join(lines[:30])
    needed = "--reload", "--redis-url", "--concurrency", "DURABLE_REDIS_URL"
    assert [each for each in needed if each not in first_screen] == []
