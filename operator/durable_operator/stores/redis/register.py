"""The register in each Redis database, which lists the namespaces that were placed there.

`brokers/databases.py` says what it is for. It is a hash that no tenant may read or write, with the
namespace's prefix as each field.
"""

from collections.abc import Collection

from durable_operator.brokers.occupancy import KeySearch, Occupant
from durable_operator.stores.redis.owners import KeyOwners
from durable_operator.stores.redis.survey import parse_info
from durable_operator.stores.store import TIMEOUT_SECONDS
from durable_pools.queues.errors import BrokerRefused
from durable_pools.queues.redis.connection import Command, RedisConnection
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.scripts import MEASURE
from durable_pools.wire.names import Address

_KEYS_PER_SCAN = 1000


class Register:
    """Each call makes a connection of its own, since they are rare."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    async def enter(self, occupants: Collection[Occupant]) -> None:
        async with self._connection() as connection:
            for each in occupants:
                await connection.select(each.database)
                field = _field(each.address)
                await connection.call("HSET", self._key(each.address), field, each.entry or "")

    async def remove(self, address: Address, databases: Collection[int]) -> None:
        """A database that this leaves empty can be given to another namespace."""
        async with self._connection() as connection:
            for database in databases:
                await connection.select(database)
                await connection.attempt([("HDEL", self._key(address), _field(address))])

    async def search(self, addresses: frozenset[Address]) -> KeySearch:
        """If Redis will not say, each of them is taken to have keys, and so stays where it is."""
        try:
            in_use, entries = await self.entries(addresses)
            with_keys = await self._with_keys(addresses)
        except BrokerRefused as refusal:
            if "BUSY" in str(refusal):
                raise
            return KeySearch(asked=addresses, with_keys=addresses)
        return KeySearch(asked=addresses, in_use=in_use, with_keys=with_keys, entries=entries)

    async def entries(
        self, addresses: Collection[Address]
    ) -> tuple[frozenset[int], dict[Address, dict[int, str]]]:
        """The databases that have any key, and the entries of these addresses, by database."""
        by_field = {_field(each).encode(): each for each in addresses}
        found: dict[Address, dict[int, str]] = {}
        async with self._connection() as connection:
            keyspace = parse_info(await connection.call("INFO", "keyspace"))
            in_use = sorted(int(name[2:]) for name in keyspace if name[2:].isdecimal())
            commands: list[Command] = []
            for database in in_use:
                commands += [("SELECT", database), ("HGETALL", self._key(next(iter(addresses))))]
            replies = await connection.attempt(commands)
        for database, selected, pairs in zip(in_use, replies[::2], replies[1::2], strict=True):
            if not (isinstance(selected, BrokerRefused) or isinstance(pairs, BrokerRefused)):
                for field, uid in zip(pairs[::2], pairs[1::2], strict=True):
                    if field in by_field:
                        found.setdefault(by_field[field], {})[database] = uid.decode()
        return frozenset(in_use), found

    async def _with_keys(self, addresses: Collection[Address]) -> frozenset[Address]:
        owners = KeyOwners(addresses)
        unseen = set(owners.layouts)
        async with self._connection() as connection:
            cursor = None
            while unseen and cursor != b"0":
                arguments = (self._endpoint.db, cursor or 0, _KEYS_PER_SCAN)
                cursor, stems = await connection.run(MEASURE, "stems", *arguments)
                unseen.difference_update(map(owners.of, stems))
        return frozenset(each for each in addresses if each.namespace not in unseen)

    def _key(self, address: Address) -> str:
        """On a Redis Cluster, the prefix's hash tag puts it on the broker's node."""
        return f"durable-pools:namespaces{address.prefix if self._endpoint.slot_key else ''}"

    def _connection(self) -> RedisConnection:
        return RedisConnection(self._endpoint, TIMEOUT_SECONDS)


def _field(address: Address) -> str:
    return f"{address.transport} {address.key_prefix}{address.effective_prefix}"
