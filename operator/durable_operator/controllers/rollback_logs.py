"""Saves the last log lines of a release that is rolled back, before its pods are deleted.

A log has users' data in it. So the lines go into a Secret of the pool's, and never into a status,
an Event, a ConfigMap or the operator's own log, all of which more people may read.
"""

import asyncio
import logging
from base64 import b64encode
from functools import partial

from durable_operator.api.base import POOL_LABEL
from durable_operator.api.crds import POOL
from durable_operator.cluster.children import Children
from durable_operator.cluster.client import Api, ApiError
from durable_operator.controllers.pool_writes import attempt
from durable_operator.controllers.writer import Urgency, Writer
from durable_operator.model.objects import Json, Key, Meta, Pod
from durable_operator.model.secrets import child_metadata, logs_secret_key
from durable_operator.pools.plan import PoolPlan

log = logging.getLogger(__name__)

_MAX_PODS = 3
_LINES = 500  # of each container
_MAX_BYTES = 2**15  # of each container, so that all fit in one Secret
_READ_SECONDS = 5  # the longest that a kubelet which does not answer can delay a rollback


class RollbackLogs:
    def __init__(self, api: Api, children: Children, writer: Writer) -> None:
        self._api = api
        self._children = children
        self._writer = writer
        self._unread: dict[Key, PoolPlan] = {}

    def note(self, plan: PoolPlan) -> None:
        key = plan.meta.key
        if plan.rolled_back_pods:
            self._unread[key] = plan
        if self._children.is_orphaned_secret(logs_secret_key(key), key):
            # It is from a backup, and with no owner it would outlast the pool.
            adopt = partial(self._adopt, plan.meta)
            self._writer.submit(f"the owner of the logs of {key}", Urgency.LOW, adopt)

    def are_unread(self, key: Key) -> bool:
        return key in self._unread

    def forget(self, key: Key) -> None:
        self._unread.pop(key, None)

    async def read(self, key: Key) -> None:
        """Once this returns, the pods may go."""
        if (plan := self._unread.pop(key, None)) is None:
            return
        pods = sorted(plan.rolled_back_pods, key=lambda pod: not pod.crashed)[:_MAX_PODS]
        parts = await asyncio.gather(*(self._tail(*each) for pod in pods for each in _logs_of(pod)))
        data = {"revision": str(plan.state.rollout.rolled_back).encode(), "log": b"".join(parts)}
        secret = {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": _metadata(plan.meta),
            "data": {name: b64encode(value).decode() for name, value in data.items()},
        }
        self._writer.submit(f"the logs of {key}", Urgency.CHILDREN, partial(self._save, secret))

    async def _tail(self, pod: Pod, container: str, previous: bool) -> bytes:
        title = f"{pod.name}, container {container}" + (", before it restarted" if previous else "")
        try:
            async with asyncio.timeout(_READ_SECONDS):
                text = (await self._api.log(pod.meta.key, container, _LINES, previous))[
                    -_MAX_BYTES:
                ]
        except (ApiError, TimeoutError) as error:
            text = f"It could not be read: {str(error) or 'no answer'}".encode()
        return b"==> %b <==\n%b\n" % (title.encode(), text.rstrip())

    async def _adopt(self, pool: Meta) -> None:
        if self._children.is_orphaned_secret(logs_secret_key(pool.key), pool.key):
            await self._children.adopt_secret(_metadata(pool))

    async def _save(self, secret: Json) -> None:
        if problem := await attempt(self._children.write_secret(secret)):
            log.warning("cannot write Secret %s: %s", Key.of(secret), problem.reason)


def _metadata(pool: Meta) -> Json:
    return child_metadata(logs_secret_key(pool.key), POOL.kind, pool, {POOL_LABEL: pool.key.name})


def _logs_of(pod: Pod) -> list[tuple[Pod, str, bool]]:
    """Each container whose log is wanted, and whether it is that of its last life."""
    before = [(pod, name, True) for name in pod.crashed if pod.has_restarted]
    return before + [(pod, name, False) for name in dict.fromkeys(("worker", *pod.crashed))]
