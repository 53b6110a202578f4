"""Asks a Redis server what it is, how it is set up, and which other nodes belong with it."""

import asyncio
from dataclasses import dataclass, replace
from itertools import compress

from durable_operator.brokers.status import ServerFacts
from durable_operator.stores.store import TIMEOUT
from durable_pools.queues.errors import BrokerAuthFailed, BrokerError, BrokerRefused
from durable_pools.queues.redis.connection import Connection, fields
from durable_pools.queues.redis.endpoint import Endpoint, Host


@dataclass(frozen=True, slots=True)
class Survey:
    facts: ServerFacts
    run_id: str | None  # differs between two processes
    replication_id: str | None  # is shared by a primary and its replicas
    is_replica: bool
    primary: Host | None  # that a replica follows
    replicas: frozenset[Host]
    guarded_sentinels: frozenset[Host]  # those that demand a login

    @property
    def ids(self) -> frozenset[str]:
        """Two addresses that give one of these lead to the same keys."""
        return frozenset(filter(None, (self.run_id, self.replication_id)))

    @property
    def other_nodes(self) -> frozenset[Host]:
        """Those that a pod may have to log in to, now or after a failover."""
        return self.replicas | self.guarded_sentinels | frozenset(filter(None, [self.primary]))


def parse_info(reply: object) -> dict[str, str]:
    """Empty if INFO was refused."""
    lines = reply.decode(errors="replace").splitlines() if isinstance(reply, bytes) else []
    return dict(line.split(":", 1) for line in lines if ":" in line)


async def survey(endpoint: Endpoint) -> Survey:
    """A managed Redis may refuse any of these questions.

    It connects anew, because an address may lead elsewhere while an old connection lasts.
    """
    async with Connection(endpoint, TIMEOUT) as connection:
        text, settings, default_user = await connection.attempt(
            [
                ("INFO", "server", "memory", "replication"),
                ("CONFIG", "GET", "appendonly", "save", "aclfile"),
                ("ACL", "GETUSER", "default"),
            ]
        )
        hello = connection.server
    info = parse_info(text)
    guarded = await _guarded_sentinels(endpoint) if endpoint.master_name else frozenset()
    facts = ServerFacts(
        f"{hello['server'].decode()} {hello['version'].decode()}",
        info.get("maxmemory_policy"),
        sentinels_need_login=bool(guarded),
    )
    if not isinstance(settings, BrokerRefused):
        config = fields(settings)
        persistent = config.get("appendonly") == b"yes" or bool(config.get("save"))
        facts = replace(facts, persistent=persistent, has_acl_file=bool(config.get("aclfile")))
    if isinstance(default_user, list):
        is_open = {b"on", b"nopass"} <= {*fields(default_user)["flags"]}
        facts = replace(facts, default_user_open=is_open)

    replicas = set()
    for number in range(int(info.get("connected_slaves", 0))):
        if line := info.get(f"slave{number}"):
            parts = dict(part.split("=", 1) for part in line.split(","))
            replicas.add(Host(parts["ip"], int(parts["port"])))
    return Survey(
        facts,
        info.get("run_id"),
        info.get("master_replid"),
        hello["role"] == b"replica",
        Host(info["master_host"], int(info["master_port"])) if "master_host" in info else None,
        frozenset(replicas),
        guarded,
    )


async def _guarded_sentinels(endpoint: Endpoint) -> frozenset[Host]:
    async def is_guarded(host: Host) -> bool:
        anonymous = replace(endpoint.node(host), username=None, password=None)
        try:
            async with Connection(anonymous, 1) as connection:
                await connection.call("PING")
        except BrokerError as error:
            return isinstance(error, BrokerAuthFailed)
        return False

    answers = await asyncio.gather(*map(is_guarded, endpoint.hosts))
    return frozenset(compress(endpoint.hosts, answers))
