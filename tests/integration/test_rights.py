"""A worker whose Redis user lacks a right says exactly which, and waits for it."""

import json
import re
import shlex
from dataclasses import replace

import pytest

from durable_pools.queues.backend import backend_of
from durable_pools.queues.errors import AclDenied
from durable_pools.settings import Settings
from tests.integration.stores import OPTIONS
from tests.support.sites import on_one_store, on_redis
from tests.support.waiting import throughout, until

pytestmark = on_redis
every_server = pytest.mark.parametrize("server", ["redis-7", "redis", "valkey"], indirect=True)


def fix_in(message):
    return shlex.split(re.search("`(ACL SETUSER .*)`", message)[1])


async def missing(site, needed, given):
    """The rules in the command that the check prints."""
    backend = backend_of(Settings(**site.settings(given)).servers, site.layout)
    queue = backend.queue([site.layout.task_queue("a")], replace(OPTIONS, rights=needed))
    try:
        await queue.check_access()
    except AclDenied as error:
        return set(fix_in(str(error))[3:])
    finally:
        await queue.close()
    return set()


@every_server
async def test_each_right_that_is_missing_is_named_alone(site, server):
    needed = site.layout_at(namespace="x").worker_rights(["it's", 'a"b'], ["flow"])
    assert await missing(site, needed, needed) == set()
    for rule in sorted(needed - {"+evalsha", "+script|load", "+info"}):
        assert await missing(site, needed, needed - {rule}) == {rule}
    assert server.client.acl_log() == []


async def test_a_key_that_may_only_be_read_or_only_written_is_named(site):
    needed = site.layout.worker_rights(["a"], [])
    rule = f"~{site.layout.task_queue('a')}*"
    for part in ("%R", "%W"):
        assert await missing(site, needed, needed - {rule} | {part + rule}) == {rule}


async def test_broader_rules_pass_and_another_namespaces_lack_only_keys_and_channels(site):
    needed = site.layout.worker_rights(["a"], [])
    assert await missing(site, needed, ["~*", "&*", "+@all", "-@dangerous"]) == set()
    elsewhere = site.layout_at(namespace="x").worker_rights(["a"], [])
    assert await missing(site, needed, elsewhere) == needed - elsewhere


@on_one_store
async def test_a_user_that_may_run_no_script_is_told_that_first(site):
    needed = site.layout.worker_rights(["a"], [])
    assert await missing(site, needed, needed - {"+evalsha"}) == {"+evalsha", "+script|load"}


def test_a_worker_claims_nothing_until_the_command_that_it_prints_has_been_run(
    launch, site, bus, server
):
    lacking = {"+time", "+zscore", f"~{site.layout.limit_scope}*"}
    settings = site.settings(site.layout.worker_rights(["echo"], []) - lacking)
    run = bus.dispatch("echo")
    worker = launch("echo", **settings)

    (line,) = until(lambda: [line for line in worker.log.splitlines() if "SETUSER" in line])

    command = fix_in(json.loads(line)["message"])
    assert set(command[3:]) == lacking
    throughout(0.5, lambda: not worker.is_ready and bus.waiting("echo") == 1)
    assert bus.heartbeats() == []  # or the operator would count it as a working pod
    server.client.execute_command(*command)
    assert bus.result(run)["status"] == "completed"
