"""The real controllers, between an API server and a Redis that are held in memory.

Time is virtual, so a test can wait for minutes and takes milliseconds. tests/e2e/operator has the
same controllers on real servers.
"""

import asyncio
import copy
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

from durable_operator.brokers.occupancy import KeySearch
from durable_operator.brokers.status import Health, ServerFacts
from durable_operator.cluster import client
from durable_operator.cluster.cache import Cache
from durable_operator.cluster.client import ApiError
from durable_operator.cluster.secrets import BrokerSecrets
from durable_operator.controllers.manager import Manager
from durable_operator.metrics import OperatorMetrics
from durable_operator.model.identity import owner_of
from durable_operator.model.objects import MANAGER, ROLLED_BACK_LABEL, Key
from durable_operator.model.problems import Problem, find_condition, timestamp
from durable_operator.model.users import FoundUser
from durable_operator.pools.merge import merge
from durable_operator.pools.observation import Observation
from durable_pools.queues.readings import LimitReading, QueueReading
from tests.e2e.tenant import merged
from tests.support.objects import INSTALLATION

EPOCH = 1_800_000_000
HOME = "shop"
ROLLING = {"strategy": "Rolling"}  # for a test of what an edit does once it is applied


def now():
    return EPOCH + asyncio.get_running_loop().time()


class Api:
    """Stores objects, and feeds each change to the cache as a watch would. It collects nothing."""

    def __init__(self, cache):
        self.objects = defaultdict(dict)
        self.writes = []  # the verb, the plural and the name of each
        self.before_write = None  # may wait, or raise ApiError
        self._kinds = {kind.resource: kind for kind in cache.kinds}
        self._versions = count(1)

    def store(self, resource, body):
        key, version = Key.of(body), next(self._versions)
        before = self.objects[resource].get(key)
        born = {"uid": f"{version:08}", "creationTimestamp": timestamp(now()), "generation": 0}
        metadata = (before or {"metadata": born})["metadata"] | body["metadata"]
        metadata["generation"] += before is None or before.get("spec") != body.get("spec")
        body = copy.deepcopy(body | {"metadata": metadata | {"resourceVersion": str(version)}})
        self.objects[resource][key] = body
        if resource in self._kinds:
            self._kinds[resource].put(body)
        return body

    def remove(self, resource, key):
        del self.objects[resource][key]
        self._kinds[resource].drop(key, next(self._versions))

    async def get(self, resource, key):
        return self.objects[resource].get(key)

    async def log(self, pod, container, _lines, previous=False):
        self._live(client.PODS, pod)
        if previous:
            raise ApiError(400, "previous terminated container not found")
        return f"a line of {container} in {pod.name}".encode()

    async def create(self, resource, body):
        await self._admit("create", resource, Key.of(body), body)
        return self.store(resource, body)

    async def apply(self, resource, body, dry_run=False):
        await self._admit("apply", resource, Key.of(body), body)
        live = self.objects[resource].get(Key.of(body), {"metadata": {}})
        if live["metadata"].get("managedFields"):  # what was added in another way stays
            body = body | {"spec": merge(live["spec"], body["spec"])}
        others = {
            k: v for k, v in live["metadata"].get("labels", {}).items() if k == ROLLED_BACK_LABEL
        }
        body = merged({"metadata": {"labels": others}}, body)  # a label that was not applied stays
        return body if dry_run else self.store(resource, body)

    async def merge(self, resource, key, patch):
        await self._admit("merge", resource, key, patch)
        if "template" in patch.get("spec", {}):
            managers = self._live(resource, key)["metadata"].get("managedFields", [])
            ours = {"manager": MANAGER, "operation": "Update"}
            patch = patch | {"metadata": {"managedFields": [*managers, ours]}}
        return self.store(resource, _without_nulls(merged(self._live(resource, key), patch)))

    async def set_part(self, resource, key, uid, part, value):
        await self._admit(part, resource, key, value)
        return self.store(resource, self._live(resource, key, uid) | {part: value})

    async def delete(self, resource, key, uid):
        await self._admit("delete", resource, key, None)
        with suppress(ApiError):
            self._live(resource, key, uid)
            self.remove(resource, key)

    def _live(self, resource, key, uid=None):
        body = self.objects[resource].get(key)
        if body is None or uid not in (None, body["metadata"]["uid"]):
            raise ApiError(404, f"{resource.plural} {key} not found")
        return body

    async def _admit(self, verb, resource, key, body):
        self.writes.append((verb, resource.plural, key.name))
        await asyncio.sleep(0.005)
        if self.before_write:
            await self.before_write(verb, resource.plural, key, body)


