"""The users that each broker's server should have. Controllers write it, and stores read it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

from durable_operator.model.identity import broker_of, owner_of
from durable_operator.model.objects import Key
from durable_operator.model.users import User


class WantedUsers:
    """Each user has one owner, a pool or a broker, which alone decides on it.

    A store removes every user that has its broker's prefix and is not wanted. But it leaves alone
    the users of an owner that has not decided yet, or cannot. So such an owner loses no user, and
    does not delay the removal of anyone else's.
    """

    def __init__(self) -> None:
        self._by_owner: dict[Key, Mapping[str, User | None]] = {}
        self._by_broker: dict[str, dict[str, User | None]] = defaultdict(dict)
        self._undecided: set[Key] = set()
        # By broker. Each is given the names of the users that have changed.
        self.listeners: dict[str, Callable[[Collection[str]], None]] = {}

    def suspend(self, owners: Iterable[Key]) -> None:
        """Leave these owners' users as they are, until each has next called `decide`."""
        self._undecided.update(owners)

    def decide(self, owner: Key, users: Mapping[str, User | None]) -> None:
        """Sets all the users that the owner wants. None means that a user is left as it is."""
        self._undecided.discard(owner)
        before = self._by_owner.pop(owner, {})
        if users:
            self._by_owner[owner] = users
        for name in () if users is before else {*before, *users}:
            table = self._by_broker[broker_of(name)]
            if name not in users:
                del table[name]
            elif name in table and table[name] == users[name]:
                continue
            else:
                table[name] = users[name]
            if listener := self.listeners.get(broker_of(name)):
                listener([name])

    def of(self, broker: str) -> Mapping[str, User | None]:
        return self._by_broker[broker]

    def is_decided(self, name: str) -> bool:
        """Whether a store may now write this user as `of` gives it, or remove it if absent."""
        is_left = name in (table := self.of(broker_of(name))) and table[name] is None
        return not is_left and owner_of(name) not in self._undecided
