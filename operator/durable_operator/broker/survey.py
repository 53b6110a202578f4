"""Asks a Redis server what it is, how it is set up, and which other nodes belong with it."""

import asyncio
from dataclasses import dataclass, replace
from itertools import compress

from durable_operator.plan.broker_status import ServerFacts
from durable_pools.queues.errors import BrokerAuthFailed, BrokerError, BrokerRefused
from durable_pools.queues.redis.connection import Connection, fields
from durable_pools.queues.redis.endpoint import Endpoint, Host


@dataclass(frozen=True, slots=True)
class Survey:
    facts: ServerFacts
    run_id: str | None  # tells whether two addresses are one server
    replicas: frozenset[Host]
    guarded_sentinels: frozenset[Host]  # those that demand a login


def parse_info(reply: object) -> dict[str, str]:
    lines = reply.decode(errors="replace").splitlines() if isinstance(reply, bytes) else []
    return dict(line.split(":", 1) for line in lines if ":" in line)


async def survey(connection: Connection) -> Survey:
    """A managed Redis may refuse any of these questions."""
    text, settings, default_user = await connection.attempt(
        [
            ("INFO", "server", "memory", "replication"),
            ("CONFIG", "GET", "appendonly", "save", "aclfile"),
            ("ACL", "GETUSER", "default"),
        ]
    )
    info = parse_info(text)
    facts = ServerFacts(
        f"{connection.server['server'].decode()} {connection.server['version'].decode()}",
        info.get("maxmemory_policy"),
    )
    if not isinstance(settings, BrokerRefused):
        config = fields(settings)
        persistent = config.get("appendonly") == b"yes" or bool(config.get("save"))
        facts = replace(facts, persistent=persistent, has_acl_file=bool(config.get("aclfile")))
    if isinstance(default_user, list):
        facts = replace(
            facts, default_user_open={b"on", b"nopass"} <= {*fields(default_user)["flags"]}
        )

    replicas = set()
    for number in range(int(info.get("connected_slaves", 0))):
        if line := info.get(f"slave{number}"):
            parts = dict(part.split("=", 1) for part in line.split(","))
            replicas.add(Host(parts["ip"], int(parts["port"])))
    guarded = (
        await _guarded_sentinels(connection.endpoint)
        if connection.endpoint.master_name
        else frozenset()
    )
    facts = replace(facts, sentinels_need_login=bool(guarded))
    return Survey(facts, info.get("run_id"), frozenset(replicas), guarded)


async def _guarded_sentinels(endpoint: Endpoint) -> frozenset[Host]:
    async def is_guarded(host: Host) -> bool:
        try:
            async with Connection(
                replace(endpoint.node(host), username=None, password=None), 1
            ) as connection:
                await connection.call("PING")
        except BrokerError as error:
            return isinstance(error, BrokerAuthFailed)
        return False

    answers = await asyncio.gather(*map(is_guarded, endpoint.hosts))
    return frozenset(compress(endpoint.hosts, answers))