def _without_nulls(value):
    if not isinstance(value, dict):
        return value
    return {name: _without_nulls(each) for name, each in value.items() if each is not None}


@dataclass
class Redis:
    id: str | None  # None for a server that will not say
    is_up: bool = True
    users: dict = field(default_factory=dict)
    waiting: Counter = field(default_factory=Counter)  # by queue
    heartbeats: dict = field(default_factory=dict)
    directives: dict = field(default_factory=dict)  # by key
    write_problem: Problem | None = None
    limits: dict = field(default_factory=dict)  # the reading of each, by name
    activity: dict = field(default_factory=dict)  # the fields of Health that are about its users
    watches: dict = field(default_factory=dict)  # the latest of each pool, by its name
    facts: dict = field(default_factory=dict)  # the fields of ServerFacts
    with_keys: set = field(default_factory=set)  # the namespaces that have keys in database 0
    register: dict = field(default_factory=lambda: defaultdict(dict))  # by address and database


class Store:
    def __init__(self, settings, listener, wanted, redis):
        self.settings, self.health = settings, None
        self._listener, self._wanted, self._redis = listener, wanted, redis
        self._watches, self._latest, self._found = {}, {}, None
        self._unplaced = frozenset()

    async def run(self):
        for tick in count():
            await asyncio.sleep(0.2)
            redis, health = (
                self._redis,
                Health(problem=Problem(reason="BrokerUnreachable", message="It is down.")),
            )
            if redis.is_up:
                self._sync_users()
                self._read(tick % 5 == 0)
                ids = frozenset(filter(None, [redis.id]))
                health = Health(
                    problem=None,
                    facts=ServerFacts(version="redis 8", **redis.facts),
                    search=self._search(),
                    server_ids=ids,
                    identified=bool(ids),
                    users_read=True,
                    **redis.activity,
                )
            else:
                self._latest.clear()
            if health != self.health:
                self.health = health
                self._listener.health_changed(self.settings.broker)

    def watch(self, pool, watch):
        self._watches[pool] = self._redis.watches[pool.name] = watch
        if watch is None:
            del self._watches[pool]
            self._latest.pop(pool, None)

    def occupy(self, occupancy):
        self._unplaced = occupancy.unplaced
        for each in occupancy.occupants:
            if each.entry is not None:
                self._redis.register[each.address][each.database] = each.entry

    def _search(self):
        asked, redis = self._unplaced, self._redis
        return KeySearch(
            asked=asked,
            in_use=frozenset(database for each in redis.register.values() for database in each),
            with_keys=frozenset(each for each in asked if each.namespace in redis.with_keys),
            entries={each: dict(redis.register[each]) for each in asked},
        )

    def observation(self, pool):
        return self._latest.get(pool)

    def direct(self, _pool, direction):
        if direction and self._redis.is_up:
            self._redis.directives |= dict.fromkeys(direction.keys, direction.directives)

    def requeue(self, _pool, _dead):
        """No job is held here, so there is none to put back."""

    def write_problem(self, _pool):
        return self._redis.write_problem

    def has_user(self, name):
        return name in self._redis.users

    def user_problem(self, _name):
        return None

    def found_user(self, name):
        if self._found is None or (user := self._found.get(name)) is None:
            return None if self._found is None else FoundUser()
        return FoundUser(
            password_hashes=frozenset(each[1:] for each in user.passwords),
            key_rules=" ".join(user.rights),
        )

    def _sync_users(self):
        users, wanted = self._redis.users, self._wanted.of(self.settings.broker)
        self._found = dict(users) if self._found is None else self._found
        ours = {name for name in users if name.startswith(self.settings.user_prefix)}
        for name in filter(self._wanted.is_decided, ours | wanted.keys()):
            if users.get(name) != wanted.get(name):
                users.pop(name, None)
                users.update({name: wanted[name]} if name in wanted else {})
                self._listener.pools_changed([owner_of(name)])

    def _read(self, is_round):
        for pool, watch in list(self._watches.items()):
            waiting = {query.queue: self._redis.waiting[query.queue] for query in watch.queries}
            queues = {queue: QueueReading(waiting=n) for queue, n in waiting.items()}
            before, keys = self._latest.get(pool), frozenset(watch.heartbeat_keys)
            if before is None or before.queues != queues or (is_round and not watch.resting):
                beats = {k: beat() for k, beat in self._redis.heartbeats.items() if k in keys}
                limits = {
                    q.limit.name: self._redis.limits.get(q.limit.name, LimitReading())
                    for q in watch.limits
                }
                self._latest[pool] = Observation(
                    at=now(), queues=queues, heartbeats=beats, asked=keys, limits=limits
                )
                self._listener.pools_changed([pool])


