"""A database's URL, and the settings that go with it."""

import pytest

from durable_pools.errors import StartupError
from durable_pools.queues.postgres.database import Database
from durable_pools.settings import Settings

URL = "postgresql://app:hunter2@db/shop"


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (" postgres://db/shop\r\n", "postgresql://db:5432/shop"),
        ("postgresql+asyncpg://a:p@s?s@[::1]:6432/b", "postgresql://a:p%40s%3Fs@[::1]:6432/b"),
        ("postgresql://one,two:1/my%20db", "postgresql://one:5432,two:1/my%20db"),
        ("postgresql://db/b?user=a&password=p+q&pgbouncer=true", "postgresql://a:p%2Bq@db:5432/b"),
        ("postgresql://db/b?ssl=true", "postgresql://db:5432/b?sslmode=require"),
        ("postgresql://db/b?sslmode=no-verify", "postgresql://db:5432/b?sslmode=no-verify"),
        ("postgresql:///b?host=/run/pg", "postgresql:///b?host=%2Frun%2Fpg"),
    ],
)
def test_a_url_is_read_as_apps_write_it(written, meant):
    assert Database.parse(written).url == meant
    assert Database.parse(meant) == Database.parse(written)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"database_url": "mysql2://app:hunter2@db/shop"}, "MySQL is not supported"),
        ({"database_url": "mariadb://db/shop"}, "MySQL is not supported"),
        ({"database_url": "sqlite:///app.db"}, "SQLite is not supported"),
        ({"database_url": "sqlite3:app.db"}, "SQLite is not supported"),
        ({"transport": "db"}, "the engines' db transports are not supported"),
        ({"transport": "bullmq"}, "only for the transport adonis-queue"),
        ({"database_url": "app:hunter2@db/shop"}, "must start with postgresql://"),
        ({"database_url": "postgresql://app:hunter2@db"}, "lacks its host or its database"),
        ({"database_url": "postgresql://app:1/hunter2@db/shop"}, "percent-encoding the password"),
        ({"database_url": "postgresql://app:hunter2/x@db/shop"}, "percent-encoding the password"),
        ({"database_url": f"{URL}?hunter2=1"}, "an unknown option"),
        ({"database_url": f"{URL}?sslmode=yes"}, "sslmode is one of"),
        ({"jobs_table": "a.b.c"}, "TABLE or SCHEMA.TABLE"),
        ({"jobs_table": "jobs\0"}, "TABLE or SCHEMA.TABLE"),
        ({"key_prefix": "app:"}, "only for queues in Redis"),
        ({"database_ca_file": "/none"}, "there is no file /none"),
        ({"database_url": None, "jobs_table": "jobs"}, "need database-url"),
    ],
)
def test_what_cannot_work_is_refused_by_name_and_shows_no_password(settings, message):
    with pytest.raises(StartupError, match=message) as raised:
        Settings(**{"transport": "adonis-queue", "database_url": URL} | settings)
    assert "hunter2" not in str(raised.value)


def test_redis_is_used_beside_a_database_only_if_it_is_given():
    alone = Settings(transport="adonis-queue", database_url=URL)
    both = Settings(transport="adonis-queue", database_url=URL, redis_url="redis://localhost:6379")
    assert (alone.servers.control_plane, both.servers.control_plane) == (None, both.endpoint)
    assert alone.servers.queues == both.servers.queues == Database.parse(URL)
    assert "hunter2" not in repr(alone) + repr(alone.servers)
