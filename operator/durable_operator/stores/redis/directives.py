"""Writes pools' Directives to Redis."""

from durable_operator.stores.directives import EMPTY, LEFT_BEHIND, Documents
from durable_pools.queues.redis.connection import Command, Connection
from durable_pools.queues.redis.layout import DIRECTIVES_FIELD


async def put_documents(connection: Connection, documents: Documents) -> None:
    found = await connection.attempt([("EXISTS", key) for key in documents])
    commands: list[Command] = []
    for (key, text), exists in zip(documents.items(), found, strict=True):
        if text not in (None, EMPTY):
            commands += [("HSET", key, DIRECTIVES_FIELD, text), ("PERSIST", key)]
        elif exists == 1:
            commands += [("HSET", key, DIRECTIVES_FIELD, text)] if text else []
            commands.append(("EXPIRE", key, LEFT_BEHIND))
    await connection.pipeline(commands)
