"""Keeps the record of each pool's logins, and tells the stores which users follow from it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial

from durable_operator.brokers.grants import Undecided
from durable_operator.controllers.directory import BrokerDirectory
from durable_operator.controllers.pool_admission import use_of
from durable_operator.model.identity import Access, Installation
from durable_operator.model.objects import Key
from durable_operator.model.users import User
from durable_operator.pools.admission import is_withdrawn
from durable_operator.pools.logins import Login, Standing, allows, in_force, users_of
from durable_operator.stores.wanted_users import WantedUsers


@dataclass(slots=True)
class _Record:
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
        self._records: dict[Key, _Record] = {}

    def take_over(self, key: Key) -> None:
        self._records[key] = _Record(None)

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
        """Returns when the next login lapses, if there is one.

        `uid` is None unless the pool exists and may have a login. Each carrier is the uid of
        something that still needs an access, and that access as we signed it.
        """
        record = self._records.setdefault(key, _Record({}))
        verified: dict[str, Access | None] = {}
        uids: dict[Access, set[str]] = defaultdict(set)
        for carrier, signed in carriers:
            if signed in record.verified:
                verified[signed] = record.verified[signed]
            elif signed not in verified:
                verified[signed] = self._installation.verify(signed, key)
            if access := verified[signed]:
                uids[access].add(carrier)
        logins = in_force(
            record.logins,
            admitted,
            {access: frozenset(each) for access, each in uids.items()},
            partial(self._standing, key, uid),
            self._was_in_redis,
            is_awake,
            now,
        )
        if logins != record.logins:
            record.users = users_of(logins, self._installation)
        record.logins, record.verified = logins, verified
        self._wanted_users.decide(key, record.users)
        if not logins:
            del self._records[key]
        return min(filter(None, (login.lapses_at for login in logins.values())), default=None)

    def _standing(self, key: Key, uid: str | None, access: Access) -> Standing:
        binding = self._directory.bind(use_of(access), key.namespace)
        if binding is None or isinstance(binding, Undecided):
            return Standing.UNKNOWN
        if access.pool_uid != uid or is_withdrawn(access, binding):
            return Standing.WITHDRAWN
        return Standing.GRANTED

    def _was_in_redis(self, access: Access) -> bool | None:
        store = self._directory.stores.get(access.broker)
        found = store.found_user(access.user) if store else None
        return None if found is None else allows(found, access, self._installation)
