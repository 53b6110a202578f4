"""What the engine's control messages say about the end of a run."""

from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from durable_pools.wire.messages import Json
from durable_pools.wire.names import DEFAULT
from durable_pools.wire.payloads import PayloadBounds, PayloadError, decode

MAX_CLOCK_SKEW_MS = 60_000  # that is allowed for between the engine's clock and ours

_BOUNDS = PayloadBounds().for_replies()
_MAX_RUN_ID_LENGTH = 1024


class Ending(NamedTuple):
    """A run was cancelled, or has failed."""

    at_ms: int
    was_cancelled: bool

    @property
    def score(self) -> int:
        """The stored form. A later ending has a higher score."""
        return 2 * self.at_ms + self.was_cancelled

    @classmethod
    def from_score(cls, score: int) -> "Ending":
        return cls(score // 2, bool(score % 2))


# By run id. None means that the run has started, and so perhaps been retried after an ending.
RunChanges = dict[str, Ending | None]


class RunNews(NamedTuple):
    run_id: str
    ending: Ending | None  # as in RunChanges
    namespace: str | None = None  # the run's, which is our partition. None if it is not said.


class ControlSource(NamedTuple):
    """A channel on which the engine may speak of the runs whose steps are in some queue."""

    channel: str
    # If other engines may use the channel too: the namespaces of the runs that are meant. Two
    # engines can each have a run with the same id.
    namespaces: frozenset[str] | None = None

    def covers(self, news: RunNews) -> bool:
        return self.namespaces is None or news.namespace in (None, *self.namespaces)


def events_in(message: Any) -> list[Json]:
    """The engines publish events one by one or, in their later releases, in lists."""
    match message:
        case {"kind": "event", "event": dict(event)}:
            return [event]
        case {"kind": "events", "events": list(events)}:
            return [event for event in events if isinstance(event, dict)]
    return []


def run_news(data: bytes, heard_ms: int) -> list[RunNews]:
    """Nearly all of a control channel is other traffic, which is passed over unparsed."""
    if not (b'"cancel"' in data or b'"run.failed"' in data or b'"run.started"' in data):
        return []
    try:
        message = decode(data, _BOUNDS)
    except PayloadError:
        return []
    match message:
        case {"kind": "cancel", "runId": str(run_id)}:
            found = [RunNews(run_id, Ending(heard_ms, was_cancelled=True))]
        case _:
            found = [news for event in events_in(message) if (news := _of_event(event, heard_ms))]
    return [news for news in found if len(news.run_id) <= _MAX_RUN_ID_LENGTH]


def _of_event(event: Json, heard_ms: int) -> RunNews | None:
    match event:
        case {"type": "run.started", "runId": str(run_id)}:
            return RunNews(run_id, None)
        case {"type": "run.failed", "runId": str(run_id)}:
            # The engine reports a cancellation as a failure too, with exactly this error.
            was_cancelled = event.get("error") == {"message": "cancelled"}
            ending = Ending(_time_of(event, heard_ms), was_cancelled)
            return RunNews(run_id, ending, str(event.get("namespace") or DEFAULT))
    return None


def _time_of(event: Json, heard_ms: int) -> int:
    """A job's time is by the engine's clock, so that clock is followed if it is ahead of ours."""
    said_ms = 0
    with suppress(KeyError, TypeError, ValueError, OverflowError, OSError):
        said_ms = round(datetime.fromisoformat(event["at"]).timestamp() * 1000)
    return min(max(said_ms, heard_ms), heard_ms + MAX_CLOCK_SKEW_MS)


def note(changes: RunChanges, news: RunNews) -> None:
    """Keeps the later of two endings, and lets a start replace either."""
    before = changes.get(news.run_id)
    changes[news.run_id] = max(before, news.ending) if before and news.ending else news.ending
