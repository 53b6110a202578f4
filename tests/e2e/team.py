"""The installed chart, and its tenants."""

import fcntl
from contextlib import suppress
from functools import cached_property
from json import dumps

import redis

from tests.cluster import stages, tools
from tests.e2e.tenant import Tenant
from tests.support import chart
from tests.support.bus import BullBus
from tests.support.kube import apply, kubectl, manifest, run
from tests.support.node import Engine
from tests.support.redis_server import answers
from tests.support.waiting import until

CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
# The tests on three nodes break the other two, so each Redis is kept here.
ON_THE_CONTROL_PLANE = {
    "nodeSelector": {CONTROL_PLANE: ""},
    "tolerations": [{"key": CONTROL_PLANE, "operator": "Exists"}],
}


def install(kube):
    """The chart. Returns a client of the witness."""
    with (tools.CACHE / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        witness = start_witness(kube)
        if not kube.get("deployments", chart.NAMESPACE, "durable-operator"):
            placing = (f"--set-json=redis.{k}={dumps(v)}" for k, v in ON_THE_CONTROL_PLANE.items())
            run(*chart.install_command(*placing))
            chart.expose_redis()
            kubectl("wait", "--for=condition=Ready", "--timeout=90s", "durablebroker/default")
    until(lambda: answers(redis.Redis(port=chart.REDIS_PORT)), what="the node port to open")
    return witness


def start_witness(kube):
    """A second Redis, in which the steps record their starts."""
    if not kube.get("pods", "witness", "witness"):
        command = ["redis-server", "--protected-mode", "no", "--save", ""]
        pod = {"containers": [{"name": "redis", "image": stages.REDIS, "command": command}]}
        pod |= ON_THE_CONTROL_PLANE
        apply(manifest("Namespace", "witness"))
        until(lambda: kube.get("serviceaccounts", "witness", "default"))
        apply(
            manifest("Pod", "witness", "witness", {"app": "witness"}, spec=pod),
            chart.node_port("witness", "witness", {"app": "witness"}, chart.WITNESS_PORT),
        )
    client = redis.Redis(port=chart.WITNESS_PORT, decode_responses=True)
    until(lambda: answers(client), 90)
    return client


def _can_log_in(url):
    with suppress(redis.ConnectionError), redis.Redis.from_url(url) as client:
        return client.ping()


class Team(Tenant):
    """A tenant of the chart's Redis, whose pods really run."""

    def __init__(self, kube, witness, name, **broker):
        url = f"redis://durable-redis.{chart.NAMESPACE}.svc:6379"
        login = {"name": "durable-redis-admin"}
        super().__init__(kube, name, {"url": url, "credentialsSecretRef": login}, **broker)
        self.witness = witness
        self.engines = []
        self.defaults = {
            "steps": ["work"],
            "worker": {
                "image": stages.TESTS,
                "env": [{"name": "BOOK", "value": name}],
                # kind's control plane requests nearly half of two cores, and tests share the rest.
                "resources": {"requests": {"cpu": "50m"}},
            },
            "scaling": {"targetWait": "2s", "idleTimeout": "3s", "maxReplicas": 3},
        }

    @property
    def url(self):
        return chart.outside_url(until(lambda: self.kube.secret(self.name, "durable-engine")))

    @cached_property
    def redis(self):
        """The chart's Redis as its administrator, in this tenant's database."""
        login = self.kube.secret(chart.NAMESPACE, "durable-redis-admin")
        database = int(until(lambda: self.secret("durable-engine"))["db"])
        return redis.Redis(port=chart.REDIS_PORT, db=database, decode_responses=True, **login)

    def engine(self, count=1, step="work", options=None, **task):
        """The real engine, under this tenant's own login."""
        assert not any(each.is_running for each in self.engines), "they would share their results"
        # Its Secret may be written a moment before its user. The code that `connect` prints waits
        # for that, and the tests' driver does not.
        until(lambda: _can_log_in(self.url), what="the engine's login to work")
        options = {"wait": 150} | (options or {})
        engine = Engine(self.url, step, count, namespace=self.name, input=task, **options)
        self.engines.append(engine)
        return engine

    def bus(self):
        """The engine's side of the queues, for a test that needs no real engine."""
        until(lambda: _can_log_in(self.url), what="the engine's login to work")
        return BullBus(
            redis.Redis.from_url(self.url, decode_responses=True), f"durable-{self.name}"
        )

    def starts(self):
        """The step id and the pod of each start."""
        return [tuple(line.split()) for line in self.witness.lrange(f"{self.name}:starts", 0, -1)]

    def units(self):
        """The step id, the number and the pod of each unit of work that was followed by a save."""
        return [tuple(line.split()) for line in self.witness.lrange(f"{self.name}:units", 0, -1)]

    def release(self):
        self.witness.set(f"{self.name}:released", 1)

    def close(self):
        for engine in self.engines:
            engine.__exit__()
        self.release()
        super().close()
