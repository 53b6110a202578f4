"""What a worker knows of the store's clock, and of how long it has been in touch. It is pure."""

import math

# A worker that connects at its first try has seen no outage, and so waits only this long. A pool
# may have started it just to recover the jobs of a lost pod.
_FIRST_WAIT_SECONDS = 2


class Contact:
    def __init__(self, clock_offset_ms: float, reconnect_seconds: float) -> None:
        """`clock_offset_ms` is a first guess at the store's clock less the monotonic one.

        `reconnect_seconds` is how long any worker may take to notice that the store is back.
        """
        self._offset_ms = clock_offset_ms
        self._reconnect_seconds = reconnect_seconds
        self._settled_at = math.inf
        self._horizon_ms = 0.0

    def store_ms(self, now: float) -> float:
        return now * 1000 + self._offset_ms

    def read_clock(self, store_ms: int, sent_at: float, now: float) -> None:
        """The store read its clock between those two times, so a slow reply changes nothing."""
        least = store_ms - now * 1000
        most = store_ms + 1 - sent_at * 1000
        if not least <= self._offset_ms <= most:
            self._offset_ms = least

    def connected(self, now: float) -> None:
        is_first_try = self._settled_at == math.inf
        self._settled_at = now + (_FIRST_WAIT_SECONDS if is_first_try else self._reconnect_seconds)

    def start_again(self, now: float) -> None:
        """The store may have been away until now."""
        self._settled_at = now + self._reconnect_seconds

    def is_settled(self, now: float) -> bool:
        """Whether every living worker has had time to renew since the store was last away."""
        return now >= self._settled_at

    def horizon_ms(self, now: float) -> float:
        """The latest time by which a permit that has run out is known to have been abandoned."""
        if self.is_settled(now):
            self._horizon_ms = self.store_ms(now)
        return self._horizon_ms
