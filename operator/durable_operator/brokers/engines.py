"""The Redis users and the Secret that a broker gives each engine.

Any error from a dispatch fails a run, so a new revision must not end a running engine's login.
Redis does not say which of a user's passwords a connection gave. So each revision is a user of its
own, and an old one is removed once a later one has connections and it has none.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from durable_operator.api.broker import EngineLogin, EngineSecret
from durable_operator.api.crds import BROKER
from durable_operator.brokers.databases import database_label
from durable_operator.brokers.grants import Granted
from durable_operator.brokers.status import Health
from durable_operator.model.identity import Installation
from durable_operator.model.objects import (
    DATABASE_LABEL,
    DurableBroker,
    Json,
    Key,
    KubernetesNamespace,
)
from durable_operator.model.problems import Problem
from durable_operator.model.secrets import child_metadata, secret
from durable_operator.model.users import User
from durable_operator.reasons import Reason
from durable_pools.queues.layouts import layout_of
from durable_pools.queues.redis.layout import RedisLayout
from durable_pools.queues.servers import QueueServer

_MAX_OLD_LOGINS = 16


@dataclass(frozen=True, kw_only=True)
class EngineAccess:
    logins: Sequence[EngineLogin]  # the one in the Secret is last
    users: Mapping[str, User]
    secret: Json

    @property
    def warning(self) -> Problem | None:
        if len(self.logins) == 1:
            return None
        return Problem(
            reason=Reason.OLD_LOGIN_KEPT,
            message=f"The login of revision {self.logins[0].revision} of the namespace "
            f"{self.logins[0].namespace} still works. Restart its engine to use the Secret's new "
            "one, or set engineSecret.revokeOld to end the old one now.",
        )


def engine_of(
    granted: Granted,
    broker: DurableBroker,
    endpoint: QueueServer,
    namespaces: Mapping[Key, KubernetesNamespace],
    before: Sequence[EngineLogin],
    health: Health,
    installation: Installation,
    *,
    is_assigned: bool,
    is_held: bool,
) -> EngineAccess | None:
    """None unless the grant asks for an engine Secret, in a Kubernetes namespace that exists.

    `endpoint` is in the namespace's database, and `is_assigned` says that the operator chose that.
    """
    grant = granted.grant
    wanted = grant.engine_secret
    home = namespaces.get(Key("", wanted.namespace)) if wanted else None
    if wanted is None or home is None:
        return None
    names = (installation.engine_user(broker.name, grant.name, x) for x in (None, wanted.revision))
    logins = _logins(grant.name, wanted, before, health, *names)
    # A password depends on where its Secret is. So if the Secret is moved, or its Kubernetes
    # namespace is deleted and made again, every old password stops working.
    passwords = {
        x.user: installation.derive("engine", x.user, home.meta.uid, wanted.name, x.revision)
        for x in logins
    }
    name = logins[-1].user
    endpoint = replace(endpoint, username=name, password=passwords[name])
    labels = {}
    if is_assigned:
        labels[DATABASE_LABEL] = database_label(granted.address, endpoint.db, installation)
    metadata = child_metadata(Key(wanted.namespace, wanted.name), BROKER.kind, broker.meta, labels)
    layout = layout_of(granted.address)
    rights = layout.engine_rights() - granted.withheld | granted.added
    if is_held and isinstance(layout, RedisLayout):
        rights = layout.held_engine_rights(rights)
    return EngineAccess(
        logins=logins,
        users={user: User.of([each], rights, [endpoint.db]) for user, each in passwords.items()},
        secret=secret(metadata, endpoint, granted.address),
    )


def _logins(
    namespace: str,
    wanted: EngineSecret,
    before: Sequence[EngineLogin],
    health: Health,
    first_user: str,
    later_user: str,
) -> list[EngineLogin]:
    user = later_user if before else first_user
    new = EngineLogin(namespace=namespace, user=user, revision=wanted.revision)
    current = next((each for each in before if each.revision == wanted.revision), new)
    old = [] if wanted.revoke_old else [each for each in before if each is not current]
    logins = [*old[-_MAX_OLD_LOGINS:], current]
    return [
        login
        for at, login in enumerate(logins)
        if login.user not in health.idle_users
        or health.connected_users.isdisjoint(later.user for later in logins[at + 1 :])
    ]
