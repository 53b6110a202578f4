"""What is particular to PostgreSQL. The tests in tests/integration run on it too."""

import pytest

from tests.support.postgres_bus import PostgresBus


@pytest.fixture
def bus(database, server):
    return PostgresBus(database, server.client)
