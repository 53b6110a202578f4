from datetime import UTC, datetime, timedelta

import pytest

from durable_pools import RetryAfter

NOW = datetime(2026, 10, 21, 7, 28, tzinfo=UTC)


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        (" 3 ", 3),
        (b"1.5", 1.5),
        ("3, 3", 3),
        ("3,20", 20),
        (timedelta(minutes=1), 60),
        (NOW + timedelta(seconds=30), 30),
        (NOW.astimezone().replace(tzinfo=None) + timedelta(seconds=30), 30),
        ("Wed, 21 Oct 2026 07:28:30 GMT", 30),
        ("Wed, 21 Oct 2026 07:28:30 GMT, Wed, 21 Oct 2026 07:28:30 GMT", 30),
        ("Wednesday, 21-Oct-26 07:28:30 GMT", 30),
        ("Wed Oct 21 07:28:30 2026", 30),
        ("2026-10-21T07:28:30Z", 30),
        ("Wed, 21 Oct 2015 07:28:00 GMT", 0),
        ("-1", 0),
        *((unreadable, 5) for unreadable in (None, "", "soon", "nan", "3, x", b"\xff", 10**400)),
    ],
    ids=lambda each: str(each)[:40],
)
def test_any_header_is_a_wait(given, seconds, monkeypatch):
    monkeypatch.setattr("time.time", NOW.timestamp)
    assert RetryAfter(given).seconds == seconds
