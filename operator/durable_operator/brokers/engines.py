"""The Redis user and the Secret that a broker gives each engine."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from durable_operator.api.crds import BROKER
from durable_operator.brokers.connection import in_database_of
from durable_operator.brokers.grants import Granted
from durable_operator.model.identity import Installation
from durable_operator.model.objects import Broker, Json, Key, Namespace
from durable_operator.model.secrets import child_metadata, secret
from durable_operator.model.users import User
from durable_pools.queues.layouts import layout_of
from durable_pools.queues.redis.endpoint import Endpoint
from durable_pools.queues.servers import QueueServer


@dataclass(frozen=True)
class Engine:
    user_name: str
    user: User
    secret: Json


def engine_of(
    granted: Granted,
    broker: Broker,
    endpoint: QueueServer,
    namespaces: Mapping[Key, Namespace],
    installation: Installation,
) -> Engine | None:
    """None unless the grant asks for an engine Secret, in a Kubernetes namespace that exists."""
    grant, wanted = granted.grant, granted.grant.engine_secret
    home = namespaces.get(Key("", wanted.namespace)) if wanted else None
    if wanted is None or home is None or not isinstance(endpoint, Endpoint):
        return None
    name = installation.engine_user(broker.name, grant.name)
    # A Secret that moves, or a namespace that is made anew, leaves no working password behind.
    password = installation.derive("engine", name, home.meta.uid, wanted.name, wanted.revision)
    endpoint = replace(in_database_of(grant, endpoint), username=name, password=password)
    metadata = child_metadata(Key(wanted.namespace, wanted.name), BROKER.kind, broker.meta, {})
    user = User.of([password], layout_of(granted.address).engine_rights(), [endpoint.db])
    return Engine(name, user, secret(metadata, endpoint, granted.address))
