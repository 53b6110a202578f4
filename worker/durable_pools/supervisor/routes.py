"""The queues that a worker serves, and those that its replies go to."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace

from durable_pools.errors import StartupError
from durable_pools.logs import ThrottledLog
from durable_pools.queues.errors import BrokerError, BrokerUnsupported
from durable_pools.queues.jobs import Job, Message
from durable_pools.queues.layout import QUEUE_NAMES, Layout
from durable_pools.queues.layouts import layout_of
from durable_pools.queues.transports import TRANSPORTS
from durable_pools.runner.messages import Manifest
from durable_pools.settings import Settings
from durable_pools.supervisor.records import ServedName
from durable_pools.version import __version__
from durable_pools.wire.descriptor import describe
from durable_pools.wire.fairness import Path
from durable_pools.wire.limits import LimitOverride, limits_in_force
from durable_pools.wire.messages import Json, Kind, now_ms
from durable_pools.wire.names import Address
from durable_pools.wire.send import batch_of

log = logging.getLogger(__name__)


class Routes:
    def __init__(self, settings: Settings, manifest: Manifest, layout: Layout) -> None:
        self.layout = layout
        self._manifest = manifest
        self._registrations = [] if settings.candidate else manifest.registrations
        self._queues = {kind: layout.queue(kind) for kind in QUEUE_NAMES}
        self.names: dict[str, ServedName] = {}  # by queue
        fair_by: dict[str, Path] = {}
        for name in _names(manifest):
            served = ServedName(name, layout.tokens(name), is_workflow=name not in manifest.steps)
            for token in served.tokens:
                served = self.names.setdefault(layout.task_queue(token), served)
                if name in manifest.fair_by:
                    fair_by[layout.task_queue(token)] = manifest.fair_by[name]
            if name in manifest.timeouts:
                served.timeouts[name] = manifest.timeouts[name]
            if served.name == name:
                served.batching = manifest.batching.get(name)
            elif served.batching or name in manifest.batching:
                raise ValueError(
                    f"{served.name} and {name} share a queue, so neither can be a batch"
                )
        scope = layout.limit_scope
        self.lease_options = replace(settings.lease_options, fair_by=fair_by, limit_scope=scope)
        self.directives_key = layout.directives_key(_names(manifest))

    def apply_limits(self, overrides: Sequence[LimitOverride]) -> None:
        """Put in force the code's limits, with the pool's overrides."""
        steps: dict[ServedName, list[str]] = {}
        for step in self._manifest.steps:
            queue = self.layout.task_queue(self.layout.tokens(step)[0])
            steps.setdefault(self.names[queue], []).append(step)
        for served, own in steps.items():
            served.limits = limits_in_force(own, self._manifest.limits, overrides)

    def message(self, kind: Kind, payload: bytes) -> Message:
        return Message(kind, self._queues[kind], payload)

    def reply(self, job: Job, kind: Kind, payload: bytes) -> Message:
        """A reply goes to the engine, unless `durable-pools send` queued the job."""
        if batch := batch_of(payload):
            return Message(Kind.SEND_REPLY, self.layout.send_reply_queue(job.queue, batch), payload)
        return Message(kind, self._queues[kind], payload)

    def descriptor(self, instance: str) -> Json:
        registrations = [
            {**each, "group": self.layout.tokens(each["name"])[0]} for each in self._registrations
        ]
        address, steps = self.layout.address, self._manifest.steps
        return describe(instance, __version__, address, steps, registrations, now_ms())


async def layout_to_serve(settings: Settings, manifest: Manifest) -> Layout:
    """If the store has to be asked which queues the login may use, this waits for its answer."""
    try:
        layout = layout_of(_address(settings, manifest))
    except ValueError as error:  # the settings have been checked, but not what the app asks for
        raise StartupError(str(error)) from None
    permitted, throttled = TRANSPORTS[settings.transport].permitted, ThrottledLog(log)
    while permitted:
        try:
            return await permitted(settings.endpoint, layout, _names(manifest))
        except BrokerUnsupported:
            raise
        except BrokerError as error:
            throttled.warn("outage", f"{error}; trying again")
            await asyncio.sleep(0.5)
    return layout


def _names(manifest: Manifest) -> list[str]:
    return [*manifest.steps, *(each["name"] for each in manifest.registrations)]


def _address(settings: Settings, manifest: Manifest) -> Address:
    for part, values in manifest.address.items():
        if len(values) > 1 and getattr(settings, part) is None:
            raise StartupError(
                f"the app's workers differ in their {part} ({', '.join(values)}), and a process "
                f"serves one: choose it with --{part}"
            )
    return settings.address({part: found[0] for part, found in manifest.address.items() if found})
