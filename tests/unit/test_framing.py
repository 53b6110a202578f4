"""Messages cross the runner's socket whole, or the damage is noticed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from durable_pools.runner.framing import DamagedStream, FrameReader, frame
from durable_pools.runner.messages import BadTask, Event, Finished, decode_report
from durable_pools.wire.messages import Kind

REPORTS = [Event(1, b"{}"), Finished(1, Kind.RESULT, 300 * b"x", True), BadTask(2, "why")]
STREAM = b"".join(map(frame, REPORTS))


@given(st.integers(1, len(STREAM)))
def test_messages_arrive_however_the_stream_is_cut(size):
    reader = FrameReader(decode_report)
    pieces = [STREAM[at : at + size] for at in range(0, len(STREAM), size)]
    assert [each for piece in pieces for each in reader.feed(piece)] == REPORTS


@given(st.integers(0, len(STREAM)), st.binary(min_size=1) | st.just(frame(REPORTS[0])[:-1]))
def test_stray_bytes_are_noticed_and_not_waited_on(at, stray):
    with pytest.raises(DamagedStream):
        FrameReader(decode_report).feed(STREAM[:at] + stray + STREAM[at:] + frame(REPORTS[0]))
