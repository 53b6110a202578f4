import secrets

import pytest
import redis

from tests.e2e.team import Team, install
from tests.support import chart
from tests.support.kube import connected
from tests.support.redis_server import answers
from tests.support.waiting import until


@pytest.fixture(scope="session")
def kube():
    with connected() as kube:
        yield kube


@pytest.fixture(scope="session")
def installed(kube):
    return install(kube)


@pytest.fixture
def admin(kube, installed):
    """The chart's Redis, as its administrator."""
    login = kube.secret(chart.NAMESPACE, "durable-redis-admin")
    client = redis.Redis(port=chart.REDIS_PORT, decode_responses=True, **login)
    until(lambda: answers(client))
    return client


@pytest.fixture
def new_team(kube, installed):
    teams = []

    def new(name=None, **broker):
        teams.append(Team(kube, installed, name or f"t{secrets.token_hex(3)}", **broker))
        return teams[-1]

    yield new
    for team in teams:
        team.close()


@pytest.fixture
def team(new_team):
    return new_team()