class World:
    def __init__(self):
        self.cache, self.metrics = Cache(), OperatorMetrics()
        self.api = Api(self.cache)
        self.redis = Redis("one")
        self.servers = {"redis:6379": self.redis}
        self._leader = None
        self.api.store(client.NAMESPACES, {"metadata": {"name": HOME}})

    def start_leader(self):
        def make_store(settings, listener, wanted):
            return Store(settings, listener, wanted, self.servers[str(settings.endpoint)])

        secrets = BrokerSecrets(self.api, "operator", self.cache)
        self.manager = Manager(
            self.api, INSTALLATION, self.cache, secrets, self.metrics, make_store, now
        )
        self._leader = asyncio.create_task(self.manager.run())

    async def stop_leader(self):
        self._leader.cancel()
        with suppress(asyncio.CancelledError):
            await self._leader

    async def change_leader(self):
        await self.stop_leader()
        self.start_leader()
        await asyncio.sleep(5)

    def put_broker(self, name="default", **spec):
        grant = {"name": "default", "allowFrom": [HOME]}
        spec = {"redis": {"url": "redis://redis"}, "namespaces": [grant]} | spec
        self._put(client.BROKERS, Key("", name), spec)

    def put_pool(self, name="pool", **spec):
        self._put(client.POOLS, Key(HOME, name), merged({"steps": [name], **WORKER}, spec))

    def rotate(self, name="pool"):
        annotations = {"durablepools.dev/rotate": str(now())}
        body = merged(self.pool(name), {"metadata": {"annotations": annotations}})
        self.api.store(client.POOLS, body)

    def edit_template(self, patch, name="pool"):
        """As a program other than the operator would."""
        manager = {"manager": "other", "operation": "Update", "fieldsV1": {"f:spec": {}}}
        edit = {"metadata": {"managedFields": [manager]}, "spec": {"template": patch}}
        self.api.store(client.DEPLOYMENTS, merge(self.get(client.DEPLOYMENTS, name), edit))

    def delete(self, resource, name="pool"):
        self.api.remove(resource, Key("" if resource is client.BROKERS else HOME, name))

    def put_node(self, name, ready="True"):
        status = {"conditions": [{"type": "Ready", "status": ready}]}
        self.api.store(client.NODES, {"metadata": {"name": name}, "status": status})

    def put_pod(self, name, template, node="node", **status):
        metadata = template["metadata"] | {"name": name, "namespace": HOME}
        spec = template.get("spec", {}) | {"nodeName": node}
        self.api.store(client.PODS, {"metadata": metadata, "spec": spec, "status": status})

    def _put(self, resource, key, spec):
        before = self.api.objects[resource].get(key, {"metadata": key._asdict()})
        self.api.store(resource, before | {"spec": spec})

    def send(self, step="pool", jobs=1):
        self.redis.waiting[f"bull:durable-tasks-{step}:"] += jobs

    def get(self, resource, name="pool"):
        return self.api.objects[resource].get(Key("" if resource is client.BROKERS else HOME, name))

    def pool(self, name="pool"):
        return self.get(client.POOLS, name)

    def condition(self, name="pool", kind="Ready", of=client.POOLS):
        return find_condition(self.get(of, name).get("status", {}), kind)

    def reason(self, name="pool", kind="Ready", of=client.POOLS):
        return self.condition(name, kind, of).get("reason")

    def replicas(self, name="pool"):
        return (self.get(client.DEPLOYMENTS, name) or {"spec": {}})["spec"].get("replicas")

    def template(self, name="pool"):
        return self.get(client.DEPLOYMENTS, name)["spec"]["template"]

    def steps(self, name="pool"):
        variables = self.template(name)["spec"]["containers"][0]["env"]
        return next(each["value"] for each in variables if each["name"] == "DURABLE_STEPS")

    def users(self, name="pool", redis=None):
        users = (redis or self.redis).users
        return [user for each, user in users.items() if f"_pool_{HOME}_{name}_" in each]

    def events(self, reason):
        events = self.api.objects[client.EVENTS].values()
        return [event["message"] for event in events if event["reason"] == reason]


WORKER = {"worker": {"image": "i"}}


async def settle(seconds=3):
    await asyncio.sleep(seconds)


async def seconds_until(condition, most=600):
    began = now()
    while not condition():
        assert now() - began < most, "it never happened"
        await asyncio.sleep(0.05)
    return now() - began
