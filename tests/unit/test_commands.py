"""`durable-pools init` and `manifest`, and the `--input` of both `send` commands."""

import io
import sys
from types import SimpleNamespace

import durable_worker
import pytest
import yaml
from hypothesis import example, given, strategies
from typer.testing import CliRunner

from durable_operator.api.base import API_VERSION
from durable_operator.api.crds import POOL
from durable_operator.api.pool import PoolSpec
from durable_pools import Limit, Worker
from durable_pools.cli import pool_file, verbs
from durable_pools.step_input import read_input


def command(*arguments):
    return CliRunner().invoke(verbs.app, list(map(str, arguments)), catch_exceptions=False)


def test_init_overwrites_nothing_and_writes_no_half_of_a_project(tmp_path):
    (tmp_path / "Dockerfile").write_text("mine")
    done = command("init", tmp_path)
    assert (done.exit_code, "already has Dockerfile" in done.stderr) == (2, True)
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"Dockerfile": "mine"}
    assert "cannot be made" in command("init", tmp_path / "Dockerfile").stderr


def test_the_dockerfile_has_the_chosen_base_and_installs_before_it_copies_the_code(tmp_path):
    assert command("init", tmp_path / "a b", "--worker-image=r.example.com:5000/w:1").exit_code == 0
    text = (tmp_path / "a b" / "Dockerfile").read_text()
    assert text.startswith("ARG WORKER_IMAGE=r.example.com:5000/w:1\nFROM ${WORKER_IMAGE}\n")
    assert text.index("pip install") < text.index(" . .\n") < text.index("compileall")


def app(*names, limits=()):
    worker = Worker()
    for name in names:
        worker.step(name, limits=limits)(lambda: None)
    return worker


@pytest.fixture
def manifest(monkeypatch):
    """Returns the pool, or else the error."""

    def of(workers, *arguments, image="registry.example.com/shop:1"):
        monkeypatch.setattr(sys, "path", [*sys.path])
        monkeypatch.setitem(sys.modules, "shop", SimpleNamespace(workers=workers))
        done = command("manifest", "shop:workers", f"--image={image}", *arguments)
        assert bool(done.exit_code) == (done.stdout == "")
        return done.stderr if done.exit_code else yaml.safe_load(done.stdout)

    return of


def test_the_pool_has_the_apps_steps_workflows_limits_and_address(manifest):
    sdk = durable_worker.Worker(namespace="staging", partition="acme")
    sdk.workflow("checkout")(lambda ctx, order: None)
    limited = app("b", "a", limits=[Limit("api", concurrency=4, rate="5/s"), Limit("pause")])

    pool = manifest([limited, app("free"), sdk])

    assert (pool["apiVersion"], pool["kind"]) == (API_VERSION, POOL.kind)
    assert pool["spec"] == {
        "namespace": "staging",
        "partition": "acme",
        "steps": ["a", "b", "free"],
        "workflows": ["checkout"],
        "limits": [
            {"name": "api", "steps": ["a", "b"], "concurrency": 4, "rate": "5/s"},
            {"name": "pause", "steps": ["a", "b"]},
        ],
        "worker": {"image": "registry.example.com/shop:1", "app": "shop:workers"},
    }
    assert PoolSpec(**pool["spec"]).model_dump(by_alias=True, exclude_unset=True) == pool["spec"]


def test_a_pool_of_some_steps_has_only_their_limits(manifest):
    workers = [app("gpu", limits=[Limit("cards", concurrency=2)]), app("a", "b")]
    spec = manifest(workers, "--steps=a, b", "--broker=eu", "--engine-namespace=pr-1")["spec"]
    del spec["worker"]
    assert spec == {"broker": "eu", "namespace": "pr-1", "steps": ["a", "b"]}


@pytest.mark.parametrize(
    ("image", "name"),
    [
        ("greeter", "greeter"),
        ("localhost:5000/team/pdf_tools.v2:1.4", "pdf-tools-v2"),
        (f"r.example.com/a:1@sha256:{'0' * 64}", "a"),
        ("r.example.com/007", "007"),
    ],
)
def test_a_pool_is_named_after_its_image(manifest, image, name):
    pool = manifest(app("a"), image=image)
    assert (pool["metadata"], pool["spec"]["worker"]["image"]) == ({"name": name}, image)


