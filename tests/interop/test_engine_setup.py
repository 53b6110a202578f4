"""What an engine is given: the code that connects it, and its Redis user's rights."""

import json
import subprocess

import pytest

from durable_operator.plugin.engine_code import VARIABLES, Engine, engine_files
from durable_operator.plugin.errors import Refusal
from tests.support import node

FORMS = {
    "nestjs": (Engine.nestjs, "bullmq"),
    "adonisjs on bullmq": (Engine.adonisjs, "bullmq"),
    "adonisjs on its queue": (None, "adonis-queue"),
}


def files_of(form, everything):
    """`everything` has Sentinels that demand a login, and TLS with a client certificate."""
    engine, transport = FORMS[form]
    keys = set(VARIABLES) if everything else {"host", "keyPrefix"}
    keys -= {"keyPrefix"} if transport == "bullmq" else set()
    return engine_files(engine, transport, keys, tls=everything, sentinels_need_login=everything)


@pytest.mark.timeout(300)
@pytest.mark.parametrize("form", ["adonisjs on bullmq", "adonisjs on its queue"])
def test_the_printed_code_passes_a_strict_type_check(node_project, form):
    # A program has one list of Redis connections, so the simpler forms are checked without theirs.
    files = files_of(form, everything=True) | files_of("nestjs", everything=True)
    files["start/plain.ts"] = files_of(form, everything=False)["start/durable_connection.ts"]
    files["src/plain.ts"] = files_of("nestjs", everything=False)["src/durable-transport.ts"]
    files["config/durable.ts"] = f"import env from '#start/env';\n{files['config/durable.ts']}"
    files["start/env.ts"] = "export default {};\n"
    folder = node_project(files)

    options = ["--strict", "--exactOptionalPropertyTypes", "--noEmit", "--skipLibCheck"]
    options += ["--module", "nodenext", "--types", "node", node.FOLDER / "adonis-durable.d.ts"]
    command = node.command("node_modules/typescript/bin/tsc", *options, *files)
    checked = subprocess.run(command, cwd=folder, capture_output=True, text=True)

    assert (checked.stdout, checked.returncode) == ("", 0)


def test_the_printed_sentinels_may_have_any_form_of_address(node_project):
    folder = node_project(files_of("adonisjs on bullmq", everything=True))
    code = "console.log(JSON.stringify((await import('#start/durable_connection')).connection))"
    env = {"DURABLE_REDIS_SENTINELS": "a.infra:1,[fd00::2]:26379"}
    printed = subprocess.check_output([node.node(), "--eval", code], cwd=folder, env=env)
    hosts = [{"host": "a.infra", "port": 1}, {"host": "fd00::2", "port": 26379}]
    assert json.loads(printed)["sentinels"] == hosts


def test_nestjs_is_refused_on_the_transport_that_it_lacks():
    with pytest.raises(Refusal, match="NestJS cannot use the transport adonis-queue"):
        engine_files(Engine.nestjs, "adonis-queue", [], tls=False, sentinels_need_login=False)


def test_an_engine_may_pause_clean_and_inspect_its_queues(server, engine_login, each_bullmq):
    url = f"redis://engine:secret@127.0.0.1:{server.port}"
    command = node.command("administer.mjs", url, "durable-staging-tasks-echo")
    printed = subprocess.check_output(command, timeout=60)
    assert json.loads(printed) == {"paused": 1, "processed": 0, "cleaned": ["1"]}
    assert server.client.acl_log() == []
