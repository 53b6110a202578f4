"""The admin commands, which do for the kubectl plugin what needs the operator's memory or login.

They run in the operator's pod, through `kubectl exec`. So a request and its answer are JSON.
"""

import os
from contextlib import suppress
from dataclasses import replace
from typing import Any

import aiohttp

from durable_operator.api.broker import Grant
from durable_operator.brokers import grants
from durable_operator.brokers.connection import (
    SecretData,
    operator_endpoint,
    secrets_named,
    worker_endpoint,
)
from durable_operator.brokers.databases import recorded_placements
from durable_operator.brokers.keyspace import Footprint, Server
from durable_operator.cluster.client import BROKERS, NAMESPACES, POOLS, SECRETS, Api, Resource
from durable_operator.model.objects import DurableBroker, Json, Key, KubernetesNamespace
from durable_operator.model.parsing import InvalidField
from durable_operator.model.problems import Problem
from durable_operator.stores.factory import driver_of
from durable_operator.stores.other_queues import find_in_other_queues
from durable_operator.stores.redis.register import Register
from durable_operator.stores.store import CommandRefused, StoreDriver
from durable_pools.queues.errors import BrokerError
from durable_pools.queues.layouts import layout_of
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.servers import QueueServer
from durable_pools.wire.names import Address


async def run_command(api: Api, home: str, request: Json) -> Json:
    """`home` is the operator's namespace."""
    try:
        if request["action"] == "traffic":
            return await _traffic(request["namespace"], request["pool"])
        bodies = {Key.of(body).name: body for body in await _all(api, BROKERS)}
        if request["broker"] not in bodies:
            raise CommandRefused(f"there is no DurableBroker {request['broker']}")
        broker = DurableBroker.of(bodies.pop(request["broker"]))
        if isinstance(endpoint := await _endpoint(api, home, broker), Problem):
            raise CommandRefused(endpoint.message)
        listed = (
            each for each in broker.spec.namespaces or () if each.name == request["namespace"]
        )
        grant = next(listed, None) or Grant(name=request["namespace"], **request.get("grant", {}))
        driver = driver_of(endpoint)
        placement = recorded_placements(broker).get(grant.name)
        own_database = placement.database if placement else None
        database = own_database if grant.database is None else grant.database
        if request["action"] == "waiting":
            sealed = await driver.sealed(grants.address_of(broker, grant), database)
            return await driver.waiting(database) | {"sealed": sealed}
        if request["action"] == "find":
            address = grants.address_of(broker, grant)
            backend, layout = driver.backend(address, database), layout_of(address)
            found = await find_in_other_queues(backend, layout, request["run"], request["skip"])
            return {"answer": found.to_wire()}
        if request["action"] == "login":
            workers = worker_endpoint(endpoint, grant, await _secrets(api, home, broker))
            return await _try_login(driver, workers, grants.address_of(broker, grant))

        driver.check_can_purge()
        if why := grants.unusable_name(grant.name):
            raise CommandRefused(f"{grant.name} cannot be an engine namespace: {why}.")
        address = grants.address_of(broker, grant)
        namespaces = [KubernetesNamespace.of(body) for body in await _all(api, NAMESPACES)]
        await _check_no_neighbour_has(address, api, home, broker, namespaces, [*bodies.values()])
        if placement is None or database == own_database:  # and not a predecessor's
            await _check_no_pool_uses(address, api, broker)
        is_granted = address in _addresses(broker, namespaces)
        where = database if is_granted else grant.database
        purged = await driver.purge(address, where, request["action"] == "delete")
        is_in_use = is_granted and database == own_database
        is_over = request["action"] in ("delete", "unregister") and not is_in_use
        if is_over and isinstance(endpoint, Endpoint):
            await Register(endpoint).remove(address, purged["databases"])
        return purged
    except (CommandRefused, BrokerError, ValueError) as error:
        return {"error": str(error)}


