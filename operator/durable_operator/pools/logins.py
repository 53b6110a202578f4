"""Which of a pool's logins are in force, and the Redis users that follow from them.

Only the pool's admission puts a login in force. A pod that carries a signed access can keep that
login in force while it drains, but can never bring one back. Anyone who can make a pod can copy an
annotation, so once a login has lapsed, no pod is evidence of anything.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto

from durable_operator.model.identity import Access, Installation
from durable_operator.model.users import FoundUser, User, password_hash
from durable_pools.wire.messages import Kind

_LEEWAY = 120  # seconds beyond its drain timeout for which a withdrawn login lasts
_LATE_POD = 30  # seconds for which Kubernetes may still make a pod from a replaced template
_MOST_ROTATIONS = 16  # whose passwords are kept for an old pod's sake


class Standing(Enum):
    """What has become of the pool and the grant that an access was made under."""

    GRANTED = auto()
    WITHDRAWN = auto()  # the grant is gone, or the pool is
    UNKNOWN = auto()  # the broker cannot say


@dataclass(frozen=True, slots=True)
class Login:
    standing: Standing = Standing.GRANTED
    admitted: bool = False
    confirmed: bool = True  # False until a new leader has seen that Redis really has it
    # Once it is withdrawn: when it lapses at the latest, and the only pods that can keep it.
    deadline: float | None = None
    pods: frozenset[str] | None = None
    # If it was replaced before any pod had it: until when it waits for one.
    waits_until: float | None = None

    @property
    def lapses_at(self) -> float | None:
        return self.deadline or self.waits_until


def in_force(
    before: Mapping[Access, Login] | None,
    admitted: Collection[Access],
    carriers: Mapping[Access, frozenset[str]],
    standing_of: Callable[[Access], Standing],
    was_in_redis: Callable[[Access], bool | None],
    is_awake: bool,
    now: float,
) -> dict[Access, Login]:
    """`carriers` has the uids of the live pods that carry each access.

    `before` is None for a new leader, which has no record of its own. Redis is the record then,
    and `was_in_redis` answers None until it has been read.
    """
    logins = dict.fromkeys(admitted, Login(admitted=True))
    # After two quick edits, a pod of the template between them can appear when that template has
    # already been replaced. So the login of an awake pool waits a little for its first pod.
    for access, earlier in (before or {}).items():
        until = now + _LATE_POD if earlier.admitted and is_awake else earlier.waits_until
        is_podless = access not in admitted and access not in carriers
        if is_podless and until and now < until and standing_of(access) is Standing.GRANTED:
            logins[access] = Login(waits_until=until)
    for access, pods in carriers.items():
        login = Login(confirmed=False) if before is None else before.get(access)
        if login is None or access in admitted:
            continue
        confirmed = login.confirmed or was_in_redis(access)
        if confirmed is False:
            continue
        login = Login(
            standing_of(access), confirmed=bool(confirmed), deadline=login.deadline, pods=login.pods
        )
        if login.standing is Standing.GRANTED:
            login = replace(login, deadline=None, pods=None)
        elif login.standing is Standing.WITHDRAWN:
            deadline = login.deadline or now + access.drain_timeout + _LEEWAY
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
        known = [access for access, login in own.items() if login.standing is not Standing.UNKNOWN]
        is_certain = known and all(login.confirmed for login in own.values())
        users[name] = _user(known, installation) if is_certain else None
    return users


def allows(found: FoundUser, access: Access, installation: Installation) -> bool:
    """Whether a user had this access's password and its queues.

    The other rights are not compared, because a later release may give more of them.
    """
    layout, rules = access.layout, set(found.key_rules.split(" "))
    password = installation.pool_password(access, access.generation)
    return (
        password_hash(password) in found.password_hashes
        and all(
            any(f"~{layout.task_queue(token)}*" in rules for token in layout.tokens(name))
            for name in access.names
        )
        and (not access.starts_runs or layout.queue(Kind.START_RUN) in found.key_rules)
    )


def _user(accesses: Collection[Access], installation: Installation) -> User:
    # An old pod whose container restarts reads the Secret again, so it may be using any password
    # between its own and the newest.
    own = {access.generation for access in accesses}
    between = range(max(min(own), max(own) - _MOST_ROTATIONS), max(own))
    some = next(iter(accesses))
    return User.of(
        (installation.pool_password(some, generation) for generation in own.union(between)),
        (right for access in accesses for right in access.rights),
        (access.database for access in accesses),
    )
