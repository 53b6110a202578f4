"""The admin commands: what the kubectl plugin needs of the operator, or done with its own login.

They run where the operator does. A request and its answer cross `kubectl exec`, and so are JSON.
"""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import aiohttp

from durable_operator.api.broker import Grant
from durable_operator.brokers import grants
from durable_operator.brokers.connection import (
    SecretData,
    in_database_of,
    operator_endpoint,
    secrets_named,
    worker_endpoint,
)
from durable_operator.brokers.keyspace import Footprint, Server
from durable_operator.cluster.client import BROKERS, NAMESPACES, POOLS, SECRETS, Api, Resource
from durable_operator.model.objects import Broker, Json, Key, Namespace
from durable_operator.model.parsing import InvalidField
from durable_operator.model.problems import Problem
from durable_operator.stores.redis.survey import survey
from durable_pools.queues.errors import BrokerError
from durable_pools.queues.layouts import LAYOUTS, layout_of
from durable_pools.queues.postgres.database import Database
from durable_pools.queues.readings import Query
from durable_pools.queues.redis.connection import Connection
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.layout import RedisLayout
from durable_pools.queues.servers import QueueServer
from durable_pools.queues.transports import TRANSPORTS
from durable_pools.wire.names import Address

_SCAN_PAGES = 200  # of about a thousand keys
_MAX_QUEUES = 2000


class _Impossible(Exception):
    pass


async def run_command(api: Api, home: str, request: Json) -> Json:
    """`home` is the operator's namespace."""
    try:
        if request["action"] == "traffic":
            return await _traffic(request["namespace"], request["pool"])
        bodies = {Key.of(body).name: body for body in await _all(api, BROKERS)}
        if request["broker"] not in bodies:
            raise _Impossible(f"there is no DurableBroker {request['broker']}")
        broker = Broker.of(bodies.pop(request["broker"]))
        if isinstance(endpoint := await _endpoint(api, home, broker), Problem):
            raise _Impossible(endpoint.message)
        listed = (
            each for each in broker.spec.namespaces or () if each.name == request["namespace"]
        )
        grant = next(listed, None) or Grant(name=request["namespace"], **request.get("grant", {}))
        if isinstance(endpoint, Database):
            login = worker_endpoint(endpoint, grant, await _secrets(api, home, broker))
            return await _on_postgres(request["action"], endpoint, login)
        if request["action"] == "waiting":
            return await _waiting({endpoint, in_database_of(grant, endpoint)})

        if why := grants.unusable_name(grant.name):
            raise _Impossible(f"{grant.name} cannot be an engine namespace: {why}.")
        address = grants.address_of(broker, grant)
        await _check_no_neighbour_has(address, api, home, broker, list(bodies.values()))
        await _check_no_pool_uses(address, api, broker)
        delete = request["action"] == "delete"
        return await _keys(in_database_of(grant, endpoint), layout_of(address), delete)
    except (_Impossible, BrokerError, ValueError) as error:
        return {"error": str(error)}


async def _traffic(namespace: str, pool: str) -> Json:
    """It is in the memory of the leader, which runs beside this command."""
    if not (port := os.environ.get("DURABLE_HTTP_PORT")):
        raise _Impossible("set DURABLE_HTTP_PORT to the --http-port of the operator.")
    url, query = f"http://127.0.0.1:{port}/traffic", {"namespace": namespace, "pool": pool}
    try:
        async with aiohttp.request("GET", url, params=query, raise_for_status=True) as response:
            return {"readings": await response.json()}
    except aiohttp.ClientError as error:
        raise _Impossible(f"no leading operator has answered. Try again soon. ({error})") from None


async def _on_postgres(action: str, operators: Database, workers: QueueServer | Problem) -> Json:
    from durable_operator.stores.postgres import diagnosis  # see stores/factory.py

    if action == "waiting":
        return await diagnosis.waiting(operators)
    if action != "login":
        raise _Impossible(
            "purge is only for Redis: the jobs table is the app's, and so is its upkeep."
        )
    if isinstance(workers, Problem):
        return {"findings": [("problem", workers.message)]}
    assert isinstance(workers, Database)
    if workers.username is None:
        raise _Impossible("the broker does not list this namespace, so it has no login to try.")
    return await diagnosis.try_login(workers)


async def _all(api: Api, resource: Resource) -> list[Any]:
    return [body async for page in api.pages(resource) for body in page["items"]]