async def _traffic(namespace: str, pool: str) -> Json:
    """A pool's recent readings. They are in the memory of the leader, which runs in this pod."""
    if not (port := os.environ.get("DURABLE_HTTP_PORT")):
        raise CommandRefused("set DURABLE_HTTP_PORT to the --http-port of the operator.")
    url, query = f"http://127.0.0.1:{port}/traffic", {"namespace": namespace, "pool": pool}
    try:
        async with aiohttp.request("GET", url, params=query, raise_for_status=True) as response:
            return {"readings": await response.json()}
    except aiohttp.ClientError as error:
        raise CommandRefused(
            f"no leading operator has answered. Try again soon. ({error})"
        ) from None


async def _try_login(driver: StoreDriver, workers: QueueServer | Problem, address: Address) -> Json:
    if isinstance(workers, Problem):
        return {"findings": [("problem", workers.message)]}
    if workers.username is None:
        raise CommandRefused("the broker does not list this namespace, so it has no login to try.")
    return await driver.try_login(workers, address)


async def _all(api: Api, resource: Resource) -> list[Any]:
    return [body async for page in api.pages(resource) for body in page["items"]]


async def _secrets(api: Api, home: str, broker: DurableBroker) -> SecretData:
    found = {name: await api.get(SECRETS, Key(home, name)) for name in secrets_named(broker.spec)}
    return {name: body.get("data", {}) for name, body in found.items() if body}


async def _endpoint(api: Api, home: str, broker: DurableBroker) -> QueueServer | Problem:
    return operator_endpoint(broker.spec, await _secrets(api, home, broker))


async def _check_no_neighbour_has(
    address: Address,
    api: Api,
    home: str,
    broker: DurableBroker,
    namespaces: list[KubernetesNamespace],
    other_bodies: list[Json],
) -> None:
    """The keys must be no other namespace's, on this broker or on one that may share its server."""
    own = Footprint(seniority=broker.meta.seniority, server=await _server(api, home, broker))
    siblings = _addresses(broker, namespaces) - {address}
    neighbours = [Footprint(seniority=own.seniority, server=own.server, addresses=siblings)]
    for body in other_bodies:
        try:
            other = DurableBroker.of(body)
        except InvalidField:  # an invalid broker has no prefix, and so no keys
            continue
        theirs = Footprint(seniority=other.meta.seniority, addresses=_addresses(other, namespaces))
        if theirs.keys.overlap(address):
            neighbours.append(replace(theirs, server=await _server(api, home, other)))
    if objection := grants.objection_to(address, own, neighbours):
        raise CommandRefused(f"those keys may be another namespace's. {objection.problem.message}")


def _addresses(broker: DurableBroker, namespaces: list[KubernetesNamespace]) -> frozenset[Address]:
    """The addresses that the broker has granted or, if its status is stale, could grant."""
    if broker.status.get("observedGeneration") == broker.meta.generation:
        return grants.recorded_footprint(broker, namespaces).addresses
    alone = grants.resolve(broker, namespaces, Footprint(seniority=broker.meta.seniority), [])
    return grants.granted_addresses(alone)


async def _server(api: Api, home: str, broker: DurableBroker) -> Server:
    ids: frozenset[str] = frozenset()
    if not isinstance(endpoint := await _endpoint(api, home, broker), Problem):
        with suppress(BrokerError):  # a server that gives no id could be any server
            ids = await driver_of(endpoint).server_ids()
    return grants.server_of(broker, ids, identified=bool(ids))


async def _check_no_pool_uses(address: Address, api: Api, broker: DurableBroker) -> None:
    prefixes = tuple(each.name for each in layout_of(address).reserved_names() if each.is_prefix)
    name = address.namespace
    for pool in await _all(api, POOLS):
        spec = pool["spec"]
        queues = pool.get("status", {}).get("queues", ())
        shares = any(queue["key"].startswith(prefixes) for queue in queues)
        if shares or (spec["broker"], spec["namespace"]) == (broker.name, name):
            raise CommandRefused(f"pool {Key.of(pool)} uses namespace {name}. Delete it first.")
