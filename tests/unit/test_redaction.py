import pytest

from durable_pools.wire.redaction import without_passwords


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("cannot reach redis://app:SECRET@db:6379/0.", "cannot reach redis://app:***@db:6379/0."),
        ("'rediss://:SECRET@db'", "'rediss://:***@db'"),
        ("postgresql+psycopg://a:SE/C#R@ET@db/x", "postgresql+psycopg://a:***@db/x"),
        ("postgres://me@azure:SECRET@db", "postgres://me@azure:***@db"),
        ("amqp://a:SEC RET@mq is down", "amqp://a:***@mq is down"),
        ("amqp://a:12345@mq and http://b:SECRET@c", "amqp://a:***@mq and http://b:***@c"),
        ("https://SECRET@sentry.example.com/1", "https://***@sentry.example.com/1"),
        ("jdbc:mysql://db/x?password=SECRET&ssl=1", "jdbc:mysql://db/x?password=***&ssl=1"),
        ("host=db password='SEC RET' user=a", "host=db password=*** user=a"),
        ("{'db': 'redis://:SECRET...com:6379/0'}", "{'db': 'redis://:***'}"),
        ("{'a': 'xyz...CRET@db:6379/0'}", "{'a': 'xyz...***@db:6379/0'}"),
        ("Server=db;Pwd=SECRET;Uid=a", "Server=db;Pwd=***;Uid=a"),
    ],
)
def test_a_password_is_hidden_and_the_rest_is_kept(text, shown):
    assert without_passwords(text) == shown


@pytest.mark.parametrize(
    "text",
    [
        "http://db:8080 refused: write to ops@example.com",
        "redis://[::1]:6379/0",
        "registry.example.com/app:1@sha256:abc",
        "the password is wrong",
    ],
)
def test_text_with_no_password_is_unchanged(text):
    assert without_passwords(text) == text