async def _secrets(api: Api, home: str, broker: Broker) -> SecretData:
    found = {name: await api.get(SECRETS, Key(home, name)) for name in secrets_named(broker.spec)}
    return {name: body.get("data", {}) for name, body in found.items() if body}


async def _endpoint(api: Api, home: str, broker: Broker) -> QueueServer | Problem:
    return operator_endpoint(broker.spec, await _secrets(api, home, broker))


async def _waiting(endpoints: set[Endpoint]) -> Json:
    """The task queues that have work, on either transport and under any prefix."""
    queues, complete = [], True
    for endpoint in endpoints:
        async with Connection(endpoint) as connection:
            observers = {name: each.observer(connection) for name, each in TRANSPORTS.items()}
            sightings, pages = set(), 0
            async for keys in observers["bullmq"].scan("*tasks*"):
                seen = ((name, kind.sight(key)) for key in keys for name, kind in LAYOUTS.items())
                sightings |= {(name, sighting) for name, sighting in seen if sighting}
                if (pages := pages + 1) >= _SCAN_PAGES or len(sightings) > _MAX_QUEUES:
                    complete = False
                    break
            for transport, sighting in sorted(sightings):
                (reading,) = await observers[transport].read([Query(sighting.queue)])
                where = {"transport": transport, "database": endpoint.db, **sighting._asdict()}
                queues.append(where | {"waiting": reading.waiting})
    return {"queues": queues, "complete": complete}


async def _check_no_neighbour_has(
    address: Address, api: Api, home: str, broker: Broker, other_bodies: list[Json]
) -> None:
    """The keys must be no other namespace's, on this broker or on one that may share its server."""
    namespaces = [Namespace.of(body) for body in await _all(api, NAMESPACES)]
    own = Footprint(broker.meta.seniority, await _server(api, home, broker))
    siblings = _addresses(broker, namespaces) - {address}
    neighbours = [Footprint(own.seniority, own.server, siblings)]
    for body in other_bodies:
        try:
            other = Broker.of(body)
        except InvalidField:  # it has no keys, since no prefix can be made of it
            continue
        theirs = Footprint(other.meta.seniority, addresses=_addresses(other, namespaces))
        if theirs.keys.overlap(address):
            neighbours.append(replace(theirs, server=await _server(api, home, other)))
    if objection := grants.objection_to(address, own, neighbours):
        raise _Impossible(f"those keys may be another namespace's. {objection.problem.message}")


def _addresses(broker: Broker, namespaces: list[Namespace]) -> frozenset[Address]:
    """Those that the broker has granted or, if the operator has not said, those that it could."""
    if broker.status.get("observedGeneration") == broker.meta.generation:
        return grants.recorded_footprint(broker, namespaces).addresses
    alone = grants.resolve(broker, namespaces, Footprint(broker.meta.seniority), [])
    return grants.granted_addresses(alone)


async def _server(api: Api, home: str, broker: Broker) -> Server:
    ids: frozenset[str] = frozenset()
    if isinstance(endpoint := await _endpoint(api, home, broker), Endpoint):
        with suppress(BrokerError):  # it is then taken to be possibly any server
            ids = (await survey(endpoint)).ids
    return grants.server_of(broker, ids, identified=bool(ids))


async def _check_no_pool_uses(address: Address, api: Api, broker: Broker) -> None:
    patterns, name = layout_of(address).key_patterns(), address.namespace
    for pool in await _all(api, POOLS):
        spec, keys = pool["spec"], (q["key"] for q in pool.get("status", {}).get("queues", ()))
        shares = any(fnmatchcase(key, pattern) for key in keys for pattern in patterns)
        if shares or (spec["broker"], spec["namespace"]) == (broker.name, name):
            raise _Impossible(f"pool {Key.of(pool)} uses namespace {name}. Delete it first.")


async def _keys(endpoint: Endpoint, layout: RedisLayout, delete: bool) -> Json:
    """How many keys there are for each pattern, with a few of their names."""
    counts, samples = Counter[str](), list[str]()
    async with Connection(endpoint) as connection:
        observer = TRANSPORTS[layout.address.transport].observer(connection)
        for pattern in layout.key_patterns():
            async for keys in observer.scan(pattern):
                if keys:
                    samples += keys[: max(5 - counts[pattern], 0)]
                    counts[pattern] += (
                        await connection.call("UNLINK", *keys) if delete else len(keys)
                    )
    return {"database": endpoint.db, "counts": counts, "samples": samples}
