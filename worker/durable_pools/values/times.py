"""Dates, times and durations as ISO 8601 text, to the nanosecond."""

from datetime import UTC, datetime, time, timedelta

from durable_pools.values.problems import Unwritable

NANOSECONDS_IN_A_SECOND = 10**9
_MICROSECOND = timedelta(microseconds=1)


def moment_text(value: datetime | time, nanoseconds: int = 0) -> str:
    """`nanoseconds` is the part below a microsecond, which Python's own types cannot hold."""
    if (offset := value.utcoffset()) and offset % timedelta(minutes=1):
        # Time zones had such offsets until about 1900, and JavaScript cannot read them.
        if isinstance(value, time):
            raise Unwritable("a time's offset from UTC must be a whole number of minutes")
        value = value.astimezone(UTC)
    text = value.isoformat(
        timespec="microseconds" if nanoseconds or value.microsecond else "seconds"
    )
    if nanoseconds:
        end = text.index(".") + len(".123456")
        text = f"{text[:end]}{nanoseconds:03}{text[end:]}"
    return text.replace("+00:00", "Z")


def nanoseconds_in(duration: timedelta) -> int:
    return duration // _MICROSECOND * 1000


def duration_text(nanoseconds: int) -> str:
    """The largest unit is the day, since a year or a month has no fixed length."""
    seconds, fraction = divmod(abs(nanoseconds), NANOSECONDS_IN_A_SECOND)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    clock = (f"{hours}H" if hours else "") + (f"{minutes}M" if minutes else "")
    if seconds or fraction or not (days or clock):
        clock += f"{seconds}.{fraction:09}".rstrip("0").rstrip(".") + "S"
    sign = "-" if nanoseconds < 0 else ""
    return f"{sign}P{f'{days}D' if days else ''}{f'T{clock}' if clock else ''}"
