"""Whatever the CRDs accept is planned, or is refused by name. Nothing else is ever raised."""

import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from durable_operator.model.objects import DurableBroker, Pod, Pool
from durable_operator.model.parsing import InvalidField
from durable_operator.model.problems import find_condition
from durable_operator.pools.admission import Admitted, admit
from durable_operator.pools.logins import Login, users_of
from durable_operator.pools.observation import Observation
from durable_operator.pools.plan import plan
from durable_operator.pools.reservations import QueueReservations, queues_of
from durable_operator.pools.snapshot import PoolSnapshot, PoolState
from durable_operator.pools.stages.observe import first_watch
from durable_pools.queues.readings import QueueReading
from tests.support.objects import INSTALLATION, body, broker, namespace, plan_broker
from tests.support.specs import broker_specs, pool_specs

SECRETS = {
    "default": {
        "username": "bWU=",
        "password": "cGFzcw==",
        "ca.crt": "/w==",
        "tls.crt": "",
        "tls.key": "eA==",
    }
}
RUNNING = {"name": "worker", "state": {"running": {"startedAt": "2026-01-01T00:00:00Z"}}}
POD = Pod.of(body("pod", "shop", status={"containerStatuses": [RUNNING]}))

many = settings(max_examples=300, suppress_health_check=[HealthCheck.too_slow])


def parsed(kind, spec):
    try:
        return kind.of(body("it", "shop" if kind is Pool else "", spec=spec))
    except InvalidField as error:
        assert str(error).startswith("spec.")  # noqa: PT017
        return None


def plan_pool(pool, binding):
    admission = admit(pool, binding, INSTALLATION)
    snapshot = PoolSnapshot(
        now=1, pool=pool, admission=admission, state=PoolState.from_status({}, 0), pods=[POD]
    )
    if isinstance(admission, Admitted):
        access = admission.access
        assert QueueReservations(print).reserve(pool.meta.key, queues_of(access)) is None
        assert users_of({access: Login()}, INSTALLATION)[access.user]
        assert INSTALLATION.verify(INSTALLATION.sign(access, "shop"), pool.meta.key) == access
        watch = first_watch(snapshot, access)
        queues = {query.queue: QueueReading(added=3, waiting=3) for query in watch.queries}
        seen = Observation(at=1, queues=queues, asked=frozenset(watch.heartbeat_keys))
        snapshot = PoolSnapshot(
            now=1,
            pool=pool,
            admission=admission,
            state=snapshot.state,
            deployment=None,
            pods=[POD],
            observation=seen,
        )
    ready = find_condition(json.loads(json.dumps(plan(snapshot).status)), "Ready")
    if ready["reason"] == "InvalidPodTemplate":
        assert ready["message"].startswith("spec.")
    return ready


@many
@given(pool_specs, st.sampled_from(["bullmq", "adonis-queue"]))
def test_any_pool(spec, transport):
    if pool := parsed(Pool, spec):
        on = broker(transport=transport, namespaces=[{"name": "default", "allowFrom": ["shop"]}])
        assert plan_pool(pool, plan_broker(on).resolved.bind("default", "shop"))["message"]


@many
@given(broker_specs)
def test_any_broker(spec):
    if not (it := parsed(DurableBroker, spec)):
        return
    homes = [namespace("shop"), namespace("default")]
    neighbour = plan_broker(broker(), "one").footprint
    planned = plan_broker(it, "one", homes, SECRETS, other_footprints=[neighbour])
    assert find_condition(json.loads(json.dumps(planned.status)), "Ready")["message"]

    pool = parsed(Pool, {"steps": ["a"], "worker": {"image": "i"}})
    for grant in it.spec.namespaces or ():
        asking = (grant.allow_from or ["shop"])[0]
        assert plan_pool(pool, planned.resolved.bind(grant.name, asking))["message"]
