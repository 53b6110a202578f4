"""A Redis user, as the operator wants it and as Redis was found to have it."""

from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256


def password_hash(password: str) -> str:
    return sha256(password.encode()).hexdigest()


@dataclass(frozen=True, slots=True, kw_only=True)
class User:
    """Both parts are ACL rules. Passwords are hashed, so that none is ever sent or logged."""

    passwords: tuple[str, ...]
    rights: tuple[str, ...]

    @classmethod
    def of(
        cls, passwords: Iterable[str], rights: Iterable[str], databases: Iterable[int]
    ) -> "User":
        return cls(
            passwords=tuple(sorted({f"#{password_hash(password)}" for password in passwords})),
            rights=tuple(sorted({*rights, *(f"+select|{database}" for database in databases)})),
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class FoundUser:
    """What a user had before this leader changed it. One that did not exist had nothing."""

    password_hashes: frozenset[str] = frozenset()
    key_rules: str = ""  # separated by spaces