@given(strategies.text(min_size=1).filter(str.isprintable) | strategies.text("aeEn01.:#-_'\"{~"))
@example("no")
@example("N")
@example("Null")
@example("1e3")
@example("a:")
@example("2026-01-02")
def test_any_name_stays_that_text_in_yaml(name):
    assert yaml.safe_load(f"- {pool_file._scalar(name)}") == [name]


@pytest.mark.parametrize(
    ("workers", "arguments", "message"),
    [
        (app("a"), ["--image="], "--image is ''"),
        (app("a"), ["--image=shop:"], "--image is 'shop:'"),
        (app("a"), ["--image=/shop:1"], "--image is '/shop:1'"),
        (app("a"), ["--name=My Pool"], "cannot be named 'My Pool'"),
        (app("a"), ["--steps=b"], "has no step b; it has a"),
        (app(), [], "the app has no steps"),
        (app("a" * 201), [], "up to 200 characters"),
        (app(*map(str, range(201))), [], "201 steps, and a pool serves up to 200"),
        ([app(f"s{n}", limits=[Limit(f"l{n}")]) for n in range(33)], [], "has 33 limits"),
        (
            [app("a"), durable_worker.Worker(namespace="x"), durable_worker.Worker(namespace="y")],
            [],
            "choose it with --engine-namespace",
        ),
    ],
)
def test_what_no_pool_could_hold_is_refused_with_the_cause(manifest, workers, arguments, message):
    assert message in manifest(workers, *arguments)


def test_the_manifests_bounds_are_those_of_the_schema():
    steps = POOL.schema()["properties"]["spec"]["properties"]["steps"]
    bounds = pool_file.MAX_NAMES, pool_file.MAX_NAME_LENGTH
    assert (steps["maxItems"], steps["items"]["maxLength"]) == bounds


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_an_input_file_is_read_as_any_editor_saves_it(tmp_path, monkeypatch, encoding):
    data = '\r\n{\r\n\t"name": "Zoë 🎉",\r\n\t"n": [1, 0.1, null]\r\n}\r\n'.encode(encoding)
    (tmp_path / "in put.json").write_bytes(data)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    for argument in (f"@{tmp_path}/in put.json", "@~/in put.json", "@-"):
        assert read_input(argument) == {"name": "Zoë 🎉", "n": [1, 0.1, None]}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is not JSON: it is empty"),
        (b'{\n"a": "\xe9"}', "is not UTF-8 at line 2"),
        (b'{"a": 1,\n}', "is not JSON: .* at line"),
        (b'{"a": 1}\n{"a": 2}', "Extra data at line 2"),
        (b'{"a": 1, "b": 2, "a": 3}', "has the key 'a' twice"),
        (b'{"a": NaN}', r"input\.a"),
        (b'{"a": 1e999}', r"input\.a"),
        (b'{"id": 9007199254740993}', r"input\.id"),
        (b"[" * 100_000, "nested deeper"),
        (b" " * (2**25 + 1), "is over 32 MiB"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_input_that_cannot_cross_exactly_is_refused_with_the_cause(tmp_path, data, message):
    (file := tmp_path / "input.json").write_bytes(data)
    with pytest.raises(ValueError, match=f"^--input @{file} .*{message}"):
        read_input(f"@{file}")


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("Ada", "Put single quotes around it"),
        ("x" * 5000, "Put single quotes around it"),
        (__file__, "To send that file, write --input @"),
        ("@nowhere.json", "cannot be read: No such file"),
        ("@.", "cannot be read: Is a directory"),
        ("@", "names no file"),
    ],
    ids=lambda each: each[-20:],
)
def test_a_slip_in_the_input_gets_its_fix(argument, message):
    with pytest.raises(ValueError, match=message):
        read_input(argument)
