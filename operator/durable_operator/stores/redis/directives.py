"""Writes pools' Directives to Redis."""

from durable_operator.stores.directives import EMPTY, UNWANTED_TTL_SECONDS, Documents
from durable_pools.queues.errors import AclDenied, BrokerRefused
from durable_pools.queues.redis.connection import Command, RedisConnection
from durable_pools.queues.redis.layout import DIRECTIVES_FIELD


async def put_documents(connection: RedisConnection, documents: Documents, known: set[str]) -> None:
    """An empty or unwanted document is written only over an earlier one, and then expires.

    `known` is the keys that have been seen to hold a document, and is updated. A login that may
    not look at any other key is taken to have never written it, so a read-only login is no fault.
    """
    found = await connection.attempt([("EXISTS", key) for key in documents])
    commands: list[Command] = []
    for (key, text), exists in zip(documents.items(), found, strict=True):
        if exists == 1:
            known.add(key)
        if text not in (None, EMPTY):
            commands += [("HSET", key, DIRECTIVES_FIELD, text), ("PERSIST", key)]
        elif exists == 1:
            commands += [("HSET", key, DIRECTIVES_FIELD, text)] if text else []
            commands.append(("EXPIRE", key, UNWANTED_TTL_SECONDS))
        elif isinstance(exists, BrokerRefused) and (
            key in known or not isinstance(exists, AclDenied)
        ):
            raise exists
    await connection.pipeline(commands)
    known.difference_update(documents)
    known.update(key for key, text in documents.items() if text not in (None, EMPTY))
