"""Asks a Redis server what it is, how it is set up, and which other nodes belong with it."""

import asyncio
from dataclasses import dataclass, field, replace
from itertools import compress

from durable_operator.brokers.status import ServerFacts
from durable_operator.model.problems import Problem
from durable_operator.reasons import Reason
from durable_operator.stores.store import TIMEOUT_SECONDS
from durable_pools.queues.errors import BrokerAuthFailed, BrokerError, BrokerRefused
from durable_pools.queues.redis.connection import RedisConnection, fields
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.scripts import WRITE_CHECK
from durable_pools.queues.urls import HostPort

_ALMOST_FULL = 0.9  # of maxmemory
_WRITE_REFUSALS = {
    "OOM": "It is at its maxmemory. Raise that, or drain or purge the largest of the namespaces in "
    "the broker's status.",
    "MISCONF": "It cannot save to its disk. Check that its volume has room, and read its log.",
    "NOREPLICAS": "It has fewer replicas than its min-replicas-to-write. Bring them back.",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class RedisSurvey:
    facts: ServerFacts
    run_id: str | None  # differs between two processes
    replication_id: str | None  # is shared by a primary and its replicas
    is_replica: bool
    write_refusal: Problem | None
    primary: HostPort | None  # that a replica follows
    replicas: frozenset[HostPort]
    sentinels_with_login: frozenset[HostPort]  # those that refuse an anonymous client
    oom_errors: int = field(default=0, compare=False)  # that it has ever given to any client

    @property
    def ids(self) -> frozenset[str]:
        """Two addresses that give one of these lead to the same keys."""
        return frozenset(filter(None, (self.run_id, self.replication_id)))

    @property
    def other_nodes(self) -> frozenset[HostPort]:
        """The other nodes that a pod may have to log in to, now or after a failover."""
        return self.replicas | self.sentinels_with_login | frozenset(filter(None, [self.primary]))


def parse_info(reply: object) -> dict[str, str]:
    """Empty if INFO was refused."""
    lines = reply.decode(errors="replace").splitlines() if isinstance(reply, bytes) else []
    return dict(line.split(":", 1) for line in lines if ":" in line)


async def survey(endpoint: Endpoint, before: RedisSurvey | None = None) -> RedisSurvey:
    """A managed Redis may refuse any of these questions.

    It uses a new connection each time, because the address may now lead to another server.
    """
    async with RedisConnection(endpoint, TIMEOUT_SECONDS) as connection:
        text, settings, default_user = await connection.attempt(
            [
                ("INFO", "server", "memory", "replication", "errorstats"),
                ("CONFIG", "GET", "appendonly", "save", "aclfile", "databases"),
                ("ACL", "GETUSER", "default"),
            ]
        )
        hello = connection.server
        if connection.is_cluster:  # raises unless this node has the prefix's slot
            await connection.attempt([("EXISTS", endpoint.slot_key or "")])
        is_replica = hello["role"] == b"replica"
        write_refusal = None if is_replica else await _write_refusal(connection)
    info = parse_info(text)
    # A Redis that is almost full accepts our check, while it refuses the engines' larger writes.
    oom_errors = int(info.get("errorstat_OOM", "count=0").removeprefix("count="))
    is_almost_full = (
        0 < _ALMOST_FULL * int(info.get("maxmemory", 0)) < int(info.get("used_memory", 0))
    )
    if before and oom_errors > before.oom_errors and is_almost_full:
        write_refusal = write_refusal or _refused("OOM")
    with_login = await _sentinels_with_login(endpoint) if endpoint.master_name else frozenset()
    facts = ServerFacts(
        version=f"{hello['server'].decode()} {hello['version'].decode()}",
        eviction_policy=info.get("maxmemory_policy"),
        sentinels_need_login=bool(with_login),
    )
    if not isinstance(settings, BrokerRefused):
        config = fields(settings)
        persistent = config.get("appendonly") == b"yes" or bool(config.get("save"))
        facts = replace(facts, persistent=persistent, has_acl_file=bool(config.get("aclfile")))
        facts = replace(facts, databases=int(config.get("databases", 0)) or None)
    if hello["mode"] == b"cluster":
        facts = replace(facts, databases=1)
    if isinstance(default_user, list):
        user = fields(default_user)
        can_do_anything = user["commands"] != b"-@all" or bool(user["selectors"])
        is_open = {b"on", b"nopass"} <= {*user["flags"]} and can_do_anything
        facts = replace(facts, default_user_open=is_open)

    replicas = set()
    for number in range(int(info.get("connected_slaves", 0))):
        if line := info.get(f"slave{number}"):
            parts = dict(part.split("=", 1) for part in line.split(","))
            replicas.add(HostPort(parts["ip"], int(parts["port"])))
    primary = None
    if "master_host" in info:
        primary = HostPort(info["master_host"], int(info["master_port"]))
    return RedisSurvey(
        facts=facts,
        run_id=info.get("run_id"),
        replication_id=info.get("master_replid"),
        is_replica=is_replica,
        write_refusal=write_refusal,
        oom_errors=oom_errors,
        primary=primary,
        replicas=frozenset(replicas),
        sentinels_with_login=with_login,
    )


async def _write_refusal(connection: RedisConnection) -> Problem | None:
    """It needs no right to write, so it works for a read-only login too."""
    try:
        await connection.run(WRITE_CHECK)
    except BrokerRefused as refusal:
        return next((_refused(x) for x in _WRITE_REFUSALS if f": {x} " in str(refusal)), None)
    return None


def _refused(code: str) -> Problem:
    message = f"Redis refuses writes, so engines cannot queue steps. {_WRITE_REFUSALS[code]}"
    return Problem(reason=Reason.WRITES_REFUSED, message=message)


async def _sentinels_with_login(endpoint: Endpoint) -> frozenset[HostPort]:
    async def needs_login(host: HostPort) -> bool:
        anonymous = replace(endpoint.node(host), username=None, password=None)
        try:
            async with RedisConnection(anonymous, 1) as connection:
                await connection.call("PING")
        except BrokerError as error:
            return isinstance(error, BrokerAuthFailed)
        return False

    answers = await asyncio.gather(*map(needs_login, endpoint.hosts))
    return frozenset(compress(endpoint.hosts, answers))
