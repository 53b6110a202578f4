"""Leadership, through a Kubernetes Lease. Only this process's own clock is trusted."""

import asyncio
import logging
import math
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import NoReturn

from durable_operator.cluster.client import LEASES, Api, ApiError
from durable_operator.model.objects import Json, Key

log = logging.getLogger(__name__)

# A standby takes over 15 s after it last saw the Lease change. The leader stops writing 10 s after
# it began its last renewal. The 5 s between them keeps two replicas from writing at once.
_DURATION_SECONDS = 15
_DEADLINE_SECONDS = 10
_RENEW_SECONDS = 2
_POLL_SECONDS = 1


class Leadership:
    def __init__(self, api: Api, namespace: str, identity: str) -> None:
        self._api = api
        self._key = Key(namespace, "durable-operator")
        self._identity = identity
        self._until = -math.inf
        self._seen: tuple[str | None, float] = (None, 0)  # its version, and when that appeared

    def is_leader(self) -> bool:
        return time.monotonic() < self._until

    async def campaign(self) -> NoReturn:
        while True:
            try:
                async with asyncio.timeout(_DEADLINE_SECONDS / 2):
                    await self._acquire_or_renew()
            except (ApiError, TimeoutError) as error:
                if getattr(error, "status", 0) != 409:  # 409 is another replica winning it
                    log.warning("cannot read or renew the Lease: %s", str(error) or "no answer")
            await asyncio.sleep(_RENEW_SECONDS if self.is_leader() else _POLL_SECONDS)

    async def resign(self) -> None:
        """Call once all writing has stopped."""
        self._until = -math.inf
        with suppress(ApiError, TimeoutError):  # the Lease runs out by itself
            async with asyncio.timeout(3):
                lease = await self._api.get(LEASES, self._key)
                if lease and lease["spec"].get("holderIdentity") == self._identity:
                    # The time tells `kubectl durable` since when each status has been stale.
                    released = {"renewTime": self._spec()["renewTime"]}
                    await self._api.replace(LEASES, lease | {"spec": released})

    async def _acquire_or_renew(self) -> None:
        began = time.monotonic()
        lease = await self._api.get(LEASES, self._key)
        if lease is None:
            await self._api.create(LEASES, {"metadata": self._key._asdict(), "spec": self._spec()})
        else:
            version = lease["metadata"]["resourceVersion"]
            holder = lease["spec"].get("holderIdentity")
            if version != self._seen[0]:
                self._seen = (version, time.monotonic())
            if holder and holder != self._identity:
                self._until = -math.inf
                if time.monotonic() - self._seen[1] < _DURATION_SECONDS:
                    return
            await self._api.replace(LEASES, lease | {"spec": self._spec()})
        self._until = began + _DEADLINE_SECONDS

    def _spec(self) -> Json:
        return {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": _DURATION_SECONDS,
            "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
