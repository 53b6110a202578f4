"""Keeps the record of each pool's logins, and tells the stores which users follow from it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from durable_operator.brokers.grants import Undecided
from durable_operator.controllers.directory import BrokerDirectory
from durable_operator.controllers.pool_admission import use_of
from durable_operator.model.identity import Access, Installation
from durable_operator.model.objects import Key
from durable_operator.model.users import User
from durable_operator.pools.admission import is_withdrawn
from durable_operator.pools.logins import GrantState, Login, active_logins, allows, users_of
from durable_operator.stores.wanted_users import WantedUsers


@dataclass(slots=True, kw_only=True)
class _PoolLogins:
    logins: Mapping[Access, Login] | None  # None for a pool from before this leader
    users: Mapping[str, User | None] = field(default_factory=dict)
    verified: Mapping[str, Access | None] = field(default_factory=dict)  # by signed text


class Logins:
    """A pool's record outlasts the pool, for as long as its pods are draining."""

    def __init__(
        self, installation: Installation, directory: BrokerDirectory, wanted_users: WantedUsers
    ) -> None:
        self._installation = installation
        self._directory = directory
        self._wanted_users = wanted_users
        self._records: dict[Key, _PoolLogins] = {}

    def take_over(self, key: Key) -> None:
        self._records[key] = _PoolLogins(logins=None)

    def of(self, key: Key) -> Collection[Access]:
        return (key in self._records and self._records[key].logins) or ()

    def update(
        self,
        key: Key,
        uid: str | None,
        admitted: Collection[Access],
        carriers: Iterable[tuple[str, str]],
        is_awake: bool,
        now: float,
    ) -> float | None:
        """Returns when the next login expires, if there is one.

        `uid` is None unless the pool exists and may have a login. Each of `carriers` is the uid of
        a pod or a Deployment, and the signed access in its annotation.
        """
        record = self._records.setdefault(key, _PoolLogins(logins={}))
        verified: dict[str, Access | None] = {}
        uids: dict[Access, set[str]] = defaultdict(set)
        for carrier, signed in carriers:
            if signed in record.verified:
                verified[signed] = record.verified[signed]
            elif signed not in verified:
                verified[signed] = self._installation.verify(signed, key)
            if access := verified[signed]:
                uids[access].add(carrier)
        logins = active_logins(
            before=record.logins,
            admitted=admitted,
            carriers={access: frozenset(each) for access, each in uids.items()},
            grant_of=partial(self._grant_state, key, uid),
            was_in_redis=self._was_in_redis,
            is_awake=is_awake,
            now=now,
        )
        for access, login in logins.items():
            if channels := self._directory.other_channels(access, key.namespace):
                logins[access] = replace(login, other_channels=channels)
        if logins != record.logins:
            record.users = users_of(logins, self._installation)
        record.logins = logins
        record.verified = verified
        self._wanted_users.decide(key, record.users)
        if not logins:
            del self._records[key]
        return min(filter(None, (login.expires_at for login in logins.values())), default=None)

    def _grant_state(self, key: Key, uid: str | None, access: Access) -> GrantState:
        binding = self._directory.bind(use_of(access), key.namespace)
        if binding is None or isinstance(binding, Undecided):
            return GrantState.UNKNOWN
        if access.pool_uid != uid or is_withdrawn(access, binding):
            return GrantState.WITHDRAWN
        return GrantState.GRANTED

    def _was_in_redis(self, access: Access) -> bool | None:
        store = self._directory.stores.get(access.broker)
        found = store.found_user(access.user) if store else None
        return None if found is None else allows(found, access, self._installation)
