"""`durable-pools run` reads plain arguments without Typer, and must read them as Typer does."""

import pytest
from typer.testing import CliRunner

from durable_pools.cli import run, verbs

ENVIRONMENT = {"DURABLE_APP": "env:worker", "DURABLE_CONCURRENCY": "3", "DURABLE_PREFIX": ""}


@pytest.mark.parametrize("environment", [{}, ENVIRONMENT])
@pytest.mark.parametrize(
    "words",
    [
        [],
        ["steps:worker"],
        ["steps:worker", "--concurrency", "8", "--redis-url=redis://a:b=c@host"],
        ["--concurrency=8", "steps:worker"],
        ["--concurrency=8", "--concurrency", "9"],
        ["--concurrency=", "--prefix", "two words", "--max-stalls", "-1"],
        ["--", "steps:worker"],
        [""],
        [f"--{each.flag}={each.name}" for each in run.FLAGS],
    ],
)
def test_plain_arguments_mean_what_they_would_to_typer(words, environment, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    calls = []
    monkeypatch.setattr(verbs, "serve", lambda app, _, **flags: calls.append({"app": app} | flags))
    CliRunner().invoke(verbs.app, ["run", *words], catch_exceptions=False)
    assert calls == [run.plain_arguments(words)]


@pytest.mark.parametrize(
    "words",
    [
        ["--help"],
        ["steps:worker", "--reload"],
        ["steps:worker", "--concur=8"],
        ["steps:worker", "--concurrency"],
        ["steps:worker", "other:worker"],
        ["--unknown=two words"],
    ],
)
def test_any_others_are_left_to_typer(words):
    assert run.plain_arguments(words) is None
