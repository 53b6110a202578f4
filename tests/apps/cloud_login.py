"""Hooks for --redis-credentials. Each gives what is in the file `password` at that moment."""

import os
from pathlib import Path

from redis import CredentialProvider


def password():
    return (Path(os.environ["JOURNAL"]) / "password").read_text()


async def login():
    return "cloud", password()


class _Provider(CredentialProvider):
    def get_credentials(self):
        return "cloud", password()


provider = _Provider()


def nothing():
    pass
