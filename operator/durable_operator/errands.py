"""What the kubectl plugin needs done in Redis. It runs where the operator does, as the operator.

A request and its answer are JSON, since they cross `kubectl exec`.
"""

from collections import Counter
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from durable_operator.api.broker import Grant
from durable_operator.cluster.client import BROKERS, NAMESPACES, POOLS, SECRETS, Api, Resource
from durable_operator.plan import grants
from durable_operator.plan.admission import tenant_endpoint
from durable_operator.plan.connection import operator_endpoint, secrets_named
from durable_operator.plan.objects import Broker, Json, Key, Namespace
from durable_operator.plan.problems import Problem
from durable_pools.queues.errors import BrokerError
from durable_pools.queues.layouts import LAYOUTS, layout_of
from durable_pools.queues.readings import Query
from durable_pools.queues.redis.connection import Connection
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.redis.layout import RedisLayout
from durable_pools.queues.transports import TRANSPORTS

_SCAN_PAGES = 200  # of about a thousand keys
_MAX_QUEUES = 2000


class _Impossible(Exception):
    pass


async def run_errand(api: Api, home: str, request: Json) -> Json:
    try:
        brokers = [Broker.of(body) for body in await _all(api, BROKERS)]
        broker = next((each for each in brokers if each.name == request["broker"]), None)
        if broker is None:
            raise _Impossible(f"there is no DurableBroker {request['broker']}")
        found = {n: await api.get(SECRETS, Key(home, n)) for n in secrets_named(broker.spec)}
        vault = {name: body.get("data", {}) for name, body in found.items() if body}
        if isinstance(endpoint := operator_endpoint(broker.spec, vault), Problem):
            raise _Impossible(endpoint.message)
        listed = (
            each for each in broker.spec.namespaces or () if each.name == request["namespace"]
        )
        grant = next(listed, None) or Grant(name=request["namespace"], **request.get("grant", {}))
        if request["action"] == "waiting":
            return await _waiting({endpoint, tenant_endpoint(endpoint, grant)})
        layout = await _unused(api, brokers, broker, grant)
        return await _keys(tenant_endpoint(endpoint, grant), layout, request["action"] == "delete")
    except (_Impossible, BrokerError, ValueError) as error:
        return {"error": str(error)}


async def _all(api: Api, resource: Resource) -> list[Any]:
    return [body async for page in api.pages(resource) for body in page["items"]]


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


async def _unused(api: Api, brokers: list[Broker], broker: Broker, grant: Grant) -> RedisLayout:
    """The namespace's layout, if its keys are no pool's and no other namespace's."""
    namespaces = [Namespace.of(body) for body in await _all(api, NAMESPACES)]
    servers = {each.name: [each.spec.redis.model_dump_json()] for each in brokers}
    if grant.name not in grants.resolve(brokers, namespaces, servers)[broker.name].granted:
        # It would be refused if it were asked for now, exactly when its keys are another's.
        spec = broker.spec.model_copy(update={"namespaces": [grant], "self_service": None})
        meta = replace(broker.meta, key=Key("", f"{broker.name} "), created=float("inf"))
        asked = replace(broker, meta=meta, spec=spec)
        servers[asked.name] = servers[broker.name]
        for why in grants.resolve([*brokers, asked], namespaces, servers)[
            asked.name
        ].refused.values():
            raise _Impossible(why)

    layout = layout_of(grants.address_of(broker, grant))
    for pool in await _all(api, POOLS):
        spec, keys = pool["spec"], (q["key"] for q in pool.get("status", {}).get("queues", ()))
        shares = any(fnmatchcase(key, each) for key in keys for each in layout.key_patterns())
        if shares or (spec["broker"], spec["namespace"]) == (broker.name, grant.name):
            raise _Impossible(f"pool {Key.of(pool)} uses namespace {grant.name}. Delete it first.")
    return layout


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
