"""Which logins a pool has, and the Redis users that follow from them.

The model. Each release of a pool has an *access*: the queues that it serves, and the generation of
its password. The operator signs the access and puts it in the release's pod template, so each pod
carries the access that it needs. A login is *active* while the pool's spec asks for its access, or
a live pod still carries it. The pool's Redis user has the passwords and the rights of all of its
active logins together. Passwords are derived from the installation's key, so none is stored.

The guarantees:

- An edit or a rotation never cuts off a pod that is still draining.
- Only a pool's spec creates a login. A running pod delays a login's removal, and cannot bring it
  back, because anyone who can make a pod can copy another pod's annotations.
- Once the pool or its grant is gone, a login ends within its drain timeout plus two minutes, and
  pods that are made after that cannot keep it.
- A new leader has no record of its own, so it trusts a pod only if Redis still has that login.
- While a broker cannot say what it grants, its users are neither changed nor removed.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto

from durable_operator.model.identity import Access, Installation
from durable_operator.model.users import FoundUser, User, password_hash
from durable_pools.wire.messages import Kind

_GRACE_SECONDS = 120  # beyond its drain timeout, for which a withdrawn login lasts
_LATE_POD_SECONDS = 30  # for which Kubernetes may still make a pod from a replaced template
_MAX_KEPT_ROTATIONS = 16  # whose passwords are kept for old pods


class GrantState(Enum):
    """What has become of the pool and the grant that an access was made under."""

    GRANTED = auto()
    WITHDRAWN = auto()  # the grant is gone, or the pool is
    UNKNOWN = auto()  # the broker cannot say


@dataclass(frozen=True, slots=True, kw_only=True)
class Login:
    grant: GrantState = GrantState.GRANTED
    admitted: bool = False  # the pool's spec asks for it
    confirmed: bool = True  # False until a new leader has seen that Redis really has it
    # Once it is withdrawn: when it ends at the latest, and the only pods that can keep it.
    deadline: float | None = None
    pods: frozenset[str] | None = None
    # If it was replaced before any pod had it: until when it waits for one.
    waits_until: float | None = None
    # The control channels that it has besides its namespace's own, which the broker decides.
    other_channels: frozenset[str] = frozenset()

    @property
    def expires_at(self) -> float | None:
        return self.deadline or self.waits_until


def active_logins(
    *,
    before: Mapping[Access, Login] | None,
    admitted: Collection[Access],
    carriers: Mapping[Access, frozenset[str]],
    grant_of: Callable[[Access], GrantState],
    was_in_redis: Callable[[Access], bool | None],
    is_awake: bool,
    now: float,
) -> dict[Access, Login]:
    """`carriers` has the uids of the live pods that carry each access.

    `before` is None for a new leader. It then asks `was_in_redis`, which answers None until Redis
    has been read.
    """
    logins = dict.fromkeys(admitted, Login(admitted=True))
    # After two quick edits, Kubernetes may make a pod from the first edit's template when that has
    # already been replaced. So a replaced login of a pool with pods waits a little for such a pod.
    for access, earlier in (before or {}).items():
        until = now + _LATE_POD_SECONDS if earlier.admitted and is_awake else earlier.waits_until
        is_unused = access not in admitted and access not in carriers
        if is_unused and until and now < until and grant_of(access) is GrantState.GRANTED:
            logins[access] = Login(waits_until=until)
    for access, pods in carriers.items():
        login = Login(confirmed=False) if before is None else before.get(access)
        if login is None or access in admitted:
            continue
        confirmed = login.confirmed or was_in_redis(access)
        if confirmed is False:
            continue
        login = Login(
            grant=grant_of(access),
            confirmed=bool(confirmed),
            deadline=login.deadline,
            pods=login.pods,
        )
        if login.grant is GrantState.GRANTED:
            login = replace(login, deadline=None, pods=None)
        elif login.grant is GrantState.WITHDRAWN:
            deadline = login.deadline or now + access.drain_timeout + _GRACE_SECONDS
            login = replace(login, deadline=deadline, pods=pods & (login.pods or pods))
            if now >= deadline or not login.pods:
                continue
        logins[access] = login
    return logins


def users_of(logins: Mapping[Access, Login], installation: Installation) -> dict[str, User | None]:
    """Each user has the union of its logins' rights. None is a user to be left as it is."""
    by_user: dict[str, dict[Access, Login]] = defaultdict(dict)
    for access, login in logins.items():
        by_user[access.user][access] = login
    users: dict[str, User | None] = {}
    for name, own in by_user.items():
        known = [access for access, login in own.items() if login.grant is not GrantState.UNKNOWN]
        is_certain = known and all(login.confirmed for login in own.values())
        channels = {channel for login in own.values() for channel in login.other_channels}
        users[name] = _user(known, channels, installation) if is_certain else None
    return users


def allows(found: FoundUser, access: Access, installation: Installation) -> bool:
    """Whether a user had this access's password and its queues.

    The other rights are not compared, because a newer operator may give more of them.
    """
    layout = access.layout
    rules = set(found.key_rules.split(" "))
    password = installation.pool_password(access, access.generation)
    return (
        password_hash(password) in found.password_hashes
        and all(
            any(f"~{layout.task_queue(group)}*" in rules for group in layout.groups(name))
            for name in access.names
        )
        and (not access.starts_runs or layout.queue(Kind.START_RUN) in found.key_rules)
    )


def _user(
    accesses: Collection[Access], channels: Collection[str], installation: Installation
) -> User:
    # An old pod whose container restarts reads the Secret again, so it may be using any password
    # between its own and the newest.
    own = {access.generation for access in accesses}
    between = range(max(min(own), max(own) - _MAX_KEPT_ROTATIONS), max(own))
    some = next(iter(accesses))
    return User.of(
        (installation.pool_password(some, generation) for generation in own.union(between)),
        [*(right for each in accesses for right in each.rights), *(f"&{x}" for x in channels)],
        (access.database for access in accesses),
    )
