"""A Kubernetes namespace, and a broker that grants it the engine namespace of the same name."""

import json
import subprocess

from tests.support import node
from tests.support.kube import condition, kubectl, manifest
from tests.support.waiting import until

POOLS, BROKERS = "durableworkerpools", "durablebrokers"
ROLLING = {"strategy": "Rolling"}  # for a test of what an edit does once it is applied
# For a test that counts pods which never start. A pool whose pods take nearly its targetWait to
# start gets a spare one.
NO_SPARE = {"targetWait": "10m"}


def merged(base, more):
    both = {key: merged(base[key], more[key]) for key in more if isinstance(base.get(key), dict)}
    return base | more | both


class Tenant:
    def __init__(self, kube, name, redis, database=None, **broker):
        """With no `database`, the operator chooses one."""
        self.kube, self.name = kube, name
        self.defaults = {}
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        kube.create("namespaces", manifest("Namespace", name, labels=labels))
        secret = {"namespace": name, "name": "durable-engine"}
        grant = {"name": name, "allowFrom": [name], "engineSecret": secret}
        grant |= {} if database is None else {"database": database}
        spec = ({"redis": redis} if redis else {}) | {"namespaces": [grant]} | broker
        kube.create(BROKERS, manifest("DurableBroker", name, spec=spec))

    def add_pool(self, name="pool", **spec):
        spec = merged({"broker": self.name, "namespace": self.name} | self.defaults, spec)
        return self.kube.create(POOLS, manifest("DurableWorkerPool", name, self.name, spec=spec))

    def edit_pool(self, name="pool", **spec):
        return self.kube.patch(POOLS, self.name, name, {"spec": spec})

    def plugin(self, *arguments, **options):
        return kubectl("durable", *arguments, "-n", self.name, check=False, **options)

    def printed_connection(self):
        """What the code from `kubectl durable connect` makes of the engine's Secret."""
        secret = until(lambda: self.secret("durable-engine"))
        printed = json.loads(self.plugin("connect", self.name, "-o", "json").stdout)
        env = {v["name"]: secret[v["valueFrom"]["secretKeyRef"]["key"]] for v in printed["env"]}
        code = f"{printed['code']}\nconsole.log(JSON.stringify(connection));"
        command = [node.node(), "--input-type=module-typescript", "--eval", code]
        return json.loads(subprocess.check_output(command, env=env, cwd=node.FOLDER, timeout=60))

    def edit_broker(self, **spec):
        return self.kube.patch(BROKERS, None, self.name, {"spec": spec})

    def pool(self, name="pool"):
        return self.kube.get(POOLS, self.name, name)

    def broker(self):
        return self.kube.get(BROKERS, None, self.name)

    def status(self, name="pool"):
        return self.pool(name).get("status", {})

    def warnings(self):
        return {
            w["reason"]: w["message"] for w in self.broker().get("status", {}).get("warnings", ())
        }

    def says(self, reason, name="pool", kind="Ready", timeout=60):
        """Waits for a condition about the pool's present spec, and returns its message."""

        def found():
            said = condition(pool := self.pool(name), kind)
            current = said.get("observedGeneration") == pool["metadata"]["generation"]
            return current and said["reason"] == reason and said["message"]

        return until(found, timeout, f"{name} to say {reason}", every=0.1)

    def deployment(self, name="pool"):
        return self.kube.get("deployments", self.name, name)

    def replicas(self, name="pool"):
        return (self.deployment(name) or {"spec": {"replicas": None}})["spec"]["replicas"]

    def secret(self, name="pool-redis"):
        return self.kube.secret(self.name, name)

    def pods(self, name="pool", draining=None):
        pods = self.kube.items("pods", self.name, f"durablepools.dev/pool={name}")
        return {
            pod["metadata"]["name"]: pod
            for pod in pods
            if draining in (None, "deletionTimestamp" in pod["metadata"])
        }

    def events(self, reason=None):
        events = self.kube.items("events", self.name)
        ours = [event for event in events if event["involvedObject"]["kind"] == "DurableWorkerPool"]
        return [event["message"] for event in ours if reason in (None, event["reason"])]

    def close(self):
        for pool in self.kube.items(POOLS, self.name):
            print(json.dumps(pool.get("status")))
            self.kube.delete(POOLS, self.name, pool["metadata"]["name"])
        print(*self.events(), sep="\n")
        self.kube.delete("namespaces", None, self.name)
        self.kube.delete(BROKERS, None, self.name)
